"""Distributions of visits over categories. Visits to places without a category are skipped."""

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import int64, jit_helper, jit_kernel
from sojourn.index.index_arrays import NO_CATEGORY, IndexArrays
from sojourn.recommenders.next_place.query import QueryContext, get_recent_visits

GLOBAL_PRIOR_PSEUDOCOUNT = 1.0  # The weight of the global distribution, as a number of visits.

CategoryDistribution = NDArray[np.float64]


@jit_helper
def get_category_sequence(index_arrays: IndexArrays, user_index: int) -> NDArray[np.int32]:
    """Return the category indices of the user's recent visits, in time order."""
    visits = get_recent_visits(index_arrays, user_index)
    categories, size = np.empty(len(visits), np.int32), 0
    for visit in visits:
        categories[size] = visit.category
        size += visit.category != NO_CATEGORY
    return categories[:size]


@jit_helper
def compute_global_distribution(index_arrays: IndexArrays) -> CategoryDistribution:
    """Compute the distribution of all users' visits, with add-one smoothing."""
    counts, total = np.zeros(len(index_arrays.category_id_hashes)), 0.0
    for category in range(1, len(counts)):
        counts[category] = index_arrays.category_visit_counts[category].visits + 1
        total += counts[category]
    return counts / max(total, 1.0)


@jit_helper
def compute_user_distribution(
    index_arrays: IndexArrays, user_index: int, global_distribution: CategoryDistribution
) -> CategoryDistribution:
    category_sequence = get_category_sequence(index_arrays, user_index)
    counts = GLOBAL_PRIOR_PSEUDOCOUNT * global_distribution
    for category in category_sequence:
        counts[category] += 1
    return counts / (len(category_sequence) + GLOBAL_PRIOR_PSEUDOCOUNT)


@jit_kernel
def compute_query_distribution(index_arrays: IndexArrays, query: QueryContext) -> CategoryDistribution:
    return compute_user_distribution(index_arrays, query.user, compute_global_distribution(index_arrays))


@jit_kernel
def compute_neighbour_distribution(
    index_arrays: IndexArrays, user_indices: NDArray[np.int32], weights: NDArray[np.float32]
) -> CategoryDistribution:
    global_distribution = compute_global_distribution(index_arrays)
    weighted_sum, total_weight = np.zeros(len(global_distribution)), 0.0
    for index, user_index in enumerate(user_indices):
        weighted_sum += weights[index] * compute_user_distribution(
            index_arrays, int64(user_index), global_distribution
        )
        total_weight += weights[index]
    return weighted_sum / total_weight
