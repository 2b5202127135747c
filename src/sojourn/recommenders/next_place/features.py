"""The features of the next-place ranker. The field names of the feature tuples are stored in models."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core.geo import UNKNOWN_DISTANCE_M, compute_distance_m
from sojourn.core.jit import int64, jit_helper, write_row
from sojourn.core.local_time import DAY_US, HOUR_US, MINUTES_PER_DAY
from sojourn.index.index_arrays import (
    NO_CATEGORY,
    IndexArrays,
    VisitCountsRecord,
    compute_category_transition_slot,
    count_entries_until,
    get_hour_of_day,
    get_last_entries,
    get_ragged_row,
    is_weekend,
    select_reference,
)
from sojourn.index.vocabulary import NO_INDEX
from sojourn.recommenders.next_place.accumulator_table import get_record
from sojourn.recommenders.next_place.candidates import QueryBuffers, QueryStatistics
from sojourn.recommenders.next_place.query import QueryContext, TimeMode
from sojourn.recommenders.next_place.statistics_records import CategoryStatisticsRecord, PlaceStatisticsRecord
from sojourn.recommenders.next_place.user_statistics import UserFeatures
from sojourn.recommenders.next_place.visit_weights import (
    VISIT_WEIGHT_COUNT,
    WEIGHT_INDEX,
    VisitWeights,
    compute_decay_weight,
    compute_kernel_weight,
)

MISSING_VALUE = -1.0  # Every defined feature value is non-negative.
OUTSIDE_OPTION = NO_INDEX  # Represents all places that are not candidates.
MAX_SCANNED_PLACE_VISITS = 48


class ContextFeatures(NamedTuple):
    """Features that are equal for every candidate of a query."""

    time_mode: float
    gap_hours: float
    position_age_hours: float
    inverse_gap_hours: float
    hour: float
    weekday: float
    last_place_visit_count: float
    same_hour_weight_total: float
    after_last_weight_total: float
    joint_similarity_total: float
    total_transition_weight: float
    friend_count: float
    last_place_visitor_count: float
    last_category_visits_per_visitor: float


class RevisitFeatures(NamedTuple):
    place_visit_count: float
    hours_since_last: float
    recency: float
    steps_since_last: float
    hours_since_second_last: float
    days_since_first: float
    elapsed_interval_ratio: float
    short_gap_revisit_rate: float
    recent_visit_weight: float
    after_last_weight: float
    same_hour_fraction: float
    interval_similarity: float
    step_count_similarity: float


class CategoryFeatures(NamedTuple):
    user_category_transition_share: float
    user_category_share: float
    same_hour_category_share: float
    category_place_count: float


class SpatialFeatures(NamedTuple):
    distance_m: float
    inverse_distance: float
    speed_m_per_hour: float
    second_last_distance_m: float
    min_anchor_distance_m: float
    local_anchor_density: float
    regional_anchor_density: float
    same_hour_anchor_density: float
    proximity: float


class CollaborativeFeatures(NamedTuple):
    transitions_from_last: float
    transition_share: float
    short_gap_transitions: float
    similar_gap_transitions: float
    transitions_to_last: float
    transitions_from_earlier: float
    friend_visits: float
    recent_friend_visits: float
    similar_user_visits: float
    recent_co_visitor_visits: float


class PopularityFeatures(NamedTuple):
    visitor_count: float
    visits_per_visitor: float
    hourly_popularity: float
    daily_popularity: float
    weekly_popularity: float
    hour_lift: float
    day_type_lift: float
    category_hour_lift: float
    category_day_type_lift: float
    category_visits_per_visitor: float
    global_category_transition_share: float
    same_category: float


# In the order in which `compute_features` writes them.
_FEATURE_GROUPS: tuple[Any, ...] = (
    ContextFeatures,
    UserFeatures,
    VisitWeights,
    RevisitFeatures,
    CategoryFeatures,
    SpatialFeatures,
    CollaborativeFeatures,
    PopularityFeatures,
)
FEATURE_NAMES: tuple[str, ...] = tuple(
    f"share_{name}" if group is VisitWeights else name for group in _FEATURE_GROUPS for name in group._fields
)


def get_feature_columns[Group](group: type[Group]) -> Group:
    """Return an instance of the feature tuple `group` in which each field is that feature's column index."""
    position = _FEATURE_GROUPS.index(group)
    start = sum(len(earlier_group._fields) for earlier_group in _FEATURE_GROUPS[:position])
    return group(*range(start, start + len(_FEATURE_GROUPS[position]._fields)))


