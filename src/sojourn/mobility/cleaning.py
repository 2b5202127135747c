"""Removal of inaccurate fixes, duplicate timestamps and position spikes."""

import math

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import jit_helper, jit_kernel
from sojourn.core.local_time import MINUTE_US, SECOND_US
from sojourn.mobility.trajectory import Trajectory, compute_longitude_scale, compute_squared_distance_m2

# These are released keys of `Report.left_out`.
DROP_REASONS = ("too inaccurate", "at the same time as another fix", "a spike: far out and straight back")
DROP_INACCURATE, DROP_DUPLICATE_TIME, DROP_SPIKE = range(len(DROP_REASONS))

# A spike is a single fix far from both of its neighbours, reached too quickly for a real round trip.
MIN_SPIKE_DISTANCE_M = 150.0
MIN_SPIKE_SPEED_M_S = 2.5
MAX_SPIKE_DURATION = 65 * MINUTE_US
CERTAIN_SPIKE_DISTANCE_M = 1500.0  # A real round trip of this length would have more than one fix.


@jit_helper
def _is_more_accurate(trajectory: Trajectory, index: int, other_index: int) -> bool:
    """Compare two fixes with equal timestamps. Position breaks ties, so input order has no effect."""
    accuracy_m = trajectory.accuracy_m[index] if trajectory.accuracy_m[index] >= 0 else math.inf
    other_accuracy_m = (
        trajectory.accuracy_m[other_index] if trajectory.accuracy_m[other_index] >= 0 else math.inf
    )
    return bool(
        (accuracy_m, trajectory.lat[index], trajectory.lon[index])
        < (other_accuracy_m, trajectory.lat[other_index], trajectory.lon[other_index])
    )


@jit_helper
def _is_spike(
    trajectory: Trajectory, index: int, next_index: int, cleaned: Trajectory, previous_index: int
) -> bool:
    """Test the fix at `index` against `cleaned[previous_index]` and `trajectory[next_index]`."""
    lat, lon = trajectory.lat, trajectory.lon
    if (
        compute_squared_distance_m2(
            lat[index] - cleaned.lat[previous_index], lon[index] - cleaned.lon[previous_index], 1.0
        )
        < MIN_SPIKE_DISTANCE_M**2
    ):
        return False
    longitude_scale, duration = (
        compute_longitude_scale(cleaned.lat[previous_index]),
        trajectory.time[next_index] - cleaned.time[previous_index],
    )
    spike_distance_m = math.sqrt(
        compute_squared_distance_m2(
            lat[index] - cleaned.lat[previous_index],
            lon[index] - cleaned.lon[previous_index],
            longitude_scale,
        )
    )
    displacement_m = math.sqrt(
        compute_squared_distance_m2(
            lat[next_index] - cleaned.lat[previous_index],
            lon[next_index] - cleaned.lon[previous_index],
            longitude_scale,
        )
    )
    return bool(
        spike_distance_m > max(MIN_SPIKE_DISTANCE_M, 4 * displacement_m)
        and duration <= MAX_SPIKE_DURATION
        and spike_distance_m > min(MIN_SPIKE_SPEED_M_S * duration / SECOND_US / 2, CERTAIN_SPIKE_DISTANCE_M)
    )


@jit_kernel
def clean_trajectory(
    trajectory: Trajectory, max_accuracy_m: float, output: Trajectory, drop_counts: NDArray[np.int64]
) -> int:
    """Copy the usable fixes of `trajectory` to `output`.

    Args:
        trajectory: Fixes in time order.
        max_accuracy_m: Fixes with a larger accuracy radius are dropped.
        output: At least as long as `trajectory`, with which it may share memory.
        drop_counts: Incremented for each dropped fix, in the order of `DROP_REASONS`.

    Returns:
        The number of fixes written to `output`.
    """
    kept_indices, kept_count = np.empty(len(trajectory.time), np.uint32), 0
    for index in range(len(trajectory.time)):
        if trajectory.accuracy_m[index] > max_accuracy_m:
            drop_counts[DROP_INACCURATE] += 1
        elif kept_count and trajectory.time[index] == trajectory.time[kept_indices[kept_count - 1]]:
            drop_counts[DROP_DUPLICATE_TIME] += 1
            if _is_more_accurate(trajectory, index, kept_indices[kept_count - 1]):
                kept_indices[kept_count - 1] = index
        else:
            kept_indices[kept_count] = index
            kept_count += 1
    output_count = 0
    for kept_position in range(kept_count):
        index = kept_indices[kept_position]
        if 0 < kept_position < kept_count - 1 and _is_spike(
            trajectory, index, kept_indices[kept_position + 1], output, output_count - 1
        ):
            drop_counts[DROP_SPIKE] += 1
            continue
        output.time[output_count], output.accuracy_m[output_count] = (
            trajectory.time[index],
            trajectory.accuracy_m[index],
        )
        output.lat[output_count], output.lon[output_count] = trajectory.lat[index], trajectory.lon[index]
        output_count += 1
    return output_count


@jit_kernel
def inspect_trajectory(trajectory: Trajectory, min_time: int, max_time: int) -> tuple[bool, bool]:
    """Return whether `validate_table` would accept every fix unchanged, and whether they are sorted."""
    is_valid = is_sorted = True
    for index in range(len(trajectory.time)):
        time, lat, lon = trajectory.time[index], trajectory.lat[index], trajectory.lon[index]
        is_valid &= (abs(lat) <= 90) & (abs(lon) <= 180) & ((lat != 0) | (lon != 0))
        is_valid &= (time >= min_time) & (time <= max_time)
    for index in range(1, len(trajectory.time)):
        is_sorted &= trajectory.time[index - 1] <= trajectory.time[index]
    return is_valid, is_sorted
