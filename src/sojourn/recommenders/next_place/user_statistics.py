"""Statistics of the user's own visits: sums of visit weights, revisit intervals and user features."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core.geo import compute_distance_m
from sojourn.core.jit import jit_helper
from sojourn.core.local_time import HOUR_US
from sojourn.index.index_arrays import IndexArrays
from sojourn.recommenders.next_place.accumulator_table import (
    AccumulatorTable,
    get_or_insert_record,
    get_records,
)
from sojourn.recommenders.next_place.query import QueryContext, TimeMode, get_recent_visits
from sojourn.recommenders.next_place.statistics_records import CategoryStatisticsRecord, PlaceStatisticsRecord
from sojourn.recommenders.next_place.visit_weights import (
    SESSION_GAP_HOURS,
    VISIT_WEIGHT_COUNT,
    WEIGHT_INDEX,
    compute_decay_weight,
    compute_kernel_weight,
    compute_visit_weights,
)

RECENT_PLACE_COUNT = 4


class UserFeatures(NamedTuple):
    """Features of the user's behaviour that do not depend on the candidate."""

    visit_count: float
    exploration_rate: float
    recent_exploration_rate: float
    daypart_exploration_rate: float
    self_transition_rate: float
    short_distance_rate: float
    short_gap_rate: float
    origin_short_gap_rate: float
    origin_long_gap_rate: float
    origin_exploration_rate: float
    recent_visit_count: float
    last_gap_hours: float


@jit_helper
def _compute_recency_weight(visits: NDArray[Any], place_index: int) -> float:
    """Return 1 for the last place, 0.15 less per earlier visit, and 0 beyond `RECENT_PLACE_COUNT`."""
    for offset in range(min(len(visits), RECENT_PLACE_COUNT)):
        if visits[-1 - offset].place == place_index:
            return 1 - 0.15 * offset
    return 0.0


@jit_helper
def _accumulate_revisit_intervals(
    visits: NDArray[Any], query: QueryContext, place_statistics: AccumulatorTable[PlaceStatisticsRecord]
) -> None:
    """Accumulate how closely each place's past revisit intervals match the current one.

    Intervals are compared both in hours and in numbers of visits.
    """
    for index in range(len(visits)):
        visit = visits[index]
        record = get_or_insert_record(place_statistics, visit.place)
        if record.scanned_time:
            recency = 1 / (1 + (len(visits) - index) / 80)
            elapsed_hours = (query.time - record.last_time) / HOUR_US
            interval_hours = (visit.time - record.scanned_time) / HOUR_US
            if query.mode == TimeMode.NEITHER:
                interval_hours = (visits[index - 1].time - record.scanned_time) / HOUR_US
            ratio = (interval_hours + 0.3) / (elapsed_hours + 0.3)
            record.interval_similarity += recency * compute_decay_weight((ratio + 1 / ratio - 2) * 6)
            record.step_count_similarity += recency * compute_kernel_weight(
                (index - record.scanned_index - 1 - record.steps_since_last)
                / (0.7 + record.steps_since_last / 4)
            )
        record.scanned_time, record.scanned_index = visit.time, index


