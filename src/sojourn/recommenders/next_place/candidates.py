"""Candidate generation: accumulates a query's statistics and selects the places to score."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core.geo import Position, compute_distance_m, get_position
from sojourn.core.jit import int64, jit_helper
from sojourn.core.top_k import TOP_K_ENTRY_DTYPE, find_nth_highest, insert_top_k
from sojourn.index.index_arrays import IndexArrays, VisitCountsRecord
from sojourn.index.place_grid import find_public_places_within
from sojourn.index.visibility import is_place_recommendable
from sojourn.recommenders.next_place.accumulator_table import (
    AccumulatorTable,
    clear_table,
    create_accumulator_table,
    get_or_insert_record,
    get_records,
)
from sojourn.recommenders.next_place.collaborative import (
    accumulate_friend_visits,
    accumulate_similar_user_visits,
    accumulate_transitions,
)
from sojourn.recommenders.next_place.query import QueryContext, is_within_range
from sojourn.recommenders.next_place.statistics_records import (
    CATEGORY_STATISTICS_DTYPE,
    PEER_STATISTICS_DTYPE,
    PLACE_STATISTICS_DTYPE,
    CategoryStatisticsRecord,
    PeerStatisticsRecord,
    PlaceStatisticsRecord,
)
from sojourn.recommenders.next_place.user_statistics import UserFeatures, accumulate_user_visits
from sojourn.recommenders.next_place.visit_weights import VISIT_WEIGHT_COUNT, WEIGHT_INDEX

MAX_VISITED_CANDIDATES = 60
MAX_CANDIDATES = 130
MAX_ANCHOR_PLACES = 12
MAX_SEARCHED_ANCHORS = 2
PLACES_NEAR_QUERY = 60
PLACES_NEAR_ANCHOR = 20
INITIAL_RADIUS_M = 150.0
MAX_RADIUS_M = 50_000.0
SEARCH_CAPACITY = 1 << 16


class QueryBuffers(NamedTuple):
    """Working memory for one query at a time."""

    place_statistics: AccumulatorTable[PlaceStatisticsRecord]
    category_statistics: AccumulatorTable[CategoryStatisticsRecord]
    peer_statistics: AccumulatorTable[PeerStatisticsRecord]
    weight_totals: NDArray[np.float32]
    anchor_places: NDArray[Any]
    candidates: NDArray[Any]
    nearby_places: NDArray[np.int32]


def create_query_buffers() -> QueryBuffers:
    return QueryBuffers(
        place_statistics=create_accumulator_table(PLACE_STATISTICS_DTYPE),
        category_statistics=create_accumulator_table(CATEGORY_STATISTICS_DTYPE),
        peer_statistics=create_accumulator_table(PEER_STATISTICS_DTYPE),
        weight_totals=np.zeros(VISIT_WEIGHT_COUNT, np.float32),
        anchor_places=np.zeros(MAX_ANCHOR_PLACES, TOP_K_ENTRY_DTYPE),
        candidates=np.zeros(MAX_CANDIDATES, TOP_K_ENTRY_DTYPE),
        nearby_places=np.zeros(SEARCH_CAPACITY, np.int32),
    )


class QueryStatistics(NamedTuple):
    """The statistics of a query that are not stored in its `QueryBuffers`."""

    user_features: UserFeatures
    total_transition_weight: float
    friend_count: int
    anchor_count: int
    candidate_count: int


@jit_helper
def compute_gravity_score(visit_counts: VisitCountsRecord, distance_m: float) -> float:
    """Compute the unnormalised probability that a cold-start user at `distance_m` visits a place."""
    scaled_distance = 1 + distance_m / 150
    return float(
        (visit_counts.visitors + 0.1 * visit_counts.visits + 0.3)
        / (scaled_distance * math.sqrt(scaled_distance))
    )


@jit_helper
def find_nearby_places(
    index_arrays: IndexArrays, centre: Position, min_count: int, output_buffer: NDArray[np.int32]
) -> NDArray[np.int32]:
    """Find open public places with an expanding radius search.

    Args:
        index_arrays: Arrays of the visit index.
        centre: Centre of the search.
        min_count: The search stops at this many places, or once the radius reaches `MAX_RADIUS_M`.
        output_buffer: Overwritten with the result. Its length limits the result.

    Returns:
        Unordered place indices, as a view of `output_buffer`.
    """
    radius_m = INITIAL_RADIUS_M
    while True:
        count = find_public_places_within(index_arrays, centre, radius_m, output_buffer)
        if count >= min_count or radius_m >= MAX_RADIUS_M:
            return output_buffer[:count]
        radius_m *= min(1.15 * math.sqrt(min_count / (count + 1)), 2.5 if radius_m < 2000 else 1.6)


@jit_helper
def _accumulate_nearby_places(
    index_arrays: IndexArrays, buffers: QueryBuffers, centre: Position, place_count: int, weight: float
) -> None:
    """Distribute `weight` over the `place_count` places near `centre` with the highest gravity scores."""
    if not centre.located:
        return
    nearby_places = find_nearby_places(index_arrays, centre, 2 * place_count, buffers.nearby_places)
    places = index_arrays.places
    # float32 scores sum exactly in float64, in any order. The id hash breaks ties between equal places.
    scores = np.empty(len(nearby_places), np.float32)
    for index, place_index in enumerate(nearby_places):
        tie_breaker = 1 + (places[place_index].id_hash & 0xFFFF) / 2**22
        scores[index] = tie_breaker * compute_gravity_score(
            index_arrays.place_visit_counts[place_index], compute_distance_m(centre, places[place_index])
        )
    threshold = find_nth_highest(scores, place_count + 1)
    total = 0.0
    for score in scores:
        total += float(score) * (score > threshold)
    for index, place_index in enumerate(nearby_places):
        if scores[index] > threshold:
            get_or_insert_record(buffers.place_statistics, place_index).proximity += (
                weight * scores[index] / total
            )


@jit_helper
def _find_anchor_places(index_arrays: IndexArrays, buffers: QueryBuffers) -> int:
    """Write the user's most visited places to `buffers.anchor_places`, and return their number."""
    anchor_count = 0
    for record in get_records(buffers.place_statistics):
        weight = np.float64(
            record.visit_weights[WEIGHT_INDEX.monthly_decay]
            / buffers.weight_totals[WEIGHT_INDEX.monthly_decay]
        )
        anchor_count = insert_top_k(
            buffers.anchor_places, anchor_count, record.id, weight, index_arrays.places[record.id].id_hash
        )
    return anchor_count


