"""Collaborative statistics: other users' transitions, and the visits of friends and similar users."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import int64, jit_helper
from sojourn.core.local_time import DAY_US, HOUR_US
from sojourn.core.top_k import TOP_K_ENTRY_DTYPE, insert_top_k
from sojourn.index.index_arrays import IndexArrays, count_entries_until, get_last_entries, get_ragged_row
from sojourn.index.vocabulary import NO_INDEX
from sojourn.recommenders.next_place.accumulator_table import (
    AccumulatorTable,
    clear_table,
    get_or_insert_record,
    get_records,
)
from sojourn.recommenders.next_place.query import QueryContext, get_recent_visits
from sojourn.recommenders.next_place.statistics_records import PeerStatisticsRecord, PlaceStatisticsRecord
from sojourn.recommenders.next_place.visit_weights import compute_decay_weight, compute_gap_similarity

# Each source reads a bounded number of its latest entries, so a query's cost does not grow with the index.
MAX_LAST_PLACE_TRANSITIONS = 200
MAX_EARLIER_PLACE_TRANSITIONS = 50
MAX_EARLIER_PLACES = 3
MAX_FRIENDS = 32
MAX_SIMILAR_USERS = 16
MAX_VISITS_PER_PEER = 32
MAX_SHARED_PLACES = 24
MAX_VISITORS_PER_PLACE = 24


@jit_helper
def accumulate_transitions(
    index_arrays: IndexArrays, query: QueryContext, place_statistics: AccumulatorTable[PlaceStatisticsRecord]
) -> float:
    """Accumulate other users' transitions to and from the user's last places.

    Returns:
        The total weight of the transitions from the last place.
    """
    total_weight = 0.0
    for place_visit in get_last_entries(
        get_ragged_row(index_arrays.place_visit_spans, index_arrays.place_visits, query.last_place),
        MAX_LAST_PLACE_TRANSITIONS,
    ):
        if place_visit.user == query.user:
            continue
        if place_visit.destination != NO_INDEX:
            weight = 0.1 + compute_decay_weight(place_visit.minutes_after / 600)
            record = get_or_insert_record(place_statistics, place_visit.destination)
            record.transitions_from_last += weight
            record.short_gap_transitions += compute_decay_weight(place_visit.minutes_after / 60)
            record.similar_gap_transitions += compute_gap_similarity(place_visit.minutes_after / 60, query)
            total_weight += weight
        if place_visit.origin != NO_INDEX:
            get_or_insert_record(place_statistics, place_visit.origin).transitions_to_last += (
                0.1 + compute_decay_weight(place_visit.minutes_before / 600)
            )
    visits = get_recent_visits(index_arrays, query.user)
    for visit in get_last_entries(visits[: len(visits) - 1], MAX_EARLIER_PLACES):
        place_visits = get_last_entries(
            get_ragged_row(index_arrays.place_visit_spans, index_arrays.place_visits, visit.place),
            MAX_EARLIER_PLACE_TRANSITIONS,
        )
        for place_visit in place_visits:
            if place_visit.user != query.user and place_visit.destination != NO_INDEX:
                get_or_insert_record(place_statistics, place_visit.destination).transitions_from_earlier += (
                    1 / (len(place_visits) + 5)
                )
    return total_weight


@jit_helper
def accumulate_friend_visits(
    index_arrays: IndexArrays, query: QueryContext, place_statistics: AccumulatorTable[PlaceStatisticsRecord]
) -> int:
    """Accumulate the visits of the most recently active friends, and return the number of all friends."""
    friends = get_ragged_row(index_arrays.friend_spans, index_arrays.friends, query.user)
    active_friends, size = np.empty(MAX_FRIENDS, TOP_K_ENTRY_DTYPE), 0
    for friend in friends:
        visits = get_ragged_row(index_arrays.visit_spans, index_arrays.visits, friend)
        if len(visits):
            size = insert_top_k(
                active_friends,
                size,
                int64(friend),
                float(visits[-1].time),
                int64(index_arrays.user_id_hashes[friend]),
            )
    for entry in active_friends[:size]:
        for visit in get_last_entries(
            get_ragged_row(index_arrays.visit_spans, index_arrays.visits, entry.id), MAX_VISITS_PER_PEER // 2
        ):
            record = get_or_insert_record(place_statistics, visit.place)
            record.friend_visits += 1
            if visit.time <= query.time:
                record.recent_friend_visits += compute_decay_weight((query.time - visit.time) / HOUR_US)
    return len(friends)


@jit_helper
def _find_similar_users(
    index_arrays: IndexArrays, query: QueryContext, peer_statistics: AccumulatorTable[PeerStatisticsRecord]
) -> NDArray[Any]:
    """Find the users who share the most places, weighting rare places and simultaneous visits higher."""
    clear_table(peer_statistics)
    visits = get_last_entries(get_recent_visits(index_arrays, query.user), MAX_SHARED_PLACES)
    for index in range(len(visits)):
        visit = visits[index]
        place_visits = get_ragged_row(index_arrays.place_visit_spans, index_arrays.place_visits, visit.place)
        weight = compute_decay_weight((len(visits) - 1 - index) / 30) / (min(len(place_visits), 200) + 8)
        end = min(
            count_entries_until(place_visits, visit.time) + MAX_VISITORS_PER_PLACE // 2, len(place_visits)
        )
        for place_visit in get_last_entries(place_visits[:end], MAX_VISITORS_PER_PLACE):
            if place_visit.user != query.user:
                peer = get_or_insert_record(peer_statistics, place_visit.user)
                co_visit_weight = compute_decay_weight(abs(place_visit.time - visit.time) / HOUR_US * 2)
                peer.co_visit_weight += co_visit_weight * compute_decay_weight((len(visits) - 1 - index) / 10)
                peer.similarity += weight + 0.2 * co_visit_weight
    similar_users, size = np.empty(MAX_SIMILAR_USERS, TOP_K_ENTRY_DTYPE), 0
    for peer in get_records(peer_statistics):
        size = insert_top_k(
            similar_users,
            size,
            int64(peer.id),
            np.float64(peer.similarity),
            index_arrays.user_id_hashes[peer.id],
        )
    return similar_users[:size]


@jit_helper
def accumulate_similar_user_visits(
    index_arrays: IndexArrays,
    query: QueryContext,
    place_statistics: AccumulatorTable[PlaceStatisticsRecord],
    peer_statistics: AccumulatorTable[PeerStatisticsRecord],
) -> None:
    for entry in _find_similar_users(index_arrays, query, peer_statistics):
        co_visit_weight = get_or_insert_record(peer_statistics, entry.id).co_visit_weight
        visits = get_ragged_row(index_arrays.visit_spans, index_arrays.visits, entry.id)
        for visit in get_last_entries(
            visits[: count_entries_until(visits, query.time + 7 * DAY_US)], MAX_VISITS_PER_PEER
        ):
            record = get_or_insert_record(place_statistics, visit.place)
            record.similar_user_visits += entry.score
            if visit.time <= query.time:
                record.recent_co_visitor_visits += (co_visit_weight + entry.score) * compute_decay_weight(
                    (query.time - visit.time) / HOUR_US
                )