@jit_helper
def accumulate_user_visits(
    index_arrays: IndexArrays,
    query: QueryContext,
    place_statistics: AccumulatorTable[PlaceStatisticsRecord],
    category_statistics: AccumulatorTable[CategoryStatisticsRecord],
    weight_totals: NDArray[np.float32],
) -> UserFeatures:
    """Sum the visit weights per place, per category and into `weight_totals`."""
    visits, places = get_recent_visits(index_arrays, query.user), index_arrays.places
    new_place_count = recent_new_weight = daypart_new_weight = recent_visit_count = gap_hours = 0.0
    same_place_weight = short_distance_weight = short_gap_weight = 0.0
    last_place_time, overlap = 0, 0.0
    origin_weight = origin_short_gap_weight = origin_long_gap_weight = origin_new_weight = 0.0
    for index in range(len(visits)):
        visit, previous_visit = visits[index], visits[max(index - 1, 0)]
        weights = compute_visit_weights(
            visits,
            index,
            places,
            query,
            compute_kernel_weight((visit.time - last_place_time) / HOUR_US / 8),
            overlap,
        )
        overlap = 0.55 * overlap + 0.45 * _compute_recency_weight(visits, visit.place)
        if visit.place == query.last_place:
            last_place_time = visit.time

        record = get_or_insert_record(place_statistics, visit.place)
        category_record = get_or_insert_record(category_statistics, visit.category)
        for weight_index in range(VISIT_WEIGHT_COUNT):
            record.visit_weights[weight_index] += np.float32(weights[weight_index])
        category_record.weight += weights.monthly_decay
        category_record.same_hour_weight += weights.same_hour
        category_record.transition_weight += weights.after_category
        origin_similarity = (
            weights.after_last_same_departure + 0.2 * weights.after_last + 0.05 * weights.same_departure
        )
        origin_weight += origin_similarity
        origin_short_gap_weight += origin_similarity * compute_kernel_weight(
            (visit.time - previous_visit.time) / HOUR_US
        )
        origin_long_gap_weight += origin_similarity * (
            visit.time - previous_visit.time > SESSION_GAP_HOURS * HOUR_US
        )
        if record.visit_count == 0:
            origin_new_weight += origin_similarity
            record.first_time = visit.time
            category_record.place_count += 1
            new_place_count += 1
            recent_new_weight += weights.step_decay
            daypart_new_weight += weights.same_daypart
        record.visit_count += 1
        record.second_last_time, record.last_time = record.last_time, visit.time
        record.steps_since_last = len(visits) - 1 - index
        record.short_gap_revisits += visit.time - record.second_last_time < 14 * HOUR_US

        recent_visit_count += query.last_time - visit.time < 12 * HOUR_US
        if index:
            gap_hours = (visit.time - previous_visit.time) / HOUR_US
            same_place_weight += weights.same_gap * (visit.place == previous_visit.place)
            short_distance_weight += weights.same_gap * compute_kernel_weight(
                compute_distance_m(places[visit.place], places[previous_visit.place]) / 1500
            )
            short_gap_weight += weights.monthly_decay * (gap_hours < 3)
    _accumulate_revisit_intervals(visits, query, place_statistics)
    weight_totals[:] = 0
    for record in get_records(place_statistics):
        for weight_index in range(VISIT_WEIGHT_COUNT):
            weight_totals[weight_index] += record.visit_weights[weight_index]
    return UserFeatures(
        visit_count=float(len(visits)),
        exploration_rate=(new_place_count + 0.5) / (len(visits) + 1),
        recent_exploration_rate=(recent_new_weight + 0.1) / (weight_totals[WEIGHT_INDEX.step_decay] + 0.2),
        daypart_exploration_rate=(daypart_new_weight + 0.25)
        / (weight_totals[WEIGHT_INDEX.same_daypart] + 0.5),
        self_transition_rate=(same_place_weight + 0.05) / (weight_totals[WEIGHT_INDEX.same_gap] + 0.5),
        short_distance_rate=(short_distance_weight + 0.2) / (weight_totals[WEIGHT_INDEX.same_gap] + 0.5),
        short_gap_rate=(short_gap_weight + 0.3) / (weight_totals[WEIGHT_INDEX.monthly_decay] + 1),
        origin_short_gap_rate=(origin_short_gap_weight + 0.05) / (origin_weight + 0.2),
        origin_long_gap_rate=(origin_long_gap_weight + 0.1) / (origin_weight + 0.2),
        origin_exploration_rate=(origin_new_weight + 0.06) / (origin_weight + 0.2),
        recent_visit_count=recent_visit_count,
        last_gap_hours=gap_hours,
    )
