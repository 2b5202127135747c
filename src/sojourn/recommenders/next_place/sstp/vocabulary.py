"""The users, places and categories that have an embedding, and the encoding of visits as tokens."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.index.index_arrays import NO_CATEGORY, IndexArrays
from sojourn.index.vocabulary import find_one_based_indices

UNKNOWN_INDEX = 0
MIN_PLACE_VISITS = 2  # Places with fewer visits train the embedding of the unknown place.
VISIT_COUNT_BUCKET_BOUNDS = (0, 1, 2, 4, 8, 16, 32, 64)  # Inclusive upper bounds.

# `place_id_hash` distinguishes places even if their `place` is `UNKNOWN_INDEX`.
TOKEN_DTYPE = np.dtype(
    [
        *(
            (name, "i8")
            for name in ("time", "place_id_hash", "place", "category", "minute", "visit_count_bucket")
        ),
        ("point", "f4", 3),
    ]
)


class Vocabulary(NamedTuple):
    """Sorted id hashes, which are valid in any workspace. Element i has the embedding index i + 1."""

    user_id_hashes: NDArray[np.int64]
    place_id_hashes: NDArray[np.int64]
    category_id_hashes: NDArray[np.int64]

    @classmethod
    def from_visits(cls, index_arrays: IndexArrays, visit_log: NDArray[Any]) -> Self:
        place_hashes, visit_counts = np.unique(
            index_arrays.places["id_hash"][visit_log["place"]], return_counts=True
        )
        categories = visit_log["category"][visit_log["category"] != NO_CATEGORY]
        return cls(
            np.unique(index_arrays.user_id_hashes[visit_log["user"]]),
            place_hashes[visit_counts >= MIN_PLACE_VISITS],
            np.unique(index_arrays.category_id_hashes[categories]),
        )

    def encode_visits(self, index_arrays: IndexArrays, visits: NDArray[Any]) -> NDArray[Any]:
        tokens, places = np.empty(len(visits), TOKEN_DTYPE), index_arrays.places.take(visits["place"])
        tokens["time"], tokens["minute"], tokens["place_id_hash"] = (
            visits["time"],
            visits["minute"],
            places["id_hash"],
        )
        tokens["place"] = find_one_based_indices(self.place_id_hashes, places["id_hash"])
        tokens["category"] = find_one_based_indices(
            self.category_id_hashes, index_arrays.category_id_hashes[visits["category"]]
        )
        tokens["point"] = to_cartesian_km(places)
        tokens["visit_count_bucket"] = np.searchsorted(
            VISIT_COUNT_BUCKET_BOUNDS, _count_earlier_visits(visits)
        )
        return tokens


def _count_earlier_visits(visits: NDArray[Any]) -> NDArray[np.int64]:
    """Count, for each visit, the user's earlier visits to the same place."""
    pairs = visits["user"].astype(np.int64) << 32 | visits["place"]
    order, counts = np.argsort(pairs, kind="stable"), np.empty(len(visits), np.int64)
    counts[order] = np.arange(len(visits)) - np.searchsorted(pairs[order], pairs[order])
    return counts


def to_cartesian_km(places: NDArray[Any]) -> NDArray[np.float32]:
    """Convert positions to Earth-centred coordinates in kilometres."""
    return np.column_stack([places[axis] / 1000 for axis in "xyz"]).astype(np.float32)
