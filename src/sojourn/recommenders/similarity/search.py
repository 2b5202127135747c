"""Approximate nearest-neighbour search over users, with an inverted index of truncated posting lists."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core import progress
from sojourn.core.jit import jit_helper, jit_kernel
from sojourn.core.thread_pools import create_thread_pool
from sojourn.recommenders.similarity.user_vectors import UserVectors

MAX_NEIGHBOURS = 30
MAX_RESCORED_CANDIDATES = 60  # The top candidates whose exact similarity is computed.
MAX_POSTINGS_PER_ITEM = 128  # Only the highest weights are indexed, to avoid a quadratic search.
USERS_PER_CHUNK = 1000
INDEX_PARTITION_COUNT = 16  # Partitioning the items by hash bounds the memory for sorting.

POSTING_DTYPE = np.dtype([("user", "i4"), ("weight", "f4"), ("mean_cos", "f4"), ("mean_sin", "f4")])


class InvertedIndex(NamedTuple):
    posting_list_indices: NDArray[np.int32]  # One per item of the user vectors. List 0 is empty.
    posting_offsets: NDArray[np.int64]
    postings: NDArray[Any]


def find_nearest_neighbours(
    vectors: UserVectors, max_postings: int = MAX_POSTINGS_PER_ITEM
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Find each user's most similar users.

    Returns:
        Indices into `vectors` and similarities, both of shape `(user_count, MAX_NEIGHBOURS)`. Rows are in
        descending order of similarity, and padded with a similarity of 0.
    """
    user_count, inverted_index = len(vectors.user_id_hashes), build_inverted_index(vectors, max_postings)
    neighbour_indices = np.zeros((user_count, MAX_NEIGHBOURS), np.int32)
    similarities = np.zeros((user_count, MAX_NEIGHBOURS), np.float32)

    def search_chunk(start: int) -> int:
        stop = min(start + USERS_PER_CHUNK, user_count)
        search_user_range(vectors, inverted_index, start, stop, neighbour_indices, similarities)
        return stop - start

    with progress.track_step("Finding similar users", user_count) as advance, create_thread_pool() as pool:
        for searched_count in pool.map(search_chunk, range(0, user_count, USERS_PER_CHUNK)):
            advance(searched_count)
    return neighbour_indices, similarities


def build_inverted_index(vectors: UserVectors, max_postings: int) -> InvertedIndex:
    items = vectors.items
    list_indices = np.zeros(len(items), np.int32)
    item_partitions = items["id_hash"].astype(np.uint8) % INDEX_PARTITION_COUNT
    list_sizes, postings, list_count = [np.zeros(2, np.int64)], [], 1
    for partition in range(INDEX_PARTITION_COUNT):
        item_indices = np.flatnonzero(item_partitions == partition)
        user_indices = np.searchsorted(vectors.user_offsets, item_indices, "right") - 1
        partition_items = items.take(item_indices)
        sort_keys = pl.DataFrame(
            [
                partition_items["id_hash"].copy(),
                -partition_items["weight"] / np.sqrt(vectors.squared_norms[user_indices]),
            ]
        )
        order = (
            sort_keys.select(pl.arg_sort_by(sort_keys.columns, maintain_order=True)).to_series().to_numpy()
        )
        partition_sizes, partition_postings = _build_posting_lists(
            partition_items, user_indices, item_indices, order, max_postings, list_count, list_indices
        )
        list_sizes.append(partition_sizes)
        postings.append(partition_postings.copy())
        list_count += len(partition_sizes)
    return InvertedIndex(list_indices, np.cumsum(np.concatenate(list_sizes)), np.concatenate(postings))