# Positive for a visited place, 0 for an unvisited one, and `MISSING_VALUE` for the outside option.
VISIT_COUNT_COLUMN = int(get_feature_columns(RevisitFeatures).place_visit_count)


@jit_helper
def compute_visits_per_visitor(category_counts: VisitCountsRecord) -> float:
    return float((category_counts.visits + 10) / (category_counts.visitors + 5))


@jit_helper
def _compute_context_features(
    index_arrays: IndexArrays, query: QueryContext, buffers: QueryBuffers, statistics: QueryStatistics
) -> ContextFeatures:
    weight_totals = buffers.weight_totals
    is_time_unknown = query.mode == TimeMode.NEITHER and query.last_place == NO_INDEX
    has_last_place = query.last_place != NO_INDEX
    category_counts = index_arrays.category_visit_counts[query.last_category]
    return ContextFeatures(
        time_mode=np.float64(query.mode),
        gap_hours=MISSING_VALUE if query.mode == TimeMode.NEITHER else query.gap_hours,
        position_age_hours=MISSING_VALUE if query.mode == TimeMode.NEITHER else query.position_age_hours,
        inverse_gap_hours=MISSING_VALUE if query.mode == TimeMode.NEITHER else 1 / (query.gap_hours + 0.003),
        hour=MISSING_VALUE if is_time_unknown else query.minute % MINUTES_PER_DAY / 60,
        weekday=MISSING_VALUE if is_time_unknown else float(query.minute // MINUTES_PER_DAY),
        last_place_visit_count=np.float64(get_record(buffers.place_statistics, query.last_place).visit_count),
        same_hour_weight_total=np.float64(weight_totals[WEIGHT_INDEX.same_hour]),
        after_last_weight_total=np.float64(weight_totals[WEIGHT_INDEX.after_last_same_gap]),
        joint_similarity_total=np.float64(weight_totals[WEIGHT_INDEX.joint_similarity]),
        total_transition_weight=statistics.total_transition_weight,
        friend_count=float(statistics.friend_count),
        last_place_visitor_count=np.float64(index_arrays.place_visit_counts[query.last_place].visitors)
        if has_last_place
        else MISSING_VALUE,
        last_category_visits_per_visitor=compute_visits_per_visitor(category_counts)
        if query.last_category != NO_CATEGORY
        else MISSING_VALUE,
    )


@jit_helper
def _compute_revisit_features(query: QueryContext, record: PlaceStatisticsRecord) -> RevisitFeatures:
    hours_since = (query.time - record.last_time) / HOUR_US
    mean_interval_hours = (record.last_time - record.first_time) / HOUR_US / max(record.visit_count - 1, 1)
    return RevisitFeatures(
        place_visit_count=np.float64(record.visit_count),
        hours_since_last=hours_since if record.visit_count else MISSING_VALUE,
        recency=(record.visit_count > 0) / (hours_since + 0.02),
        steps_since_last=np.float64(record.steps_since_last) if record.visit_count else MISSING_VALUE,
        hours_since_second_last=(query.time - record.second_last_time) / HOUR_US
        if record.visit_count > 1
        else MISSING_VALUE,
        days_since_first=(query.time - record.first_time) / DAY_US if record.visit_count else MISSING_VALUE,
        elapsed_interval_ratio=hours_since / (mean_interval_hours + 1)
        if record.visit_count > 1
        else MISSING_VALUE,
        short_gap_revisit_rate=(record.short_gap_revisits + 0.1) / (record.visit_count + 1.0)
        if record.visit_count
        else MISSING_VALUE,
        recent_visit_weight=np.float64(record.visit_weights[WEIGHT_INDEX.weekly_decay]),
        after_last_weight=np.float64(record.visit_weights[WEIGHT_INDEX.after_last]),
        same_hour_fraction=record.visit_weights[WEIGHT_INDEX.same_hour]
        / (record.visit_weights[WEIGHT_INDEX.monthly_decay] + 0.3)
        if record.visit_count
        else MISSING_VALUE,
        interval_similarity=record.interval_similarity
        / (record.visit_weights[WEIGHT_INDEX.monthly_decay] + 1.0)
        if record.visit_count
        else MISSING_VALUE,
        step_count_similarity=record.step_count_similarity
        / (record.visit_weights[WEIGHT_INDEX.monthly_decay] + 1.0)
        if record.visit_count
        else MISSING_VALUE,
    )


@jit_helper
def _compute_category_features(
    category_record: CategoryStatisticsRecord, weight_totals: NDArray[np.float32]
) -> CategoryFeatures:
    return CategoryFeatures(
        user_category_transition_share=category_record.transition_weight
        / (weight_totals[WEIGHT_INDEX.after_category] + 0.5),
        user_category_share=category_record.weight / (weight_totals[WEIGHT_INDEX.monthly_decay] + 1.0),
        same_hour_category_share=category_record.same_hour_weight
        / (weight_totals[WEIGHT_INDEX.same_hour] + 0.3),
        category_place_count=np.float64(category_record.place_count),
    )


@jit_helper
def _compute_spatial_features(
    places: NDArray[Any],
    query: QueryContext,
    buffers: QueryBuffers,
    statistics: QueryStatistics,
    place_index: int,
    record: PlaceStatisticsRecord,
) -> SpatialFeatures:
    place = places[place_index]
    min_distance_m, local_density, regional_density, same_hour_density = UNKNOWN_DISTANCE_M, 0.0, 0.0, 0.0
    for anchor in buffers.anchor_places[: statistics.anchor_count]:
        if anchor.id != place_index:
            distance_m = compute_distance_m(place, places[anchor.id])
            min_distance_m = min(min_distance_m, distance_m)
            local_density += anchor.score * compute_kernel_weight(distance_m / 300)
            regional_density += anchor.score * compute_kernel_weight(distance_m / 2500)
            same_hour_density += get_record(buffers.place_statistics, anchor.id).visit_weights[
                WEIGHT_INDEX.same_hour
            ] * compute_kernel_weight(distance_m / 800)
    distance_m = compute_distance_m(query, place)
    second_last_distance_m = (
        UNKNOWN_DISTANCE_M
        if query.second_last_place == NO_INDEX
        else compute_distance_m(place, places[query.second_last_place])
    )
    return SpatialFeatures(
        distance_m=distance_m,
        inverse_distance=1 / (distance_m + 10),
        speed_m_per_hour=distance_m / (query.position_age_hours + 0.02)
        if query.mode == TimeMode.AT
        else MISSING_VALUE,
        second_last_distance_m=second_last_distance_m,
        min_anchor_distance_m=min_distance_m,
        local_anchor_density=local_density,
        regional_anchor_density=regional_density,
        same_hour_anchor_density=same_hour_density / (buffers.weight_totals[WEIGHT_INDEX.same_hour] + 0.3),
        proximity=np.float64(record.proximity),
    )


@jit_helper
def _compute_collaborative_features(
    record: PlaceStatisticsRecord, statistics: QueryStatistics
) -> CollaborativeFeatures:
    return CollaborativeFeatures(
        transitions_from_last=np.float64(record.transitions_from_last),
        transition_share=(record.transitions_from_last + 0.5 * record.transitions_to_last)
        / (statistics.total_transition_weight + 3),
        short_gap_transitions=np.float64(record.short_gap_transitions),
        similar_gap_transitions=np.float64(record.similar_gap_transitions),
        transitions_to_last=np.float64(record.transitions_to_last),
        transitions_from_earlier=np.float64(record.transitions_from_earlier),
        friend_visits=np.float64(record.friend_visits),
        recent_friend_visits=np.float64(record.recent_friend_visits),
        similar_user_visits=np.float64(record.similar_user_visits),
        recent_co_visitor_visits=np.float64(record.recent_co_visitor_visits),
    )


@jit_helper
def compute_hour_lift(visit_counts: VisitCountsRecord, query: QueryContext, prior: float) -> float:
    """Compute the visit rate around the expected hour relative to uniform, smoothed towards `prior`."""
    hour = get_hour_of_day(query.minute) + (query.mode != TimeMode.AT)
    hours = visit_counts.hours
    smoothed_visits = 0.25 * hours[(hour + 23) % 24] + 0.5 * hours[hour % 24] + 0.25 * hours[(hour + 1) % 24]
    return float((24 * smoothed_visits + 6 * prior) / (visit_counts.visits + 6))


@jit_helper
def compute_day_type_lift(visit_counts: VisitCountsRecord, query: QueryContext, prior: float) -> float:
    day_type_visits = (
        3.5 * visit_counts.weekend
        if is_weekend(query.minute)
        else 1.4 * (visit_counts.visits - visit_counts.weekend)
    )
    return float((day_type_visits + 6 * prior) / (visit_counts.visits + 6))


@jit_helper
def _compute_recent_popularity(
    place_visits: NDArray[Any], query: QueryContext, reference_time: int
) -> tuple[float, float, float]:
    """Sum other users' visits with three time decays.

    Returns:
        The sums over the hours before the query, and over the days and the weeks before `reference_time`.
    """
    hourly_weight = daily_weight = weekly_weight = 0.0
    for place_visit in get_last_entries(place_visits[: count_entries_until(place_visits, query.time)], 8):
        hourly_weight += (place_visit.user != query.user) * compute_kernel_weight(
            (query.time - place_visit.time) / (2 * HOUR_US)
        )
    for place_visit in get_last_entries(place_visits, MAX_SCANNED_PLACE_VISITS):
        if place_visit.user != query.user:
            age_days = max(reference_time - place_visit.time, 0) / DAY_US
            daily_weight += compute_decay_weight(age_days / 4)
            weekly_weight += compute_decay_weight(age_days / 50)
    return hourly_weight, daily_weight, weekly_weight


@jit_helper
def _compute_popularity_features(
    index_arrays: IndexArrays, query: QueryContext, place_index: int
) -> PopularityFeatures:
    category, last_category = index_arrays.places[place_index].category, query.last_category
    visit_counts = index_arrays.place_visit_counts[place_index]
    category_counts = index_arrays.category_visit_counts[category]
    place_visits = get_ragged_row(index_arrays.place_visit_spans, index_arrays.place_visits, place_index)
    hourly_weight, daily_weight, weekly_weight = _compute_recent_popularity(
        place_visits, query, select_reference(index_arrays.latest_time)
    )
    category_hour_lift = compute_hour_lift(category_counts, query, 1.0)
    category_day_lift = compute_day_type_lift(category_counts, query, 1.0)
    transition_count = index_arrays.category_transitions[
        compute_category_transition_slot(index_arrays.category_id_hashes, last_category, category)
    ]
    has_category = category != NO_CATEGORY
    transition_share = transition_count / (index_arrays.category_visit_counts[last_category].visits + 10)
    return PopularityFeatures(
        visitor_count=np.float64(visit_counts.visitors),
        visits_per_visitor=(visit_counts.visits + 1) / (visit_counts.visitors + 1),
        hourly_popularity=hourly_weight,
        daily_popularity=daily_weight,
        weekly_popularity=weekly_weight,
        hour_lift=compute_hour_lift(visit_counts, query, category_hour_lift),
        day_type_lift=compute_day_type_lift(visit_counts, query, category_day_lift),
        category_hour_lift=category_hour_lift if has_category else MISSING_VALUE,
        category_day_type_lift=category_day_lift if has_category else MISSING_VALUE,
        category_visits_per_visitor=compute_visits_per_visitor(category_counts)
        if has_category
        else MISSING_VALUE,
        global_category_transition_share=transition_share if has_category else MISSING_VALUE,
        same_category=1.0 * (category == last_category) if has_category else MISSING_VALUE,
    )


@jit_helper
def compute_features(
    index_arrays: IndexArrays,
    query: QueryContext,
    buffers: QueryBuffers,
    statistics: QueryStatistics,
    place_indices: NDArray[np.int32],
    features: NDArray[np.float32],
) -> None:
    """Write one row of `features` per place. `generate_candidates` must have filled `buffers`."""
    context_features = _compute_context_features(index_arrays, query, buffers, statistics)
    weight_totals = buffers.weight_totals
    for index in range(len(place_indices)):
        place_index, row = int64(place_indices[index]), features[index]
        column = write_row(row, write_row(row, 0, context_features), statistics.user_features)
        if place_index == OUTSIDE_OPTION:
            for missing_column in range(column, len(row)):
                row[missing_column] = MISSING_VALUE
            continue
        record = get_record(buffers.place_statistics, place_index)
        category_record = get_record(buffers.category_statistics, index_arrays.places[place_index].category)
        for weight_index in range(VISIT_WEIGHT_COUNT):
            row[column + weight_index] = record.visit_weights[weight_index] / (
                weight_totals[weight_index] + 0.1
            )
        column = write_row(row, column + VISIT_WEIGHT_COUNT, _compute_revisit_features(query, record))
        column = write_row(row, column, _compute_category_features(category_record, weight_totals))
        column = write_row(
            row,
            column,
            _compute_spatial_features(index_arrays.places, query, buffers, statistics, place_index, record),
        )
        column = write_row(row, column, _compute_collaborative_features(record, statistics))
        write_row(row, column, _compute_popularity_features(index_arrays, query, place_index))
