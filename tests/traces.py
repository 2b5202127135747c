"""A builder of synthetic GPS trajectories from stays, moves and signal gaps."""

import math
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

START = datetime(2024, 7, 1, 7, tzinfo=UTC)  # 09:00 on a Monday in Paris.
PARIS = (48.85, 2.35)


def from_minutes(minutes):
    return timedelta(minutes=minutes)


def compute_position(east_m, north_m=0.0, origin=PARIS):
    lon = origin[1] + east_m / 111_195 / math.cos(math.radians(origin[0]))
    return {"lat": origin[0] + north_m / 111_195, "lon": (lon + 180) % 360 - 180}


class Trace:
    """Positions are in metres east of `origin`. `interval_s` is the time between fixes."""

    def __init__(self, user="ana", start=START, origin=PARIS, interval_s=30, noise_m=5.0):
        self.user, self.time, self.origin = user, start, origin
        self.interval_s, self.noise_m = interval_s, noise_m
        self.east_m, self.rows, self.rng = 0.0, [], np.random.default_rng(0)

    def add_fix(self):
        east_error_m, north_error_m = self.rng.normal(0, self.noise_m, 2)
        position = compute_position(self.east_m + east_error_m, north_error_m, self.origin)
        self.rows.append({"user": self.user, "time": self.time, **position})
        return self

    def add_move(self, destination_m, minutes):
        step_count, start_m = max(round(minutes * 60 / self.interval_s), 1), self.east_m
        for step in range(1, step_count + 1):
            self.time += timedelta(minutes=minutes / step_count)
            self.east_m = start_m + (destination_m - start_m) * step / step_count
            self.add_fix()
        return self

    def add_stay(self, minutes):
        return self.add_move(self.east_m, minutes)

    def add_gap(self, minutes, resume_at_m=None):
        self.time += timedelta(minutes=minutes)
        self.east_m = self.east_m if resume_at_m is None else resume_at_m
        return self.add_fix()

    @property
    def fixes(self):
        return pl.DataFrame(self.rows)