@jit_helper
def _compute_personal_retrieval_score(
    record: PlaceStatisticsRecord, weight_totals: NDArray[np.float32]
) -> float:
    share = 0.0
    for weight_index in range(VISIT_WEIGHT_COUNT):
        share += record.visit_weights[weight_index] / (weight_totals[weight_index] + 0.3)
    return share / VISIT_WEIGHT_COUNT


@jit_helper
def _compute_collaborative_retrieval_score(
    record: PlaceStatisticsRecord, total_transition_weight: float
) -> float:
    return float(
        (record.transitions_from_last + 0.5 * record.transitions_to_last) / (total_transition_weight + 8)
        + 0.1 * record.transitions_from_earlier
        + 0.002 * record.friend_visits
        + 0.2 * record.recent_friend_visits
        + 0.02 * record.similar_user_visits
        + 0.2 * record.recent_co_visitor_visits
        + record.proximity
    )


@jit_helper
def _select_candidates(
    index_arrays: IndexArrays, query: QueryContext, buffers: QueryBuffers, total_transition_weight: float
) -> int:
    """Write the best visited, then unvisited, places to `buffers.candidates`, and return their number.

    The retrieval scores only select candidates. The model determines their order.
    """
    places = index_arrays.places
    visit_counts = index_arrays.place_visit_counts
    weight_totals = buffers.weight_totals
    visited, visited_count = buffers.candidates[:MAX_VISITED_CANDIDATES], 0
    for record in get_records(buffers.place_statistics):
        place = places[record.id]
        if (
            record.visit_count
            and is_place_recommendable(place, visit_counts[record.id], True)
            and is_within_range(query, place)
        ):
            retrieval_score = _compute_personal_retrieval_score(record, weight_totals)
            retrieval_score += 0.3 * _compute_collaborative_retrieval_score(record, total_transition_weight)
            visited_count = insert_top_k(visited, visited_count, record.id, retrieval_score, place.id_hash)
    unvisited, unvisited_count = buffers.candidates[visited_count:], 0
    for record in get_records(buffers.place_statistics):
        place = places[record.id]
        if (
            not record.visit_count
            and is_place_recommendable(place, visit_counts[record.id], False)
            and is_within_range(query, place)
        ):
            retrieval_score = 0.3 * _compute_collaborative_retrieval_score(record, total_transition_weight)
            unvisited_count = insert_top_k(
                unvisited, unvisited_count, record.id, retrieval_score, place.id_hash
            )
    return visited_count + unvisited_count


@jit_helper
def generate_candidates(
    index_arrays: IndexArrays, query: QueryContext, buffers: QueryBuffers
) -> QueryStatistics:
    """Fill `buffers` for `query`. Training, evaluation and serving all use this function."""
    clear_table(buffers.place_statistics)
    clear_table(buffers.category_statistics)
    user_features = accumulate_user_visits(
        index_arrays, query, buffers.place_statistics, buffers.category_statistics, buffers.weight_totals
    )
    anchor_count = _find_anchor_places(index_arrays, buffers)
    total_transition_weight = accumulate_transitions(index_arrays, query, buffers.place_statistics)
    friend_count = accumulate_friend_visits(index_arrays, query, buffers.place_statistics)
    accumulate_similar_user_visits(index_arrays, query, buffers.place_statistics, buffers.peer_statistics)
    _accumulate_nearby_places(index_arrays, buffers, get_position(query), int64(PLACES_NEAR_QUERY), 1.0)
    for anchor in buffers.anchor_places[: min(anchor_count, MAX_SEARCHED_ANCHORS)]:
        if compute_distance_m(query, index_arrays.places[anchor.id]) > 200:
            _accumulate_nearby_places(
                index_arrays,
                buffers,
                get_position(index_arrays.places[anchor.id]),
                int64(PLACES_NEAR_ANCHOR),
                0.2,
            )
    candidate_count = _select_candidates(index_arrays, query, buffers, total_transition_weight)
    return QueryStatistics(
        user_features, total_transition_weight, friend_count, anchor_count, candidate_count
    )
