"""The default period and time zone of events. One user's row count cannot dominate either."""

import numpy as np
import polars as pl

from sojourn.core.local_time import DAY_US, HOUR_US, find_timezone_name
from sojourn.timeseries.activity.frequency import IntArray
from sojourn.timeseries.activity.user_thresholds import encode_users

MIN_SPLIT_GAP = 30 * DAY_US
SPLIT_GAP_FACTOR = 20  # Times the median interval between changes of user, for sparse data.
MIN_SEGMENT_SHARE = 0.01  # Of the largest segment's support.
SEGMENT_SUPPORT_BOUNDS = (4, 100)  # The required support is clipped to this range.
MIN_TOLERANCE = HOUR_US
TOLERANCE_EVENT_COUNT = 1000
MAX_ZONE_VOTES = 10_000


def compute_default_period(rows: pl.DataFrame) -> tuple[int, int]:
    """Find the period that the events of several users cover.

    The events are split into segments wherever at most one user is active for longer than the split gap.
    A segment's support is its event count without its most active user. The period runs from the first
    to the last segment with enough support. If there is none, it covers all rows.

    Args:
        rows: At least one row of `user` and `time`, sorted by `time`.

    Returns:
        The times of the first and last event of the period, in microseconds since 1970.
    """
    times, users = rows["time"].to_physical().to_numpy(), encode_users(rows).to_numpy()
    segments = _find_segments(times, users)
    supports = [
        end - start - np.unique(users[start:end], return_counts=True)[1].max() for start, end in segments
    ]
    min_support = np.clip(MIN_SEGMENT_SHARE * max(supports, default=0), *SEGMENT_SUPPORT_BOUNDS)
    segments = [
        segment for segment, support in zip(segments, supports, strict=True) if support >= min_support
    ]
    start, end = (segments[0][0], segments[-1][1]) if segments else (0, len(times))
    return int(times[start]), int(times[end - 1])


def _find_segments(times: IntArray, users: IntArray) -> list[tuple[int, int]]:
    """Return each segment's start index and exclusive end index."""
    run_starts = np.flatnonzero(np.diff(users)) + 1  # A run is the consecutive events of one user.
    if len(run_starts) < 2:
        return []
    split_gap = max(MIN_SPLIT_GAP, SPLIT_GAP_FACTOR * np.median(np.diff(times[run_starts])))
    # Without an inner run, there would be a gap from the event before it to the event after it.
    is_connected = times[run_starts[1:]] - times[run_starts[:-1] - 1] <= split_gap
    bounds = run_starts[np.flatnonzero(np.diff(is_connected, prepend=False, append=False))]
    segments = []
    for start, end in bounds.reshape(-1, 2):
        inner_times = times[start:end]
        first_time = inner_times[0] - _compute_tolerance(inner_times[:TOLERANCE_EVENT_COUNT], split_gap)
        last_time = inner_times[-1] + _compute_tolerance(inner_times[-TOLERANCE_EVENT_COUNT:], split_gap)
        segments.append((int(times.searchsorted(first_time)), int(times.searchsorted(last_time, "right"))))
    return segments


def _compute_tolerance(times: IntArray, split_gap: float) -> int:
    """Return how far one user's events may extend a segment: twice the second longest gap in `times`."""
    gaps = np.sort(np.diff(times, prepend=[times[0]] * 2))
    return int(np.clip(2 * gaps[-2], MIN_TOLERANCE, split_gap / 2))


def compute_default_zone(rows: pl.DataFrame, fallback_zone: str) -> str:
    """Return the zone of most users, or `fallback_zone` if no two of several users share one.

    Each user has one vote, at the position of their event with the median longitude.
    """
    users = encode_users(rows)
    positions = rows.select("lat", "lon", user=users).drop_nulls().sort("lon", "lat")
    votes = positions.group_by("user", maintain_order=True).agg(pl.col("lat", "lon").get(pl.len() // 2))
    votes = votes.gather_every(len(votes) // MAX_ZONE_VOTES + 1)
    zones = pl.Series(map(find_timezone_name, votes["lat"], votes["lon"], strict=True), dtype=pl.String)
    zone: str | None = zones.mode().sort().first()  # type: ignore[assignment]
    return zone if zone and (zones == zone).sum() >= min(2, users.n_unique()) else fallback_zone
