"""Simulated GPS traces, with position noise, indoor signal loss and outliers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.datasets.city_model import to_coordinates

FIX_INTERVAL_S = 20
SIGNAL_LOSS_DELAY_S = 420
MIN_STAY_DURATION_S = 480
WALKING_SPEED_M_S, VEHICLE_SPEED_M_S, MAX_WALKING_DISTANCE_M = 1.35, 8.0, 700
OUTLIER_FIX_PROBABILITY = 0.004


class Arrival(NamedTuple):
    time_s: float
    place: str
    position: NDArray[np.float64]


def simulate_gps_trace(
    user: str, arrivals: Sequence[Arrival], rng: np.random.Generator
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the fixes and the ground-truth stops with their places. Times are in seconds."""
    stops, waypoints = [], []
    start_s = arrivals[0].time_s
    for arrival, next_arrival in zip(arrivals, [*arrivals[1:], None], strict=True):
        if next_arrival and next_arrival.place == arrival.place:
            continue
        distance_m = float(np.linalg.norm(next_arrival.position - arrival.position)) if next_arrival else 0.0
        travel_s = (
            distance_m / WALKING_SPEED_M_S
            if distance_m <= MAX_WALKING_DISTANCE_M
            else 120 + distance_m / VEHICLE_SPEED_M_S
        )
        end_s = max(
            next_arrival.time_s - travel_s if next_arrival else start_s + 3600, start_s + MIN_STAY_DURATION_S
        )
        stops.append((user, int(start_s), int(end_s), arrival.place))
        waypoints += [(start_s, *arrival.position), (end_s, *arrival.position)]
        start_s = end_s + travel_s

    path = np.array(waypoints)
    times_s = np.arange(int(path[0, 0]), int(path[-1, 0]), FIX_INTERVAL_S)
    waypoint_indices = np.searchsorted(path[:, 0], times_s, "right").clip(1) - 1
    is_staying, elapsed_s = waypoint_indices % 2 == 0, times_s - path[waypoint_indices, 0]
    has_signal = ~is_staying | (elapsed_s < SIGNAL_LOSS_DELAY_S) | (rng.random(len(times_s)) < 0.004)
    times_s = times_s[has_signal]
    accuracy_m = rng.lognormal(np.log(np.where(is_staying[has_signal], 16, 8)), 0.4)
    error_m = np.where(rng.random(len(times_s)) < OUTLIER_FIX_PROBABILITY, 900, accuracy_m / 1.5)
    positions = np.column_stack(
        [np.interp(times_s, path[:, 0], path[:, axis]) + rng.normal(0, error_m) for axis in (1, 2)]
    )
    fixes = pl.DataFrame(
        {"user": user, "time": times_s, **to_coordinates(positions), "accuracy_m": accuracy_m.round(1)}
    )
    return fixes, pl.DataFrame(stops, ["user", "start", "end", "place"], orient="row")
