"""Maps external string ids to dense integer indices."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

NO_INDEX = -1


class Vocabulary:
    """Indices follow insertion order, so no result may depend on them: break ties by `compute_id_hashes`."""

    def __init__(self, ids: Iterable[str] = ()) -> None:
        self.ids = list(ids)
        self._index_by_id = dict(zip(self.ids, range(len(self.ids)), strict=True))

    def __deepcopy__(self, memo: object) -> Vocabulary:
        return Vocabulary(self.ids)

    def __len__(self) -> int:
        return len(self.ids)

    def get_index(self, id_: str) -> int:
        return self._index_by_id.get(id_, NO_INDEX)

    def get_indices(self, ids: Sequence[str]) -> NDArray[np.int32]:
        """Return the index of each id, or `NO_INDEX` if it is unknown."""
        return np.fromiter(map(self._index_by_id.get, ids, repeat(NO_INDEX)), np.int32, len(ids))

    def get_or_add_indices(self, ids: Sequence[str]) -> NDArray[np.int32]:
        indices = self.get_indices(ids)
        for position in np.flatnonzero(indices == NO_INDEX).tolist():
            index = indices[position] = self._index_by_id.setdefault(ids[position], len(self.ids))
            if index == len(self.ids):
                self.ids.append(ids[position])
        return indices

    def truncate_ids(self, size: int) -> None:
        for id_ in self.ids[size:]:
            del self._index_by_id[id_]
        del self.ids[size:]


def compute_id_hashes(ids: Sequence[str]) -> NDArray[np.int64]:
    """Compute a 64-bit hash of each id that is the same in every process and workspace."""
    return np.frombuffer(b"".join(blake2b(id_.encode(), digest_size=8).digest() for id_ in ids), "<i8")


def find_one_based_indices(sorted_keys: NDArray[np.int64], keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the one-based position of each of `keys` in `sorted_keys`, or 0 if it is absent."""
    if not len(sorted_keys):
        return np.zeros(len(keys), np.int64)
    positions = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    return np.where(sorted_keys[positions] == keys, positions + 1, 0)
