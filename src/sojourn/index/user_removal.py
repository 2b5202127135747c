"""Removes a user from a visit index, so that it equals an index built without that user."""

from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sojourn.index.index_arrays import NO_CATEGORY
from sojourn.index.place_table import PlaceTable
from sojourn.index.ragged_array import RaggedArray
from sojourn.index.row_encoding import EncodedRows
from sojourn.index.visit_index import ANONYMOUS_USER_INDEX, VisitIndex
from sojourn.index.vocabulary import NO_INDEX, Vocabulary

KeepMask = NDArray[np.bool_]


def remove_user(visit_index: VisitIndex, user: str, erased_places: list[str]) -> VisitIndex:
    """Return the index without `user`, whose rows are already deleted. This invalidates `visit_index`."""
    if (user_index := visit_index.get_user_index(user)) != NO_INDEX:
        visit_index.replace_rows(
            np.array([user_index], np.int32), np.zeros(1, np.int64), EncodedRows.create_empty()
        )
        _remove_friendships(visit_index.friends, user_index)
    erased_indices = visit_index.places.ids.get_indices(erased_places)
    visit_index.places.records["listed"][erased_indices[erased_indices != NO_INDEX]] = False
    return _compact_index(visit_index)


def _remove_friendships(friends: RaggedArray, user_index: int) -> None:
    for friend in friends[user_index].tolist():
        remaining_friends = friends[friend][friends[friend] != user_index]
        friends.spans["length"][friend] = len(remaining_friends)
        friends[friend][:] = remaining_friends
    friends.spans["length"][user_index] = 0


def _compact_index(visit_index: VisitIndex) -> VisitIndex:
    """Return the index without the users, places and categories that nothing refers to."""
    places, place_mask = (
        visit_index.places,
        visit_index.compute_known_place_mask()[: len(visit_index.places.ids)],
    )
    user_mask = (
        np.sum(
            [
                ragged.spans["length"][: len(visit_index.users)]
                for ragged in _get_per_user_arrays(visit_index)
            ],
            axis=0,
        )
        > 0
    )
    user_mask[ANONYMOUS_USER_INDEX] = True
    category_mask = np.zeros(len(places.categories), bool)
    category_mask[NO_CATEGORY] = category_mask[places.records["category"][: len(place_mask)][place_mask]] = (
        True
    )

    user_mapping, place_mapping, category_mapping = map(
        _build_index_mapping, (user_mask, place_mask, category_mask)
    )
    visits, views, friends = (
        ragged.pack_rows(np.flatnonzero(user_mask)) for ragged in _get_per_user_arrays(visit_index)
    )
    place_visits = visit_index.place_visits.pack_rows(np.flatnonzero(place_mask))
    friends.entries = user_mapping[friends.entries]
    for entries in (visits.entries, views.entries):
        _remap_indices(entries, user=user_mapping, place=place_mapping, category=category_mapping)
    _remap_indices(place_visits.entries, user=user_mapping, origin=place_mapping, destination=place_mapping)
    return VisitIndex(
        places=_filter_places(places, place_mask, category_mask),
        users=Vocabulary(compress(visit_index.users.ids, user_mask)),
        user_id_hashes=_filter_rows(visit_index.user_id_hashes, user_mask),
        first_batch_sequences=_filter_rows(visit_index.first_batch_sequences, user_mask),
        friends=friends,
        visits=visits,
        views=views,
        place_visits=place_visits,
        place_visit_counts=_filter_rows(visit_index.place_visit_counts, place_mask),
        category_visit_counts=_filter_rows(visit_index.category_visit_counts, category_mask),
        category_transitions=visit_index.category_transitions,
        category_id_hashes=_filter_rows(visit_index.category_id_hashes, category_mask),
        latest_time=visit_index.latest_time,
        sequence=visit_index.sequence,
        erasure_count=visit_index.erasure_count,
    )


def _filter_places(places: PlaceTable, place_mask: KeepMask, category_mask: KeepMask) -> PlaceTable:
    records, grid_mask = _filter_rows(places.records, place_mask), place_mask[places.cell_places]
    _remap_indices(records, category=_build_index_mapping(category_mask))
    return PlaceTable(
        workspace_zone=places.workspace_zone,
        ids=Vocabulary(compress(places.ids.ids, place_mask)),
        names=list(compress(places.names, place_mask)),
        categories=Vocabulary(compress(places.categories.ids, category_mask)),
        zones=places.zones,
        records=records,
        attribute_sources=_filter_rows(places.attribute_sources, place_mask),
        attributes=places.attributes.select_places(np.flatnonzero(place_mask).astype(np.int32)),
        cells=places.cells[grid_mask],
        cell_places=_build_index_mapping(place_mask)[places.cell_places[grid_mask]],
    )


def _get_per_user_arrays(visit_index: VisitIndex) -> tuple[RaggedArray, RaggedArray, RaggedArray]:
    return visit_index.visits, visit_index.views, visit_index.friends


def _filter_rows(array: NDArray[Any], keep_mask: KeepMask) -> NDArray[Any]:
    return array.take(np.flatnonzero(keep_mask))


def _build_index_mapping(keep_mask: KeepMask) -> NDArray[np.int32]:
    """Map old indices to new ones. The extra last entry maps `NO_INDEX`, which is -1, to itself."""
    return np.append(np.cumsum(keep_mask) - 1, NO_INDEX).astype(np.int32)


def _remap_indices(entries: NDArray[Any], **mappings: NDArray[np.int32]) -> None:
    for field, mapping in mappings.items():
        entries[field] = mapping[entries[field]]
