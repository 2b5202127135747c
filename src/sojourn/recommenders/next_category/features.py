"""The features of the next-category ranker. The field names of the feature tuples are stored in models."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import jit_helper, jit_kernel, write_row
from sojourn.core.local_time import HOUR_US
from sojourn.core.top_k import TOP_K_ENTRY_DTYPE, insert_top_k
from sojourn.index.index_arrays import NO_CATEGORY, IndexArrays, compute_category_transition_slot
from sojourn.recommenders.next_category.distributions import (
    CategoryDistribution,
    compute_global_distribution,
    get_category_sequence,
)
from sojourn.recommenders.next_place.accumulator_table import get_record, get_records
from sojourn.recommenders.next_place.candidates import QueryBuffers
from sojourn.recommenders.next_place.features import (
    MISSING_VALUE,
    compute_day_type_lift,
    compute_hour_lift,
    compute_visits_per_visitor,
)
from sojourn.recommenders.next_place.query import QueryContext, TimeMode
from sojourn.recommenders.next_place.ranking import Ranking
from sojourn.recommenders.next_place.visit_weights import WEIGHT_INDEX, VisitWeights

MAX_CANDIDATE_CATEGORIES = 15
GLOBAL_PRIOR_PSEUDOCOUNT = 25.0  # Smooths the category distribution of places that are not candidates.

_VISIT_WEIGHT_INDICES = np.array(
    [
        WEIGHT_INDEX.daily_decay,
        WEIGHT_INDEX.monthly_decay,
        WEIGHT_INDEX.same_hour,
        WEIGHT_INDEX.same_hour_and_weekday,
        WEIGHT_INDEX.after_category,
        WEIGHT_INDEX.joint_similarity,
    ]
)
_FLOAT_FIELDS = (
    "visited_probability",
    "unvisited_probability",
    "max_probability",
    "visit_count",
    "place_count",
    "bigram_count",
    "trigram_count",
)
CATEGORY_AGGREGATE_DTYPE = np.dtype(
    [
        *((name, "f8") for name in _FLOAT_FIELDS),
        ("last_time", "i8"),
        ("visit_weights", "f8", len(_VISIT_WEIGHT_INDICES)),
    ]
)


class CategoryAggregateRecord(Protocol):
    visited_probability: float  # The ranking's total over the places that the user has visited.
    unvisited_probability: float
    max_probability: float
    visit_count: float
    place_count: float  # Of distinct visited places.
    bigram_count: float  # Of visits that followed the user's last category.
    trigram_count: float  # Of visits that followed the user's last two categories.
    last_time: int
    visit_weights: NDArray[np.float64]


class ContextFeatures(NamedTuple):
    time_mode: float
    gap_hours: float
    unassigned_mass: float  # The probability mass that the place ranker assigns to no category.
    visit_count: float


class CategoryFeatures(NamedTuple):
    prior_probability: float
    visited_probability: float
    unvisited_probability: float
    max_place_probability: float
    grade: float
    category_visit_count: float
    distinct_place_ratio: float
    hours_since_last: float
    bigram_share: float
    trigram_share: float
    is_last_category: float
    global_share: float
    global_transition_share: float
    hour_lift: float
    day_type_lift: float
    visits_per_visitor: float


FEATURE_NAMES = (
    *ContextFeatures._fields,
    *CategoryFeatures._fields,
    *(f"share_{VisitWeights._fields[index]}" for index in _VISIT_WEIGHT_INDICES),
)


class CategoryCandidates(NamedTuple):
    prior_probabilities: CategoryDistribution  # The scorer learns a residual of their logarithms.
    category_indices: NDArray[np.int64]
    features: NDArray[np.float32]  # The last row represents all other categories.
    offsets: NDArray[np.float32]


@jit_helper
def _aggregate_by_category(
    index_arrays: IndexArrays, buffers: QueryBuffers, ranking: Ranking, category_sequence: NDArray[np.int32]
) -> NDArray[Any]:
    aggregates = np.zeros(len(index_arrays.category_id_hashes), CATEGORY_AGGREGATE_DTYPE)
    for index, place_index in enumerate(ranking.place_indices):
        aggregate: CategoryAggregateRecord = aggregates[index_arrays.places[place_index].category]
        probability = ranking.probabilities[index]
        is_visited = get_record(buffers.place_statistics, place_index).visit_count > 0
        aggregate.visited_probability += is_visited * probability
        aggregate.unvisited_probability += (not is_visited) * probability
        aggregate.max_probability = max(aggregate.max_probability, probability)
    for record in get_records(buffers.place_statistics):
        if record.visit_count:
            aggregate = aggregates[index_arrays.places[record.id].category]
            aggregate.visit_count += record.visit_count
            aggregate.place_count += 1
            aggregate.last_time = max(aggregate.last_time, record.last_time)
            for index, weight_index in enumerate(_VISIT_WEIGHT_INDICES):
                aggregate.visit_weights[index] += record.visit_weights[weight_index]
    for index in range(1, len(category_sequence)):
        if category_sequence[index - 1] == category_sequence[-1]:
            aggregates[category_sequence[index]].bigram_count += 1
            aggregates[category_sequence[index]].trigram_count += (
                index > 1 and category_sequence[index - 2] == category_sequence[-2]
            )
    return aggregates


@jit_helper
def _compute_prior_probabilities(
    index_arrays: IndexArrays,
    aggregates: NDArray[Any],
    ranking: Ranking,
    global_distribution: CategoryDistribution,
) -> tuple[CategoryDistribution, float]:
    """Sum the place probabilities by category, and distribute the unassigned mass.

    That mass follows the user's distinct places per category, smoothed towards `global_distribution`.

    Returns:
        The prior by category index, and the unassigned mass.
    """
    unassigned_mass, total_place_count = 1.0, 0.0
    for index, place_index in enumerate(ranking.place_indices):
        unassigned_mass -= ranking.probabilities[index] * (
            index_arrays.places[place_index].category != NO_CATEGORY
        )
    for aggregate in aggregates[1:]:
        total_place_count += aggregate.place_count
    prior = np.zeros(len(aggregates))
    for category_index in range(1, len(aggregates)):
        category_share = (
            aggregates[category_index].place_count
            + GLOBAL_PRIOR_PSEUDOCOUNT * global_distribution[category_index]
        ) / (total_place_count + GLOBAL_PRIOR_PSEUDOCOUNT)
        prior[category_index] = (
            aggregates[category_index].visited_probability
            + aggregates[category_index].unvisited_probability
            + max(unassigned_mass, 1e-6) * category_share
        )
    return prior, max(unassigned_mass, 0.0)


@jit_kernel
def compute_features(
    index_arrays: IndexArrays,
    query: QueryContext,
    buffers: QueryBuffers,
    ranking: Ranking,
    grades: CategoryDistribution,
) -> CategoryCandidates:
    """Select the candidate categories and compute their features.

    `buffers` and `ranking` must come from the place ranker's run on the same `query`.
    """
    category_sequence = get_category_sequence(index_arrays, query.user)
    global_distribution = compute_global_distribution(index_arrays)
    aggregates = _aggregate_by_category(index_arrays, buffers, ranking, category_sequence)
    last_category = category_sequence[-1] if len(category_sequence) else NO_CATEGORY
    prior, unassigned_mass = _compute_prior_probabilities(
        index_arrays, aggregates, ranking, global_distribution
    )
    top_categories = np.empty(MAX_CANDIDATE_CATEGORIES, TOP_K_ENTRY_DTYPE)
    size = last_time = 0
    bigram_total = trigram_total = 0.0
    for category_index in range(len(aggregates)):
        last_time = max(last_time, aggregates[category_index].last_time)
        bigram_total += aggregates[category_index].bigram_count
        trigram_total += aggregates[category_index].trigram_count
        if category_index != NO_CATEGORY:
            size = insert_top_k(
                top_categories,
                size,
                category_index,
                prior[category_index],
                index_arrays.category_id_hashes[category_index],
            )
    gap_hours = (
        MISSING_VALUE
        if query.mode == TimeMode.NEITHER or not last_time
        else (query.time - last_time) / HOUR_US
    )
    context = ContextFeatures(
        np.float64(query.mode), gap_hours, unassigned_mass, float(len(category_sequence))
    )
    feature_matrix = np.full((size + 1, len(FEATURE_NAMES)), MISSING_VALUE, np.float32)
    offsets = np.empty(size + 1, np.float32)
    outside_probability, max_grade = 1.0, grades.max() + 1e-3
    for index in range(size):
        category_index = top_categories[index].id
        aggregate = aggregates[category_index]
        visit_counts = index_arrays.category_visit_counts[category_index]
        transition_count = index_arrays.category_transitions[
            compute_category_transition_slot(index_arrays.category_id_hashes, last_category, category_index)
        ]
        hours_since = (query.time - aggregate.last_time) / HOUR_US if aggregate.visit_count else MISSING_VALUE
        features = CategoryFeatures(
            prior_probability=prior[category_index],
            visited_probability=aggregate.visited_probability,
            unvisited_probability=aggregate.unvisited_probability,
            max_place_probability=aggregate.max_probability,
            grade=grades[category_index] / max_grade,
            category_visit_count=aggregate.visit_count,
            distinct_place_ratio=(aggregate.place_count + 0.5) / (aggregate.visit_count + 1),
            hours_since_last=hours_since,
            bigram_share=aggregate.bigram_count / (bigram_total + 1),
            trigram_share=aggregate.trigram_count / (trigram_total + 1),
            is_last_category=1.0 * (category_index == last_category),
            global_share=global_distribution[category_index],
            global_transition_share=transition_count
            / (index_arrays.category_visit_counts[last_category].visits + 10),
            hour_lift=compute_hour_lift(visit_counts, query, 1.0),
            day_type_lift=compute_day_type_lift(visit_counts, query, 1.0),
            visits_per_visitor=compute_visits_per_visitor(visit_counts),
        )
        column = write_row(feature_matrix[index], write_row(feature_matrix[index], 0, context), features)
        for slot, weight_index in enumerate(_VISIT_WEIGHT_INDICES):
            feature_matrix[index, column + slot] = aggregate.visit_weights[slot] / (
                buffers.weight_totals[weight_index] + 0.1
            )
        offsets[index] = np.log(prior[category_index])
        outside_probability -= prior[category_index]
    write_row(feature_matrix[size], 0, context)
    offsets[size] = np.log(max(outside_probability, 1e-9))
    return CategoryCandidates(prior, top_categories["id"][:size].copy(), feature_matrix, offsets)
