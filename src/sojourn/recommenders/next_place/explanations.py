"""Explanations of recommended places. They use only exact counts, so they are true for any model.

Other users are mentioned only in groups of at least `MIN_ANONYMITY_SET_SIZE`, and friends only if the user
has at least twice as many.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sojourn.core.geo import UNKNOWN_DISTANCE_M, compute_distance_m
from sojourn.core.jit import jit_helper, jit_kernel
from sojourn.index.index_arrays import (
    IndexArrays,
    get_hour_of_day,
    get_last_entries,
    get_ragged_row,
    is_weekend,
)
from sojourn.index.vocabulary import NO_INDEX
from sojourn.recommenders.next_place.query import QueryContext, TimeMode

MIN_FREQUENT_VISITS = 3
MIN_ANONYMITY_SET_SIZE = 3
MIN_POPULAR_VISITORS = 5
SHORT_HISTORY_THRESHOLD = 10
MAX_SCANNED_PLACE_VISITS = 200
MAX_NEARBY_DISTANCE_M = 5000

_DAYPARTS = ("nights", "mornings", "lunchtimes", "afternoons", "evenings")
_DAYPART_OF_HOUR = np.repeat([0, 1, 2, 3, 4, 0], [5, 6, 3, 3, 5, 2])
PERIOD_LABELS = [f"{days} {part}" for days in ("weekday", "weekend") for part in _DAYPARTS]

_COUNT_FIELDS = (
    "visit_count",
    "period_visit_count",
    "transition_count",
    "transition_user_count",
    "friend_count",
    "visitor_count",
)
EXPLANATION_STATISTICS_DTYPE = np.dtype([*((name, "i8") for name in _COUNT_FIELDS), ("distance_m", "f8")])


class ExplanationStatisticsRecord(Protocol):
    visit_count: int
    period_visit_count: int
    transition_count: int
    transition_user_count: int  # Like `friend_count`, of distinct users, up to `MIN_ANONYMITY_SET_SIZE`.
    friend_count: int
    visitor_count: int
    distance_m: float


@jit_helper
def get_period_index(minute: int) -> int:
    return int(_DAYPART_OF_HOUR[get_hour_of_day(minute)] + len(_DAYPARTS) * is_weekend(minute))


@jit_helper
def _add_distinct_user(seen_users: NDArray[np.int64], count: int, user_index: int) -> int:
    """Add `user_index` to the first `count` of `seen_users`. Return the new count, at most its length."""
    for index in range(count):
        if seen_users[index] == user_index:
            return count
    if count < len(seen_users):
        seen_users[count] = user_index
    return min(count + 1, len(seen_users))


@jit_helper
def _count_user_visits(
    visits: NDArray[Any], query: QueryContext, slots: dict[int, int], statistics: NDArray[Any]
) -> None:
    period = get_period_index(query.minute)
    for index in range(len(visits)):
        visit = visits[index]
        if visit.place in slots:
            record: ExplanationStatisticsRecord = statistics[slots[visit.place]]
            record.visit_count += 1
            record.period_visit_count += (
                query.mode != TimeMode.NEITHER and get_period_index(visit.minute) == period
            )
            record.transition_count += index > 0 and visits[index - 1].place == visits[-1].place


@jit_helper
def _count_other_users(
    index_arrays: IndexArrays, query: QueryContext, slots: dict[int, int], statistics: NDArray[Any]
) -> None:
    seen_users = np.empty((len(statistics), MIN_ANONYMITY_SET_SIZE), np.int64)
    for place_visit in get_last_entries(
        get_ragged_row(index_arrays.place_visit_spans, index_arrays.place_visits, query.last_place),
        MAX_SCANNED_PLACE_VISITS,
    ):
        if place_visit.user != query.user and place_visit.destination in slots:
            slot = slots[place_visit.destination]
            statistics[slot].transition_user_count = _add_distinct_user(
                seen_users[slot], statistics[slot].transition_user_count, place_visit.user
            )
    friends = get_ragged_row(index_arrays.friend_spans, index_arrays.friends, query.user)
    if len(friends) >= 2 * MIN_ANONYMITY_SET_SIZE:
        friend_set = set(friends)
        for place_index, slot in slots.items():
            for place_visit in get_last_entries(
                get_ragged_row(index_arrays.place_visit_spans, index_arrays.place_visits, place_index),
                MAX_SCANNED_PLACE_VISITS,
            ):
                if place_visit.user in friend_set:
                    statistics[slot].friend_count = _add_distinct_user(
                        seen_users[slot], statistics[slot].friend_count, place_visit.user
                    )


@jit_kernel
def _compute_explanation_statistics(
    index_arrays: IndexArrays, query: QueryContext, place_indices: NDArray[np.int32]
) -> tuple[NDArray[Any], int, int]:
    """Return each place's statistics, the query's period index and the user's visit count."""
    statistics, slots = np.zeros(len(place_indices), EXPLANATION_STATISTICS_DTYPE), {place_indices[0]: 0}
    for slot, place_index in enumerate(place_indices):
        slots[place_index] = slot
        statistics[slot].visitor_count = index_arrays.place_visit_counts[place_index].visitors
        statistics[slot].distance_m = compute_distance_m(query, index_arrays.places[place_index])
    visits = get_ragged_row(index_arrays.visit_spans, index_arrays.visits, query.user)
    _count_user_visits(visits, query, slots, statistics)
    _count_other_users(index_arrays, query, slots, statistics)
    return statistics, get_period_index(query.minute), len(visits)


