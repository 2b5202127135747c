"""Place attributes from users' visits, and the majority vote that resolves conflicts between them.

Each user has one vote per place and attribute: the value in their earliest visit that has one. The value
that was stored first wins a tie, so a backdated visit cannot win one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sojourn.index.ragged_array import RaggedArray, ensure_capacity
from sojourn.index.visibility import MIN_PUBLIC_VISITORS
from sojourn.index.vocabulary import Vocabulary

NO_TEXT_INDEX = 0
# Positions first vote for a cell of about 200 m, since GPS positions never repeat exactly.
VOTE_CELLS_PER_DEGREE = 500

# `user` is the hash of the user's id, `sequence` is the batch's sequence number, and a missing `lat` is NaN.
# `name` and `category` index `PlaceAttributes.texts`. The flag or a residential category sets `private`.
ATTRIBUTE_RECORD_DTYPE = np.dtype(
    [
        *(("user", "i8"), ("time", "i8"), ("sequence", "i8"), ("lat", "f8"), ("lon", "f8")),
        *(("place", "i4"), ("name", "i4"), ("category", "i4"), ("private", "?")),
    ],
    align=True,
)

Indices = NDArray[np.intp]


def _sort_into_groups(
    group_keys: Sequence[NDArray[Any]], order_keys: Sequence[NDArray[Any]] = ()
) -> tuple[Indices, NDArray[np.bool_]]:
    """Return the order that sorts rows by all keys, and a mask of each group's first row in that order."""
    order = np.lexsort([*group_keys, *order_keys][::-1])
    is_first = np.arange(len(order)) == 0
    for key in group_keys:
        is_first[1:] |= np.diff(key[order]) != 0
    return order, is_first


def _find_first_rows(group_keys: Sequence[NDArray[Any]], order_keys: Sequence[NDArray[Any]] = ()) -> Indices:
    order, is_first = _sort_into_groups(group_keys, order_keys)
    return order[is_first]


def _count_equal_rows(*keys: NDArray[Any]) -> Indices:
    """Return, for each row, the number of rows that have the same keys."""
    order, is_first = _sort_into_groups(keys)
    groups, counts = np.cumsum(is_first) - 1, np.empty_like(order)
    counts[order] = np.bincount(groups)[groups]
    return counts


def _get_attribute_mask(records: NDArray[Any]) -> NDArray[np.uint8]:
    is_present = (
        ~np.isnan(records["lat"]),
        records["name"] != NO_TEXT_INDEX,
        records["category"] != NO_TEXT_INDEX,
    )
    mask: NDArray[np.uint8] = np.packbits([*is_present, records["private"]], axis=0).reshape(-1)
    return mask


def find_effective_records(records: NDArray[Any]) -> Indices:
    """Find each user's earliest record per place and set of attributes. No other record can vote."""
    mask = _get_attribute_mask(records)
    rows = _find_first_rows((records["place"], records["user"], mask), (records["time"],))
    return rows[mask[rows] > 0]


def count_users(records: NDArray[Any], places: NDArray[np.int32]) -> Indices:
    """Count the distinct users with a record, for each of the sorted `places`."""
    record_places = records["place"][_find_first_rows((records["place"], records["user"]))]
    return np.bincount(np.searchsorted(places, record_places), minlength=len(places))


def _select_votes(records: NDArray[Any], has_attribute: NDArray[np.bool_]) -> NDArray[Any]:
    """Select the records with an attribute, except where only one user adds it to an established place.

    A place is established if `MIN_PUBLIC_VISITORS` users described it in earlier batches.
    """
    votes: NDArray[Any] = records[has_attribute]
    if len(votes) in (0, len(records)):
        return votes
    places, positions = np.unique(records["place"], return_inverse=True)
    first_sequences = np.full(len(places), np.iinfo(np.int64).max)
    np.minimum.at(first_sequences, positions[has_attribute], votes["sequence"])
    earlier_user_counts = count_users(records[records["sequence"] < first_sequences[positions]], places)
    is_accepted = (count_users(votes, places) > 1) | (earlier_user_counts < MIN_PUBLIC_VISITORS)
    return votes.compress(is_accepted[positions[has_attribute]])


