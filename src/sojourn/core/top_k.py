"""Top-k selection. Ties go to the lowest id hash, so no result depends on the order of imports."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import jit_helper

TOP_K_ENTRY_DTYPE = np.dtype([("score", "f8"), ("id_hash", "i8"), ("id", "i8")])


class TopKEntryRecord(Protocol):
    score: float
    id_hash: int
    id: int  # A user, place or category index.


def select_top_k(
    scores: NDArray[Any], id_hashes: NDArray[np.int64], k: int, item_indices: NDArray[Any] | None = None
) -> NDArray[np.intp]:
    """Select the `k` highest of an array of scores.

    Args:
        scores: Floats or signed integers.
        id_hashes: The tie-breaker of each item.
        k: The maximum length of the result.
        item_indices: The index into `id_hashes` of each score, if only some items are scored.

    Returns:
        Indices into `scores`, in descending order of score.
    """
    if 0 < 4 * k < len(scores):
        indices = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    else:
        indices = np.arange(len(scores))
    tie_breakers = id_hashes[indices if item_indices is None else item_indices[indices]]
    return indices[np.lexsort((tie_breakers, -scores[indices]))[:k]]


@jit_helper
def insert_top_k(entries: NDArray[Any], size: int, item_index: int, score: float, id_hash: int) -> int:
    """Insert an item into a running top-k list, which has the order of `select_top_k`.

    Args:
        entries: An array of `TOP_K_ENTRY_DTYPE` with length k, modified in place.
        size: The number of entries in use.
        item_index: Stored as the entry's `id`.
        score: The item's score.
        id_hash: The item's tie-breaker.

    Returns:
        The new number of entries in use.
    """
    slot = size
    while slot and (
        entries[slot - 1].score < score
        or (entries[slot - 1].score == score and entries[slot - 1].id_hash > id_hash)
    ):
        if slot < len(entries):
            entries[slot] = entries[slot - 1]
        slot -= 1
    if slot < len(entries):
        entry: TopKEntryRecord = entries[slot]
        entry.score, entry.id_hash, entry.id = score, id_hash, item_index
    return min(size + 1, len(entries))


@jit_helper
def find_nth_highest(scores: NDArray[np.float32], n: int) -> float:
    """Find the `n`-th highest positive score with a min-heap. Return 0 if fewer scores are positive."""
    heap = np.zeros(n, np.float32)
    for score in scores:
        if score > heap[0]:
            slot, child = 0, 1
            while child < n:
                child += child + 1 < n and heap[child + 1] < heap[child]
                if heap[child] >= score:
                    break
                heap[slot] = heap[child]
                slot, child = child, 2 * child + 1
            heap[slot] = score
    return float(heap[0])