def _explain_visited_place(
    visit_count: int, period_visit_count: int, transition_count: int, period: str, last_place_name: str | None
) -> str:
    """Explain a revisit. `last_place_name` is None if the place is the user's last place."""
    if (
        last_place_name
        and transition_count >= MIN_FREQUENT_VISITS
        and 2 * transition_count > period_visit_count
    ):
        return f"you often come here after {last_place_name}"
    if period_visit_count >= MIN_FREQUENT_VISITS:
        return f"you often come here on {period}"
    if visit_count > 2:
        return f"you have been here {visit_count:,} times"
    return "you have been here twice" if visit_count == 2 else "you have been here once"


def _explain_unvisited_place(
    transition_user_count: int,
    friend_count: int,
    visitor_count: int,
    distance_m: float,
    last_place_name: str,
    origin_name: str,
) -> str:
    if friend_count >= MIN_ANONYMITY_SET_SIZE:
        return "several of your friends have been here"
    if transition_user_count >= MIN_ANONYMITY_SET_SIZE:
        return f"several people have come here after {last_place_name}"
    is_popular = visitor_count >= MIN_POPULAR_VISITORS
    if distance_m < MAX_NEARBY_DISTANCE_M or (distance_m < UNKNOWN_DISTANCE_M and not is_popular):
        distance = f"{round(distance_m, -1):.0f} m" if distance_m < 995 else f"{distance_m / 1000:,.1f} km"
        return f"{'popular, and ' if is_popular else ''}{distance} from {origin_name}"
    return "popular with other people" if is_popular else "a place that you have not tried"


def build_explanations(
    index_arrays: IndexArrays,
    place_names: list[str | None],
    query: QueryContext,
    place_indices: NDArray[np.int32],
    is_cold_start: bool,
    note: str | None,
) -> list[str]:
    if not len(place_indices):
        return []
    statistics, period, visit_count = _compute_explanation_statistics(index_arrays, query, place_indices)
    last_place_name = (
        place_names[query.last_place] if query.last_place != NO_INDEX else None
    ) or "your last place"
    origin_name = "where you are" if query.near else last_place_name
    explanations = []
    for place_index, (place_visit_count, period_visit_count, transition_count, *other_counts) in zip(
        place_indices.tolist(), statistics.tolist(), strict=True
    ):
        if place_visit_count:
            reason = _explain_visited_place(
                place_visit_count,
                period_visit_count,
                transition_count,
                PERIOD_LABELS[period],
                None if place_index == query.last_place else last_place_name,
            )
        else:
            reason = _explain_unvisited_place(
                other_counts[0],
                other_counts[1],
                other_counts[2],
                other_counts[3],
                last_place_name,
                origin_name,
            )
        explanations.append(reason)
    return format_explanations(explanations, visit_count, is_cold_start, note)


def format_explanations(
    reasons: list[str], visit_count: int, is_cold_start: bool, note: str | None
) -> list[str]:
    """Prefix each reason with a cold-start or short-history notice, and append the model's `note`."""
    prefix = ""
    if not visit_count:
        prefix = "new user with no visits yet: "
    elif is_cold_start or visit_count < SHORT_HISTORY_THRESHOLD:
        prefix = (
            f"{'new user, ' * is_cold_start}going by {visit_count:,} visit{'s' * (visit_count > 1)} so far: "
        )
    suffix = f" ({note})" if note else ""
    explanations = [prefix + reason + suffix for reason in reasons]
    return [sentence[0].upper() + sentence[1:] for sentence in explanations]