def select_majority(records: NDArray[Any], attribute: str) -> NDArray[Any]:
    """Select the winning record of each place for `attribute`: "position", "name" or "category".

    `records` must be grouped by place. A place whose records all lack the attribute has no winner.
    """
    is_position = attribute == "position"
    columns = ["lat", "lon"] if is_position else [attribute]
    has_attribute = ~np.isnan(records["lat"]) if is_position else records[attribute] != NO_TEXT_INDEX
    records = _select_votes(records, has_attribute)
    is_first = np.diff(records["place"], prepend=-1) != 0
    differs_from_previous = (
        np.any([np.diff(records[name], prepend=0) != 0 for name in columns], axis=0) & ~is_first
    )
    if not differs_from_previous.any():
        return records.compress(is_first)
    is_contested = np.isin(records["place"], records["place"][differs_from_previous])
    votes = records[is_contested]
    votes = votes[_find_first_rows((votes["place"], votes["user"]), (votes["time"],))]
    values = [votes[name] for name in columns]
    negated_counts = [-_count_equal_rows(votes["place"], *values)]
    if is_position:
        vote_cells = (np.round(degrees * VOTE_CELLS_PER_DEGREE) for degrees in values)
        negated_counts.insert(0, -_count_equal_rows(votes["place"], *vote_cells))
    winners = _find_first_rows(
        (votes["place"],), (*negated_counts, votes["sequence"], votes["time"], votes["user"])
    )
    return np.concatenate([records[is_first & ~is_contested], votes[winners]])


@dataclass
class PlaceAttributes:
    """The effective attribute records, grouped by place."""

    records_by_place: RaggedArray = field(
        default_factory=lambda: RaggedArray.create_empty(ATTRIBUTE_RECORD_DTYPE)
    )
    texts: Vocabulary = field(default_factory=lambda: Vocabulary([""]))

    def encode_texts(self, texts: Sequence[str | None]) -> NDArray[np.int32]:
        return self.texts.get_or_add_indices([text or "" for text in texts])

    def get_records(self, places: NDArray[np.int32]) -> NDArray[Any]:
        self.records_by_place.spans = ensure_capacity(
            self.records_by_place.spans, int(places.max(initial=-1)) + 1
        )
        return self.records_by_place.pack_rows(places).entries

    def replace_records(
        self,
        places: NDArray[np.int32],
        user_id_hashes: NDArray[np.int64],
        since: NDArray[np.int64],
        new_records: NDArray[Any],
    ) -> NDArray[np.int32]:
        """Replace each user's records from a time on, and return the sorted places whose records changed.

        Args:
            places: Sorted indices of the places with any record to remove or to add.
            user_id_hashes: Sorted hashes of the users' ids.
            since: For each user, the time of the first record to remove.
            new_records: The records to add.
        """
        old_records = self.get_records(places)
        user_positions = np.searchsorted(user_id_hashes, old_records["user"]).clip(
            max=len(user_id_hashes) - 1
        )
        is_removed = (user_id_hashes[user_positions] == old_records["user"]) & (
            old_records["time"] >= since[user_positions]
        )
        if not (len(new_records) or is_removed.any()):
            return places[:0]
        all_records = np.concatenate([old_records[~is_removed], new_records], dtype=ATTRIBUTE_RECORD_DTYPE)
        effective_indices = find_effective_records(all_records)
        added_records = all_records[
            effective_indices[effective_indices >= len(all_records) - len(new_records)]
        ]
        changed_places = np.union1d(old_records["place"][is_removed], added_records["place"])
        retained_records = all_records[
            effective_indices[np.isin(all_records["place"][effective_indices], changed_places)]
        ]
        self.records_by_place.spans["length"][changed_places] = 0
        self.records_by_place.append_entries(retained_records["place"], retained_records)
        return changed_places

    def select_places(self, places: NDArray[np.int32]) -> PlaceAttributes:
        """Return a copy for the sorted `places`, renumbered from 0, without unreferenced texts."""
        self.get_records(places[-1:])  # Extends the spans.
        ragged = self.records_by_place.pack_rows(places)
        records = ragged.entries
        records["place"] = ragged.compute_row_indices()
        used_texts = np.unique(np.r_[NO_TEXT_INDEX, records["name"], records["category"]])
        for name in ("name", "category"):
            records[name] = np.searchsorted(used_texts, records[name])
        return PlaceAttributes(ragged, Vocabulary(self.texts.ids[index] for index in used_texts.tolist()))
