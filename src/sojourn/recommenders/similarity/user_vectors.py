"""Sparse user vectors, whose time-weighted dot product is the similarity of two users."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import jit_helper, jit_kernel
from sojourn.core.local_time import MINUTES_PER_DAY
from sojourn.index.index_arrays import NO_CATEGORY, IndexArrays, get_last_entries

MAX_RECENT_VISITS = 1000
PLACE_TRIGRAM_WEIGHT = 0.5  # In SimTra. Category trigrams have the remaining weight.

# `mean_cos` and `mean_sin` average the item's times of day as points on the unit circle.
VECTOR_ITEM_DTYPE = np.dtype([("id_hash", "i8"), ("weight", "f4"), ("mean_cos", "f4"), ("mean_sin", "f4")])


class UserVectors(NamedTuple):
    """Sparse vectors in CSR layout. Users, and each user's items, are sorted by id hash.

    The similarity of two users is their dot product divided by the mean of their `squared_norms`.
    """

    user_id_hashes: NDArray[np.int64]
    user_offsets: NDArray[np.int64]
    items: NDArray[Any]
    squared_norms: NDArray[np.float64]


def _group_visits_by_user(
    index_arrays: IndexArrays, visit_log: NDArray[Any]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Return the sorted user id hashes, each user's offset, and the `visit_log` indices grouped by user."""
    visit_counts = np.bincount(visit_log["user"], minlength=len(index_arrays.user_id_hashes))
    user_indices = np.flatnonzero(visit_counts)
    user_indices = user_indices[np.argsort(index_arrays.user_id_hashes[user_indices])]
    user_offsets = np.append(0, np.cumsum(visit_counts[user_indices]))
    write_offsets = np.zeros(len(visit_counts), np.int64)
    write_offsets[user_indices] = user_offsets[:-1]
    return (
        index_arrays.user_id_hashes[user_indices],
        user_offsets,
        _sort_visits_by_user(visit_log, write_offsets),
    )


@jit_kernel
def _sort_visits_by_user(visit_log: NDArray[Any], write_offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    log_indices = np.empty(len(visit_log), np.int64)
    for log_index in range(len(visit_log)):
        log_indices[write_offsets[visit_log[log_index].user]] = log_index
        write_offsets[visit_log[log_index].user] += 1
    return log_indices


def build_trigram_vectors(index_arrays: IndexArrays, visit_log: NDArray[Any]) -> UserVectors:
    """Build the SimTra vectors: place trigrams and category trigrams, with their times of day."""
    user_id_hashes, user_offsets, log_indices = _group_visits_by_user(index_arrays, visit_log)
    return UserVectors(
        user_id_hashes,
        *_build_trigram_items(index_arrays, visit_log, user_offsets, log_indices),
        np.ones(len(user_id_hashes)),
    )


def build_count_vectors(index_arrays: IndexArrays, visit_log: NDArray[Any], column: str) -> UserVectors:
    """Count visits by `column` (`place` or `category`), ignoring time. The similarity is PathSim."""
    user_id_hashes, user_indices = np.unique(
        index_arrays.user_id_hashes[visit_log["user"]], return_inverse=True
    )
    item_hashes = (
        index_arrays.places["id_hash"][visit_log["place"]]
        if column == "place"
        else index_arrays.category_id_hashes[visit_log["category"]]
    )
    order = np.lexsort((item_hashes, user_indices))
    user_indices, item_hashes = user_indices[order], item_hashes[order]
    group_starts = np.flatnonzero(
        np.append(True, (np.diff(user_indices) != 0) | (item_hashes[1:] != item_hashes[:-1]))
    )
    items = np.zeros(len(group_starts), VECTOR_ITEM_DTYPE)
    items["id_hash"] = item_hashes[group_starts]
    items["weight"] = np.diff(group_starts, append=len(visit_log))
    items["mean_cos"] = 1
    user_offsets = np.searchsorted(user_indices[group_starts], np.arange(len(user_id_hashes) + 1))
    return UserVectors(
        user_id_hashes,
        user_offsets,
        items,
        np.bincount(user_indices[group_starts], items["weight"] ** 2).astype(np.float64),
    )


def normalise_vectors(vectors: UserVectors) -> UserVectors:
    """Scale the vectors to unit length, so that their similarity is the cosine."""
    items = vectors.items.copy()
    items["weight"] /= np.repeat(np.sqrt(vectors.squared_norms), np.diff(vectors.user_offsets))
    return vectors._replace(items=items, squared_norms=np.ones_like(vectors.squared_norms))


@jit_helper
def _combine_hashes(left: int, right: int) -> int:
    bits = (np.uint64(left) ^ np.uint64(right)) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64(bits ^ (bits >> np.uint64(29))))


