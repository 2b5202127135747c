"""The features of a user-place pair for the `boosted` model, from the days before a cutoff day."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import jit_helper, jit_kernel, write_row
from sojourn.recommenders.pins.daily_interactions import (
    MAX_LOOKBACK_DAYS,
    PinCandidates,
    UserActivity,
    count_days_before,
    slice_days,
)
from sojourn.recommenders.pins.decay import compute_decay_weights
from sojourn.recommenders.pins.revisit_statistics import REVISIT_FEATURE_NAMES

MISSING_VALUE = -1.0
_DECAY_WEIGHTS = np.column_stack(
    [compute_decay_weights(days, MAX_LOOKBACK_DAYS) for days in (7, 20, 60, 180)]
)


class EngagementFeatures(NamedTuple):
    decayed_7: float
    decayed_20: float
    decayed_60: float
    decayed_180: float
    window_day_count: float
    earlier_day_count: float
    total_day_count: float
    event_count: float
    week_count: float
    decayed_weeks: float
    window_span_days: float
    total_span_days: float
    days_since_last: float
    days_since_second_last: float
    events_per_day: float
    view_share: float


class PeriodicityFeatures(NamedTuple):
    """The regularity of revisits, which detects monthly periodicity despite low event counts."""

    mean_gap_days: float
    gap_dispersion: float
    recency_gap_ratio: float
    revisit_rate: float
    decayed_revisits: float


class UserActivityFeatures(NamedTuple):
    inactive_days: float
    recent_active_days: float
    window_activity_rate: float
    earlier_activity_rate: float
    activity_trend: float
    places_per_day: float
    exploration_rate: float
    retained_place_share: float
    tenure_days: float
    active_weeks: float
    active_span_days: float


class RelativeActivityFeatures(NamedTuple):
    """The pair's activity relative to the user's total activity."""

    share_of_active_days: float
    share_since_first: float
    active_days_since_last: float
    active_gap_ratio: float


FEATURE_NAMES = (
    *EngagementFeatures._fields,
    *PeriodicityFeatures._fields,
    *UserActivityFeatures._fields,
    *RelativeActivityFeatures._fields,
    *REVISIT_FEATURE_NAMES,
)
_USER_FEATURE_COUNT = len(UserActivityFeatures._fields)


@jit_helper
def _compute_engagement_features(days: NDArray[Any], cutoff_day: int, window: int) -> EngagementFeatures:
    decayed_7 = decayed_20 = decayed_60 = decayed_180 = 0.0
    week_count = decayed_weeks = event_count = view_count = 0.0
    window_start, last_week = count_days_before(days, cutoff_day - window), -1
    for index in range(len(days)):
        age = cutoff_day - days[index].day - 1
        decayed_7, decayed_20 = decayed_7 + _DECAY_WEIGHTS[age, 0], decayed_20 + _DECAY_WEIGHTS[age, 1]
        decayed_60, decayed_180 = decayed_60 + _DECAY_WEIGHTS[age, 2], decayed_180 + _DECAY_WEIGHTS[age, 3]
        # Weeks start at the pair's first day, so that counts do not jump on a day without an event.
        is_new_week = (days[index].day - days[0].day) // 7 != last_week
        last_week = (days[index].day - days[0].day) // 7
        decayed_weeks += is_new_week * _DECAY_WEIGHTS[age, 2]
        week_count += index == window_start or (index > window_start and is_new_week)
        event_count += days[index].visit_count + days[index].view_count
        view_count += days[index].view_count
    last_day = days[-1].day
    days_since_second_last = np.float64(cutoff_day - days[-2].day if len(days) > 1 else MAX_LOOKBACK_DAYS)
    return EngagementFeatures(
        decayed_7=decayed_7,
        decayed_20=decayed_20,
        decayed_60=decayed_60,
        decayed_180=decayed_180,
        window_day_count=float(len(days) - window_start),
        earlier_day_count=float(window_start),
        total_day_count=float(len(days)),
        event_count=event_count,
        week_count=week_count,
        decayed_weeks=decayed_weeks,
        window_span_days=np.float64(last_day - days[window_start].day),
        total_span_days=np.float64(last_day - days[0].day),
        days_since_last=np.float64(cutoff_day - last_day),
        days_since_second_last=days_since_second_last,
        events_per_day=event_count / len(days),
        view_share=view_count / event_count,
    )


@jit_helper
def _compute_periodicity_features(
    days: NDArray[Any], cutoff_day: int, lag: int, control: int
) -> PeriodicityFeatures:
    if len(days) == 1:
        return PeriodicityFeatures(MISSING_VALUE, MISSING_VALUE, MISSING_VALUE, MISSING_VALUE, 0.0)
    recent_days = days[-9:]
    mean_gap, deviation = (recent_days[-1].day - recent_days[0].day) / (len(recent_days) - 1), 0.0
    for index in range(1, len(recent_days)):
        deviation += abs(recent_days[index].day - recent_days[index - 1].day - mean_gap)
    trials = revisits = 0.0
    next_index = 0
    for entry in days:
        while next_index < len(days) and days[next_index].day <= entry.day + lag:
            next_index += 1
        has_revisit = next_index < len(days) and days[next_index].day <= entry.day + lag + control
        weight = _DECAY_WEIGHTS[cutoff_day - entry.day - 1, 3]
        trials += weight * (has_revisit or entry.day + lag + control < cutoff_day)
        revisits += weight * has_revisit
    return PeriodicityFeatures(
        mean_gap_days=mean_gap,
        gap_dispersion=deviation / (mean_gap * (len(recent_days) - 2))
        if len(recent_days) > 2
        else MISSING_VALUE,
        recency_gap_ratio=(cutoff_day - days[-1].day) / mean_gap,
        revisit_rate=(revisits + 0.3) / (trials + 1),
        decayed_revisits=revisits,
    )


@jit_helper
def _compute_user_activity_features(
    active_days: NDArray[Any], cutoff_day: int, window: int
) -> UserActivityFeatures:
    latest_totals, window_start = active_days[-1], count_days_before(active_days, cutoff_day - window)
    place_days = latest_totals.place_day_count - (
        active_days[window_start - 1].place_day_count if window_start else 0
    )
    new_place_count = latest_totals.place_count - (
        active_days[window_start - 1].place_count if window_start else 0
    )
    recent_day_count = len(active_days) - count_days_before(active_days, cutoff_day - 14)
    window_day_count = len(active_days) - window_start
    week_count = 1
    for index in range(window_start + 1, len(active_days)):
        week_count += (latest_totals.day - active_days[index].day) // 7 != (
            latest_totals.day - active_days[index - 1].day
        ) // 7
    return UserActivityFeatures(
        inactive_days=np.float64(cutoff_day - latest_totals.day),
        recent_active_days=float(recent_day_count),
        window_activity_rate=window_day_count / min(window, cutoff_day - active_days[0].day + 7),
        earlier_activity_rate=window_start / (cutoff_day - window - active_days[0].day)
        if window_start
        else MISSING_VALUE,
        activity_trend=(recent_day_count + 0.5) / (window_day_count + 2),
        places_per_day=place_days / window_day_count,
        exploration_rate=(new_place_count + 1) / (place_days + 2),
        retained_place_share=(latest_totals.retained_place_count + 1) / (latest_totals.place_count + 5),
        tenure_days=np.float64(min(cutoff_day - active_days[0].day, 3 * window)),
        active_weeks=float(week_count),
        active_span_days=np.float64(latest_totals.day - active_days[window_start].day),
    )


@jit_helper
def _compute_relative_activity_features(
    days: NDArray[Any], active_days: NDArray[Any], window_start_day: int
) -> RelativeActivityFeatures:
    active_days_since_last = len(active_days) - count_days_before(active_days, days[-1].day + 1)
    active_days_since_first = len(active_days) - count_days_before(active_days, days[0].day)
    return RelativeActivityFeatures(
        share_of_active_days=(len(days) - count_days_before(days, window_start_day))
        / (len(active_days) - count_days_before(active_days, window_start_day) + 2),
        share_since_first=(len(days) - 1) / (active_days_since_first + 2),
        active_days_since_last=float(active_days_since_last),
        active_gap_ratio=active_days_since_last
        * (len(days) - 1)
        / (active_days_since_first - active_days_since_last)
        if len(days) > 1
        else MISSING_VALUE,
    )


@jit_kernel
def compute_features(
    candidates: PinCandidates,
    days: NDArray[Any],
    activity: UserActivity,
    periods: tuple[int, int, int],
    features: NDArray[np.float32],
) -> None:
    """Write all but the revisit features into `features`. `periods` is (window, lag, control) in days."""
    (pairs, cutoff_days), (window, lag, control) = candidates, periods
    for index, pair in enumerate(pairs):
        cutoff_day, row = cutoff_days[index], features[index]
        pair_days = slice_days(days[pair.start : pair.stop], cutoff_day - MAX_LOOKBACK_DAYS, cutoff_day)
        active_days = activity.active_days[
            activity.user_offsets[pair.user] : activity.user_offsets[pair.user + 1]
        ]
        active_days = active_days[: count_days_before(active_days, cutoff_day)]
        column = write_row(row, 0, _compute_engagement_features(pair_days, cutoff_day, window))
        column = write_row(row, column, _compute_periodicity_features(pair_days, cutoff_day, lag, control))
        if index and pair.user == pairs[index - 1].user and cutoff_day == cutoff_days[index - 1]:
            for _ in range(_USER_FEATURE_COUNT):
                row[column], column = features[index - 1, column], column + 1
        else:
            column = write_row(row, column, _compute_user_activity_features(active_days, cutoff_day, window))
        write_row(
            row, column, _compute_relative_activity_features(pair_days, active_days, cutoff_day - window)
        )
