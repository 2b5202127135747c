"""Statistics of each candidate's window, for explanations, activity groups and the segmented model."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import jit_kernel
from sojourn.recommenders.pins.daily_interactions import PinCandidates, UserActivity, slice_days

ACTIVITY_GROUP_LABELS = ("rarely active", "sometimes active", "often active")
WINDOW_STATISTICS_DTYPE = np.dtype(
    [(name, "i4") for name in ("day_count", "visit_count", "view_count", "days_since_last", "span_days")]
)


class WindowStatisticsRecord(Protocol):
    day_count: int
    visit_count: int
    view_count: int
    days_since_last: int
    span_days: int


@jit_kernel
def compute_window_statistics(candidates: PinCandidates, days: NDArray[Any], window: int) -> NDArray[Any]:
    pairs, cutoff_days = candidates
    statistics = np.zeros(len(pairs), WINDOW_STATISTICS_DTYPE)
    for index, pair in enumerate(pairs):
        pair_days = slice_days(days[pair.start : pair.stop], cutoff_days[index] - window, cutoff_days[index])
        row: WindowStatisticsRecord = statistics[index]
        for entry in pair_days:
            row.visit_count += entry.visit_count
            row.view_count += entry.view_count
        row.day_count, row.days_since_last = len(pair_days), cutoff_days[index] - pair_days[-1].day
        row.span_days = pair_days[-1].day - pair_days[0].day
    return statistics


@jit_kernel
def count_active_days(candidates: PinCandidates, activity: UserActivity, window: int) -> NDArray[np.int32]:
    """Count the days in each candidate's window on which its user had any event."""
    pairs, cutoff_days = candidates
    counts = np.empty(len(pairs), np.int32)
    for index, pair in enumerate(pairs):
        active_days = activity.active_days[
            activity.user_offsets[pair.user] : activity.user_offsets[pair.user + 1]
        ]
        counts[index] = len(slice_days(active_days, cutoff_days[index] - window, cutoff_days[index]))
    return counts


def compute_group_boundaries(
    candidates: PinCandidates, active_day_counts: NDArray[np.int32]
) -> NDArray[np.float64]:
    """Compute the users' terciles of active days. `np.searchsorted` on them gives the activity group."""
    first_rows = np.unique(
        candidates.cutoff_days.astype(np.int64) << 32 | candidates.pairs["user"], return_index=True
    )[1]
    boundaries: NDArray[np.float64] = np.quantile(active_day_counts[first_rows], [1 / 3, 2 / 3])
    return boundaries
