"""The paper's congeniality (Eq. 1), service patterns (Definition 2) and grades (Algorithm 4, Eq. 2)."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import int64, jit_kernel
from sojourn.index.index_arrays import IndexArrays
from sojourn.recommenders.next_category.distributions import (
    CategoryDistribution,
    compute_global_distribution,
    compute_user_distribution,
    get_category_sequence,
)
from sojourn.recommenders.next_place.query import QueryContext
from sojourn.recommenders.similarity.neighbours import UserNeighbours

SIMILARITY_WEIGHT = 0.5  # The paper's lambda.
MAX_SOURCE_USERS = 10
MIN_PATTERN_COUNT = 4  # The paper requires "more than three".


class SourceUsers(NamedTuple):
    """The users whose patterns produce recommendations, by descending congeniality."""

    users: NDArray[np.int32]
    similarity: NDArray[np.float64]
    acceptance: NDArray[np.float64]
    congeniality: NDArray[np.float64]


class CategoryGrades(NamedTuple):
    grades: CategoryDistribution  # By category index.
    source_users: NDArray[np.int32]
    source_mask: NDArray[np.bool_]  # By source user and category.

    def get_source_users(self, category: int) -> list[int]:
        return list(self.source_users[self.source_mask[:, category]].tolist())


def rank_source_users(
    neighbours: UserNeighbours, index_arrays: IndexArrays, user_index: int, acceptance: Mapping[int, float]
) -> SourceUsers:
    user_indices, neighbour_similarity = neighbours.get_neighbours(index_arrays, user_index)
    similarity = neighbour_similarity.astype(np.float64)
    if not acceptance:
        return SourceUsers(
            user_indices, similarity, np.zeros(len(user_indices)), SIMILARITY_WEIGHT * similarity
        )
    acceptance_rates = np.array([acceptance.get(neighbour, 0.0) for neighbour in user_indices.tolist()])
    congeniality = SIMILARITY_WEIGHT * similarity + (1 - SIMILARITY_WEIGHT) * acceptance_rates
    order = np.argsort(-congeniality, kind="stable")
    return SourceUsers(user_indices[order], similarity[order], acceptance_rates[order], congeniality[order])


def grade_categories(
    neighbours: UserNeighbours,
    index_arrays: IndexArrays,
    query: QueryContext,
    acceptance: Mapping[int, float],
) -> CategoryGrades:
    user_indices, _, _, congeniality = rank_source_users(neighbours, index_arrays, query.user, acceptance)
    grades, source_mask = _compute_grades(
        index_arrays, query.user, user_indices[:MAX_SOURCE_USERS], congeniality
    )
    return CategoryGrades(grades, user_indices[:MAX_SOURCE_USERS], source_mask)


@jit_kernel
def _compute_grades(
    index_arrays: IndexArrays,
    user_index: int,
    source_users: NDArray[np.int32],
    congeniality: CategoryDistribution,
) -> tuple[CategoryDistribution, NDArray[np.bool_]]:
    user_sequence = get_category_sequence(index_arrays, user_index)
    user_distribution = compute_user_distribution(
        index_arrays, user_index, compute_global_distribution(index_arrays)
    )
    grades, source_mask = (
        np.zeros(len(user_distribution)),
        np.zeros((len(source_users), len(user_distribution)), np.bool_),
    )
    trigram_counts = np.zeros(len(user_distribution), np.int32)
    for index in range(len(source_users) if len(user_sequence) >= 2 else 0):
        source_sequence = get_category_sequence(index_arrays, int64(source_users[index]))
        trigram_counts[:] = 0
        for position in range(2, len(source_sequence)):
            if (
                source_sequence[position - 2] == user_sequence[-2]
                and source_sequence[position - 1] == user_sequence[-1]
            ):
                category = source_sequence[position]
                trigram_counts[category] += 1
                if trigram_counts[category] == MIN_PATTERN_COUNT:
                    source_mask[index, category] = True
                    grades[category] += congeniality[index] * user_distribution[category]
    return grades, source_mask


@jit_kernel
def _get_category_sequence(index_arrays: IndexArrays, user_index: int) -> NDArray[np.int32]:
    return get_category_sequence(index_arrays, user_index)


def find_category_patterns(index_arrays: IndexArrays, user_index: int) -> dict[tuple[int, int, int], int]:
    user_sequence = _get_category_sequence(index_arrays, user_index).tolist()
    trigram_counts = Counter(zip(user_sequence, user_sequence[1:], user_sequence[2:], strict=False))
    return {trigram: count for trigram, count in trigram_counts.items() if count >= MIN_PATTERN_COUNT}
