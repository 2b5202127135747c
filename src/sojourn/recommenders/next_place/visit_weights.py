"""Weights of a user's past visits, each measuring one type of similarity to the query."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from sojourn.core.geo import compute_distance_m
from sojourn.core.jit import jit_helper
from sojourn.core.local_time import DAY_US, HOUR_US, MINUTES_PER_DAY, MINUTES_PER_WEEK
from sojourn.index.index_arrays import VisitRecord, is_weekend
from sojourn.index.vocabulary import NO_INDEX
from sojourn.recommenders.next_place.query import QueryContext, TimeMode

SESSION_GAP_HOURS = 8
NEXT_SESSION_OFFSET_MINUTES = 12 * 60  # The typical gap between two sessions.


class VisitWeights[Value](NamedTuple):
    """The weights of one past visit. All but the first five also decay slowly with age."""

    uniform: Value
    daily_decay: Value
    weekly_decay: Value
    monthly_decay: Value
    step_decay: Value
    same_minute: Value
    same_hour: Value
    recent_same_hour: Value
    same_daypart: Value
    same_hour_and_weekday: Value
    same_weekday: Value
    same_gap: Value
    session_start: Value
    recent_session_start: Value
    immediate_transition: Value
    same_departure: Value
    after_last: Value
    after_last_same_gap: Value
    after_last_same_hour: Value
    after_last_same_departure: Value
    after_last_two: Value
    after_second_last: Value
    after_nearby: Value
    after_category: Value
    before_last: Value
    same_session: Value
    joint_similarity: Value
    recent_joint_similarity: Value
    recent_after_last: Value
    after_last_exact_gap: Value
    same_recent_places: Value
    same_recent_places_and_time: Value


VISIT_WEIGHT_COUNT = len(VisitWeights._fields)
WEIGHT_INDEX = VisitWeights(*range(VISIT_WEIGHT_COUNT))  # Each weight's index in an array of sums.


@jit_helper
def compute_decay_weight(age: float) -> float:
    """Return 1 at `age=0` and 0.25 at `age=1`. Like revisit rates, it has a heavier tail than `exp`."""
    return 1 / ((1 + age) * (1 + age))


@jit_helper
def compute_kernel_weight(difference: float) -> float:
    return compute_decay_weight(difference * difference)


@jit_helper
def _compute_time_of_day_offset(minute: int, reference_minute: int) -> float:
    """Compute the time of day of `minute` relative to `reference_minute`, from -720 to 720 minutes."""
    return float((minute - reference_minute + MINUTES_PER_DAY // 2) % MINUTES_PER_DAY - MINUTES_PER_DAY // 2)


@jit_helper
def _compute_time_of_day_distance(visit: VisitRecord, query: QueryContext) -> float:
    """Compute the distance in minutes from the visit's time of day to the expected one.

    Without `at`, the expected time of day is the hours that follow the query.
    """
    offset_minutes = _compute_time_of_day_offset(visit.minute, query.minute)
    if query.mode == TimeMode.AT:
        return abs(offset_minutes)
    return (
        offset_minutes / 3
        if offset_minutes >= 0
        else min(-2 * offset_minutes, (offset_minutes + MINUTES_PER_DAY) / 3)
    )


@jit_helper
def compute_gap_similarity(gap_hours: float, query: QueryContext) -> float:
    ratio = (gap_hours + 0.1) / (query.gap_hours + 0.1)
    if query.mode == TimeMode.AT:
        return compute_decay_weight((ratio + 1 / ratio - 2) * 1.5)
    if query.mode == TimeMode.NOW:
        return min(ratio, 1.0) ** 2 * compute_decay_weight(ratio / 30)
    return compute_decay_weight(gap_hours / 48)


@jit_helper
def compute_visit_weights(
    visits: NDArray[Any],
    index: int,
    places: NDArray[Any],
    query: QueryContext,
    session_weight: float,
    overlap: float,
) -> VisitWeights[float]:
    """Compute the weights of `visits[index]`.

    Args:
        visits: The user's recent visits, in time order.
        index: The index of the visit to weight.
        places: Place records by place index.
        query: The resolved query.
        session_weight: How soon the visit followed a visit to the user's last place, from 0 to 1.
        overlap: How closely the places before the visit match the user's last places, from 0 to 1.
    """
    visit, previous_visit = visits[index], visits[max(index - 1, 0)]
    age_days = (query.last_time - visit.time) / DAY_US
    age_steps = len(visits) - 1 - index
    recency = 1 / (1 + age_days / 40 + age_steps / 80)
    short_recency = 1 / (1 + age_days / 4 + age_steps / 8)

    time_distance = _compute_time_of_day_distance(visit, query)
    day_type_weight = 1.0 if is_weekend(visit.minute) == is_weekend(query.minute) else 0.25
    days_apart = (visit.minute - query.minute + 7 * MINUTES_PER_DAY + MINUTES_PER_DAY // 2) // MINUTES_PER_DAY
    same_weekday = 1.0 * (days_apart % 7 == 0)
    hour_weight = compute_kernel_weight(time_distance / 110) * day_type_weight

    transition_weight = recency * (index > 0)
    gap_hours = (visit.time - previous_visit.time) / HOUR_US
    gap_similarity = compute_gap_similarity(gap_hours, query)
    session_start_minute = (
        query.minute
        if query.mode == TimeMode.AT
        else (query.minute + NEXT_SESSION_OFFSET_MINUTES) % MINUTES_PER_WEEK
    )
    session_start_weight = (gap_hours > SESSION_GAP_HOURS) * (
        1.0 if is_weekend(visit.minute) == is_weekend(session_start_minute) else 0.15
    )
    departure_weight = compute_kernel_weight(
        _compute_time_of_day_offset(previous_visit.minute, query.last_minute) / 130
    )
    departure_weight *= 1.0 if is_weekend(previous_visit.minute) == is_weekend(query.last_minute) else 0.25
    after_last = transition_weight * (previous_visit.place == query.last_place)
    second_previous_place = visits[index - 2].place if index > 1 else NO_INDEX
    matches_last_two = index > 1 and second_previous_place == query.second_last_place
    precedes_last = age_steps > 0 and visits[index + 1].place == query.last_place
    nearby_weight = transition_weight * compute_kernel_weight(
        compute_distance_m(query, places[previous_visit.place]) / 600
    )
    origin_similarity = after_last + 0.2 * nearby_weight + 0.05 * transition_weight
    joint_similarity = (
        origin_similarity
        * (0.03 + gap_similarity)
        * (0.05 + hour_weight)
        * (0.3 + departure_weight)
        * (1 + same_weekday + matches_last_two)
    )
    return VisitWeights(
        uniform=1.0,
        daily_decay=compute_decay_weight(age_days / 3),
        weekly_decay=compute_decay_weight(age_days / 18),
        monthly_decay=recency,
        step_decay=compute_decay_weight(age_steps / 8),
        same_minute=recency * compute_kernel_weight(time_distance / 30) * day_type_weight,
        same_hour=recency * hour_weight,
        recent_same_hour=short_recency * short_recency * hour_weight,
        same_daypart=recency * compute_kernel_weight(time_distance / 300) * day_type_weight,
        same_hour_and_weekday=recency * compute_kernel_weight(time_distance / 150) * same_weekday,
        same_weekday=recency * same_weekday,
        same_gap=transition_weight * gap_similarity,
        session_start=transition_weight * session_start_weight,
        recent_session_start=short_recency * short_recency * session_start_weight,
        immediate_transition=(after_last + 0.1 * nearby_weight) * compute_kernel_weight(gap_hours / 0.1),
        same_departure=transition_weight * departure_weight,
        after_last=after_last,
        after_last_same_gap=after_last * gap_similarity,
        after_last_same_hour=after_last * hour_weight,
        after_last_same_departure=after_last * departure_weight,
        after_last_two=after_last * matches_last_two * (0.2 + gap_similarity),
        after_second_last=transition_weight
        * (previous_visit.place == query.second_last_place)
        * (age_steps > 0),
        after_nearby=nearby_weight * gap_similarity,
        after_category=transition_weight * (previous_visit.category == query.last_category) * gap_similarity,
        before_last=recency * precedes_last,
        same_session=recency * session_weight,
        joint_similarity=recency * joint_similarity,
        recent_joint_similarity=short_recency * joint_similarity,
        recent_after_last=after_last * short_recency * short_recency,
        after_last_exact_gap=after_last * gap_similarity**4 * compute_kernel_weight(time_distance / 200),
        same_recent_places=transition_weight * overlap**3,
        same_recent_places_and_time=transition_weight
        * overlap
        * overlap
        * (0.02 + gap_similarity)
        * (0.05 + hour_weight),
    )
