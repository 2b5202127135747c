"""The in-memory visit index: it maps ids to indices, reserves capacity and passes its arrays to kernels."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.local_time import to_datetime
from sojourn.index.index_arrays import (
    CATEGORY_TRANSITION_SLOTS,
    LATEST_TIME_COUNT,
    PLACE_VISIT_DTYPE,
    VISIT_COUNTS_DTYPE,
    VISIT_DTYPE,
    IndexArrays,
    append_visits,
    sort_tied_visits,
    truncate_ragged_rows,
    truncate_visits,
)
from sojourn.index.place_table import CatalogueColumns, PlaceTable
from sojourn.index.ragged_array import RaggedArray, ensure_capacity
from sojourn.index.row_encoding import EncodedRows, VisitColumns, encode_visit_columns
from sojourn.index.visibility import is_public_place
from sojourn.index.vocabulary import NO_INDEX, Vocabulary, compute_id_hashes

ANONYMOUS_USER_INDEX = 0  # Reserved for an anonymous user. Its id is empty, which no valid id is.


@dataclass
class VisitIndex:
    """All visits, views, places and friendships as arrays.

    Methods that read do not modify the index, so threads can call them concurrently.
    """

    places: PlaceTable = field(default_factory=PlaceTable)
    users: Vocabulary = field(default_factory=lambda: Vocabulary([""]))
    user_id_hashes: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))
    first_batch_sequences: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))
    friends: RaggedArray = field(default_factory=lambda: RaggedArray.create_empty(np.dtype(np.int32)))
    visits: RaggedArray = field(default_factory=lambda: RaggedArray.create_empty(VISIT_DTYPE))
    # Only the pin recommender uses views.
    views: RaggedArray = field(default_factory=lambda: RaggedArray.create_empty(VISIT_DTYPE))
    place_visits: RaggedArray = field(default_factory=lambda: RaggedArray.create_empty(PLACE_VISIT_DTYPE))
    place_visit_counts: NDArray[Any] = field(default_factory=lambda: np.zeros(0, VISIT_COUNTS_DTYPE))
    category_visit_counts: NDArray[Any] = field(default_factory=lambda: np.zeros(0, VISIT_COUNTS_DTYPE))
    category_transitions: NDArray[np.int32] = field(
        default_factory=lambda: np.zeros(CATEGORY_TRANSITION_SLOTS, np.int32)
    )
    category_id_hashes: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    latest_time: NDArray[np.int64] = field(default_factory=lambda: np.zeros(LATEST_TIME_COUNT, np.int64))
    sequence: int = 0  # The sequence number of the last applied batch.
    erasure_count: int = 0  # The database's count when the index was built. A new erasure forces a reload.

    def __post_init__(self) -> None:
        self.resize_arrays()

    @property
    def index_arrays(self) -> IndexArrays:
        """The arrays that kernels read, valid until the index next changes."""
        return IndexArrays(
            user_id_hashes=self.user_id_hashes,
            visit_spans=self.visits.spans,
            visits=self.visits.entries,
            friend_spans=self.friends.spans,
            friends=self.friends.entries,
            places=self.places.records,
            place_visit_spans=self.place_visits.spans,
            place_visits=self.place_visits.entries,
            place_visit_counts=self.place_visit_counts,
            cells=self.places.cells,
            cell_places=self.places.cell_places,
            category_id_hashes=self.category_id_hashes,
            category_visit_counts=self.category_visit_counts,
            category_transitions=self.category_transitions,
            latest_time=self.latest_time,
        )

    def compute_summary(self) -> dict[str, Any]:
        records, is_known = self.places.records, self.compute_known_place_mask()
        spans = self.visits.spans[self.visits.spans["length"] > 0]
        first_times = self.visits.entries["time"][spans["start"]]
        return {
            "users": int(np.count_nonzero(self.visits.spans["length"] + self.views.spans["length"])),
            "visits": int(spans["length"].sum()),
            "views": int(self.views.spans["length"].sum()),
            "places": int(is_known.sum()),
            "private_places": int((is_known & records["private"]).sum()),
            "closed_places": int(records["closed"].sum()),
            "friendships": int(self.friends.spans["length"].sum()) // 2,
            "first_visit": to_datetime(int(first_times.min())) if len(spans) else None,
            "last_visit": to_datetime(int(self.latest_time[0])) if len(spans) else None,
            "timezone": self.places.workspace_zone,
        }

    def compute_known_place_mask(self) -> NDArray[np.bool_]:
        """Select catalogue, visited and viewed places. Other rows are padding or unreferenced."""
        records = self.places.records
        mask: NDArray[np.bool_] = records["listed"] | (self.place_visit_counts["visits"][: len(records)] > 0)
        mask[self.views.pack_rows().entries["place"]] = True
        return mask

    def get_user_index(self, user: str | None) -> int:
        """Return `NO_INDEX` for an unknown or empty id, and never `ANONYMOUS_USER_INDEX`."""
        return self.users.get_index(user) if user else NO_INDEX

    def get_user_visits(self, user_index: int) -> NDArray[Any]:
        return self.visits.entries[:0] if user_index == NO_INDEX else self.visits[user_index]

    def get_user_views(self, user_index: int) -> NDArray[Any]:
        return self.views.entries[:0] if user_index == NO_INDEX else self.views[user_index]

    def get_user_places(self, user_index: int) -> NDArray[np.int32]:
        """Return the sorted indices of the places that the user has visited or viewed."""
        return np.union1d(self.get_user_visits(user_index)["place"], self.get_user_views(user_index)["place"])

    def is_public_place(self, place_index: int) -> bool:
        """Return whether the place is visible to all users, whether open or closed."""
        return bool(is_public_place(self.places.records[place_index], self.place_visit_counts[place_index]))

    def compute_public_mask(self) -> NDArray[np.bool_]:
        """Compute `is_public_place` for every place."""
        records = self.places.records
        mask: NDArray[np.bool_] = is_public_place(records, self.place_visit_counts[: len(records)])
        return mask

    def get_visit_log(self) -> NDArray[Any]:
        """Return all visits in replay order: by time, then by the id hashes of user and place."""
        return self._sort_visits(self.visits.pack_rows().entries)

    def copy_index(self) -> VisitIndex:
        return deepcopy(self)

    def create_replay_index(self, visits: NDArray[Any]) -> VisitIndex:
        """Create an index with the same places and friendships, no visits, and capacity for `visits`.

        Closures have no date, so every place is open, as it was when it was visited.
        """
        places = copy(self.places)
        places.records = places.records.copy()
        places.records["closed"] = False
        replay_index = VisitIndex(places, self.users, self.user_id_hashes, friends=copy(self.friends))
        replay_index._reserve_capacity(visits)
        return replay_index

    # The methods below modify the index.

    def get_or_add_user_indices(self, ids: Sequence[str]) -> NDArray[np.int32]:
        old_count = len(self.users)
        user_indices = self.users.get_or_add_indices(ids)
        if (count := len(self.users)) > old_count:
            self.user_id_hashes = ensure_capacity(self.user_id_hashes, count)
            self.first_batch_sequences = ensure_capacity(self.first_batch_sequences, count)
            self.user_id_hashes[old_count:count] = compute_id_hashes(self.users.ids[old_count:])
            self.resize_arrays()
        return user_indices

    def record_first_batch_sequences(self, users: NDArray[np.int32], sequences: NDArray[np.int64]) -> None:
        """Record the sequence number of each user's first batch, which identifies cold-start users."""
        recorded_sequences = self.first_batch_sequences[users]
        self.first_batch_sequences[users] = np.where(recorded_sequences, recorded_sequences, sequences)

    def encode_rows(self, columns: VisitColumns) -> EncodedRows:
        """Convert rows to arrays for `replace_rows`. New ids are added to the vocabularies."""
        user_indices = self.get_or_add_user_indices(columns.user)
        rows = encode_visit_columns(columns, user_indices, self.user_id_hashes, self.places)
        self.resize_arrays()
        return rows

    def apply_catalogue(self, columns: CatalogueColumns) -> None:
        place_indices = self.places.apply_catalogue(columns)
        self.resize_arrays()
        self.resolve_attributes(place_indices)

    def replace_rows(self, users: NDArray[np.int32], since: NDArray[np.int64], rows: EncodedRows) -> None:
        """Replace the users' visits, views and attribute records, and resolve the affected places.

        Args:
            users: Distinct user indices.
            since: For each of `users`, the time in microseconds from which their rows are replaced.
            rows: All rows of these users from those times on.
        """
        added_places = (part["place"] for part in rows)
        old_rows = (ragged.pack_rows(users) for ragged in (self.visits, self.views))
        removed_places = (
            ragged.entries["place"][ragged.entries["time"] >= since[ragged.compute_row_indices()]]
            for ragged in old_rows
        )
        places = np.unique(np.concatenate([*added_places, *removed_places]))
        order = np.argsort(self.user_id_hashes[users])
        self.resolve_attributes(
            self.places.attributes.replace_records(
                places, self.user_id_hashes[users[order]], since[order], rows.attribute_records
            )
        )
        self.recount_dirty_places()
        self.replace_visits(users, since, rows.visits)
        self._replace_views(users, since, rows.views)
        # The privacy vote also counts visitors without attribute records, whose count is known only now.
        places = places[self.places.attribute_sources["private_user_count"][places] > 0]
        is_private = self.places.compute_privacy(places, self.place_visit_counts["visitors"][places])
        self.resolve_attributes(places[is_private != self.places.records["private"][places]])
        self.recount_dirty_places()

    def resolve_attributes(self, place_indices: NDArray[np.int32]) -> None:
        self.places.resolve_attributes(place_indices, self.place_visit_counts["visitors"][place_indices])
        self.resize_arrays()

    def replace_visits(
        self, users: NDArray[np.int32], since: NDArray[np.int64], visits: NDArray[Any]
    ) -> None:
        """Replace each user's visits from their time in `since` on. Duplicate visits count once."""
        self.resize_arrays()
        truncate_visits(self.index_arrays, users, since)
        visits = self._deduplicate_visits(visits)
        visits["category"] = self.places.records["category"][visits["place"]]
        visits["minute"] = self.places.compute_week_minutes(visits["place"], visits["time"])
        self._reserve_capacity(visits)
        append_visits(self.index_arrays, visits)

    def recount_dirty_places(self) -> None:
        """Recount the visits of places whose category or time zone changed, since counts depend on both."""
        if not self.places.dirty_places:
            return
        place_indices = np.fromiter(self.places.dirty_places, np.int64)
        self.places.dirty_places.clear()
        users = np.unique(self.place_visits.pack_rows(place_indices).entries["user"])
        if len(users):
            self.replace_visits(users, np.zeros(len(users), np.int64), self.visits.pack_rows(users).entries)

    def add_friendships(self, users: Sequence[str], friends: Sequence[str]) -> None:
        """Add each friendship in both directions."""
        endpoints = self.get_or_add_user_indices(users), self.get_or_add_user_indices(friends)
        sources, targets = np.concatenate(endpoints), np.concatenate(endpoints[::-1])
        self.friends.reserve_capacity(sources)
        order = np.argsort(sources)
        user_indices, starts = np.unique(sources[order], return_index=True)
        new_friends_by_user = np.split(targets[order], starts[1:])
        for user_index, new_friends in zip(user_indices.tolist(), new_friends_by_user, strict=False):
            all_friends = np.union1d(self.friends[user_index], new_friends)
            self.friends.spans["length"][user_index] = len(all_friends)
            self.friends[user_index][:] = all_friends[np.argsort(self.user_id_hashes[all_friends])]

    def resize_arrays(self) -> None:
        """Extend the arrays to cover all users, places and categories. Call this after adding any."""
        for ragged in (self.visits, self.views, self.friends):
            ragged.spans = ensure_capacity(ragged.spans, len(self.user_id_hashes))
        place_capacity, categories = len(self.places.records), self.places.categories
        self.place_visits.spans = ensure_capacity(self.place_visits.spans, place_capacity)
        self.place_visit_counts = ensure_capacity(self.place_visit_counts, place_capacity)
        if len(self.category_id_hashes) < len(categories):
            new_hashes = compute_id_hashes(categories.ids[len(self.category_id_hashes) :])
            self.category_id_hashes = np.concatenate([self.category_id_hashes, new_hashes])
            self.category_visit_counts = ensure_capacity(self.category_visit_counts, len(categories))

    def _replace_views(self, users: NDArray[np.int32], since: NDArray[np.int64], views: NDArray[Any]) -> None:
        """Replace views as `replace_visits` replaces visits. Views contribute to no aggregate count."""
        spans = self.views.spans
        if len(views) or spans["length"][users].any():
            truncate_ragged_rows(spans, self.views.entries, users, since)
            views = self._deduplicate_visits(views)
            self.views.append_entries(views["user"], views)

    def _reserve_capacity(self, visits: NDArray[Any]) -> None:
        self.visits.reserve_capacity(visits["user"])
        self.place_visits.reserve_capacity(visits["place"])

    def _sort_visits(self, visits: NDArray[Any]) -> NDArray[Any]:
        sorted_visits = visits.take(np.argsort(visits["time"]))
        sort_tied_visits(sorted_visits, self.user_id_hashes, self.places.records)
        return sorted_visits

    def _deduplicate_visits(self, visits: NDArray[Any]) -> NDArray[Any]:
        visits = self._sort_visits(visits)
        keys = visits[["time", "user", "place"]]
        is_duplicate = keys[1:] == keys[:-1]
        return visits.compress(np.r_[True, ~is_duplicate]) if is_duplicate.any() else visits


def build_visit_index(visits: pl.DataFrame, catalogue: pl.DataFrame) -> VisitIndex:
    """Index validated tables that are not stored in a database."""
    visit_index = VisitIndex()
    visit_index.apply_catalogue(
        CatalogueColumns(*(catalogue[name].to_list() for name in CatalogueColumns._fields))
    )
    if len(visits):
        rows = visit_index.encode_rows(VisitColumns.from_frame(visits))
        users = visit_index.get_or_add_user_indices(visits["user"].unique().to_list())
        visit_index.replace_rows(users, np.zeros(len(users), np.int64), rows)
    return visit_index