@jit_helper
def _extract_trigrams(
    id_hashes: NDArray[np.int64], minutes: NDArray[np.int64], weight: float, trigrams: NDArray[Any]
) -> int:
    """Write each trigram to `trigrams` with an equal share of `weight`. Return the trigram count."""
    trigram_count = max(len(id_hashes) - 2, 0)
    for index in range(trigram_count):
        trigram, angle = trigrams[index], 2 * math.pi * minutes[index] / MINUTES_PER_DAY
        trigram.id_hash = _combine_hashes(
            _combine_hashes(_combine_hashes(0, id_hashes[index]), id_hashes[index + 1]), id_hashes[index + 2]
        )
        trigram.weight = weight / trigram_count
        trigram.mean_cos = math.cos(angle)
        trigram.mean_sin = math.sin(angle)
    return trigram_count


@jit_helper
def _merge_trigrams(trigrams: NDArray[Any], items: NDArray[Any]) -> int:
    """Write one item per distinct trigram, and return the count. Square roots give a unit vector."""
    order, item_count, start = np.argsort(trigrams["id_hash"], kind="mergesort"), 0, 0
    while start < len(order):
        weight_sum = cos_sum = sin_sum = 0.0
        stop = start
        while stop < len(order) and trigrams[order[stop]].id_hash == trigrams[order[start]].id_hash:
            trigram = trigrams[order[stop]]
            weight_sum += trigram.weight
            cos_sum += trigram.mean_cos
            sin_sum += trigram.mean_sin
            stop += 1
        item, occurrence_count = items[item_count], stop - start
        item.id_hash = trigram.id_hash
        item.weight = math.sqrt(weight_sum)
        item.mean_cos = cos_sum / occurrence_count
        item.mean_sin = sin_sum / occurrence_count
        item_count, start = item_count + 1, stop
    return item_count


@jit_kernel
def _build_trigram_items(
    index_arrays: IndexArrays,
    visit_log: NDArray[Any],
    user_offsets: NDArray[np.int64],
    log_indices: NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    item_offsets, items = np.zeros_like(user_offsets), np.empty(2 * len(visit_log), VECTOR_ITEM_DTYPE)
    trigrams = np.empty(2 * MAX_RECENT_VISITS, VECTOR_ITEM_DTYPE)
    id_hashes = np.empty(MAX_RECENT_VISITS, np.int64)
    minutes = np.empty(MAX_RECENT_VISITS, np.int64)
    for user_index in range(len(user_offsets) - 1):
        trigram_count = 0
        for use_places in (True, False):
            sequence_length = 0
            for log_index in get_last_entries(
                log_indices[user_offsets[user_index] : user_offsets[user_index + 1]], MAX_RECENT_VISITS
            ):
                visit = visit_log[log_index]
                # Category hashes are inverted, to avoid collisions with places of the same id.
                id_hashes[sequence_length] = (
                    index_arrays.places[visit.place].id_hash
                    if use_places
                    else ~index_arrays.category_id_hashes[visit.category]
                )
                minutes[sequence_length] = visit.minute
                sequence_length += use_places or visit.category != NO_CATEGORY
            weight = PLACE_TRIGRAM_WEIGHT if use_places else 1 - PLACE_TRIGRAM_WEIGHT
            trigram_count += _extract_trigrams(
                id_hashes[:sequence_length], minutes, weight, trigrams[trigram_count:]
            )
        item_offsets[user_index + 1] = item_offsets[user_index] + _merge_trigrams(
            trigrams[:trigram_count], items[item_offsets[user_index] :]
        )
    return item_offsets, items[: item_offsets[-1]]