@jit_kernel
def _build_posting_lists(
    items: NDArray[Any],
    user_indices: Any,
    item_indices: Any,
    order: Any,
    max_postings: int,
    first_list_index: int,
    list_indices: NDArray[np.int32],
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Return the list sizes and the postings, and fill `list_indices`. Skip items with only one user."""
    list_sizes, postings = np.empty(len(items), np.int64), np.empty(len(items), POSTING_DTYPE)
    list_count = posting_count = stop = 0
    while stop < len(order):
        start = stop
        while stop < len(order) and items[order[stop]].id_hash == items[order[start]].id_hash:
            stop += 1
        if stop - start > 1:
            for index in order[start:stop]:
                list_indices[item_indices[index]] = first_list_index + list_count
            for index in order[start:stop][:max_postings]:
                posting, item = postings[posting_count], items[index]
                posting.user, posting.weight = user_indices[index], item.weight
                posting.mean_cos = item.mean_cos
                posting.mean_sin = item.mean_sin
                posting_count += 1
            list_sizes[list_count], list_count = min(stop - start, max_postings), list_count + 1
    return list_sizes[:list_count], postings[:posting_count]


@jit_helper
def _compute_item_product(left: Any, right: Any) -> float:
    """Multiply the weights by the mean of (1 + cos lag) / 2 over all pairs of the items' times of day."""
    return float(
        left.weight * right.weight * (1 + left.mean_cos * right.mean_cos + left.mean_sin * right.mean_sin) / 2
    )


@jit_helper
def _compute_similarity(vectors: UserVectors, left_user: int, right_user: int) -> float:
    offsets, items = vectors.user_offsets, vectors.items
    left_index, right_index, dot_product = offsets[left_user], offsets[right_user], 0.0
    while left_index < offsets[left_user + 1] and right_index < offsets[right_user + 1]:
        left_hash, right_hash = items[left_index].id_hash, items[right_index].id_hash
        if left_hash == right_hash:
            dot_product += _compute_item_product(items[left_index], items[right_index])
        left_index, right_index = (
            left_index + (left_hash <= right_hash),
            right_index + (right_hash <= left_hash),
        )
    return float(2 * dot_product / (vectors.squared_norms[left_user] + vectors.squared_norms[right_user]))


@jit_helper
def _insert_top_k(
    user_indices: NDArray[np.int32], scores: NDArray[np.float32], user_index: int, score: float
) -> None:
    """Insert a user into arrays sorted by descending score. The lower `user_index` wins a tie."""
    slot, rounded_score = len(user_indices), np.float32(score)
    while slot and (
        scores[slot - 1] < rounded_score
        or (scores[slot - 1] == rounded_score and user_indices[slot - 1] > user_index)
    ):
        if slot < len(user_indices):
            user_indices[slot], scores[slot] = user_indices[slot - 1], scores[slot - 1]
        slot -= 1
    if slot < len(user_indices):
        user_indices[slot], scores[slot] = user_index, rounded_score


@jit_kernel
def search_user_range(
    vectors: UserVectors,
    inverted_index: InvertedIndex,
    start: int,
    stop: int,
    neighbour_indices: NDArray[np.int32],
    similarities: NDArray[np.float32],
) -> None:
    squared_norms, (list_indices, offsets, postings) = vectors.squared_norms, inverted_index
    dot_products = np.zeros(len(squared_norms), np.float32)
    candidates = np.empty(len(squared_norms) + 1, np.int32)
    top_candidates = np.zeros(MAX_RESCORED_CANDIDATES, np.int32)
    approximate_scores = np.zeros(MAX_RESCORED_CANDIDATES, np.float32)
    for user_index in range(start, stop):
        candidate_count = 0
        for item_index in range(vectors.user_offsets[user_index], vectors.user_offsets[user_index + 1]):
            item = vectors.items[item_index]
            for posting in postings[
                offsets[list_indices[item_index]] : offsets[list_indices[item_index] + 1]
            ]:
                candidates[candidate_count] = posting.user
                candidate_count += dot_products[posting.user] == 0
                dot_products[posting.user] += max(_compute_item_product(item, posting), 1e-20)
        approximate_scores[:] = 0
        for candidate in candidates[:candidate_count]:
            if candidate != user_index:
                _insert_top_k(
                    top_candidates,
                    approximate_scores,
                    candidate,
                    dot_products[candidate] / (squared_norms[user_index] + squared_norms[candidate]),
                )
            dot_products[candidate] = 0
        for candidate in top_candidates[: np.count_nonzero(approximate_scores)]:
            _insert_top_k(
                neighbour_indices[user_index],
                similarities[user_index],
                candidate,
                _compute_similarity(vectors, user_index, candidate),
            )
