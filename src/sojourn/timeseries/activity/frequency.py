"""The frequency of a series. Times are step numbers, or microseconds since 1970."""

import re
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.durations import parse_duration
from sojourn.core.errors import InputError
from sojourn.core.local_time import (
    DAY_US,
    HOUR_US,
    MINUTE_US,
    MINUTES_PER_DAY,
    MINUTES_PER_WEEK,
    SECOND_US,
    WEEK_US,
)

IntArray = NDArray[np.int64]
TimeAxis = Literal["number", "elapsed", "wall", "month", "month end"]

MAX_STEPS = 2_000_000
SATURDAY = 5
EPOCH_FIRST_MONDAY = 4 * DAY_US
_MIN_MONTH_DURATION = 28 * DAY_US - HOUR_US


@dataclass(frozen=True)
class Frequency:
    """The step length and time axis of a series.

    `step` is in the units of `axis`: step numbers, months, or microseconds of elapsed or wall-clock time.
    """

    axis: TimeAxis
    step: int
    zone: str | None = None  # None where times are not instants.
    closed: tuple[int, ...] = ()  # The minutes of the week at which the series has no step.

    @property
    def step_duration(self) -> int:
        """The step length, with a month approximated as 30 days."""
        return self.step * 30 * DAY_US if self.axis.startswith("month") else self.step

    def __str__(self) -> str:
        if self.axis.startswith("month"):
            return f"{self.step} month(s)"
        return str(self.step if self.axis == "number" else timedelta(microseconds=self.step))

    def to_time_column(self, times: IntArray) -> pl.Series:
        column = pl.Series("time", times, pl.Int64)
        if self.axis == "number":
            return column
        if self.zone is None:
            return column.cast(pl.Datetime("us"))
        return column.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(self.zone)

    def to_local_times(self, times: IntArray) -> IntArray:
        """Convert instants to wall-clock times in `zone`."""
        if self.zone is None:
            return times
        return self.to_time_column(times).dt.replace_time_zone(None).to_physical().to_numpy()

    def from_local_times(self, local_times: IntArray) -> IntArray:
        """Convert wall-clock times to instants.

        An ambiguous time resolves to its first occurrence, and a non-existent time to one hour later.
        """
        if self.zone is None:
            return local_times
        naive_times = pl.Series(local_times).cast(pl.Datetime("us"))
        instants, shifted_instants = (
            times.dt.replace_time_zone(self.zone, ambiguous="earliest", non_existent="null")
            for times in (naive_times, naive_times + timedelta(hours=1))
        )
        return instants.fill_null(shifted_instants).drop_nulls().to_physical().to_numpy()

    def to_week_minutes(self, times: IntArray) -> IntArray:
        return (self.to_local_times(times) - EPOCH_FIRST_MONDAY) % WEEK_US // MINUTE_US

    def to_axis_positions(self, times: IntArray) -> IntArray:
        """Convert times to the units of `axis`."""
        if self.axis.startswith("month"):
            return self.to_local_times(times).astype("M8[us]").astype("M8[M]").astype(np.int64)
        return self.to_local_times(times) if self.axis == "wall" else times

    def generate_steps(self, first_time: int, step_count: int) -> IntArray:
        """Return `step_count` steps from `first_time` onwards, including closed steps."""
        if step_count > MAX_STEPS:
            raise InputError(
                f"The times span {step_count:,} steps of {self}, and the limit is {MAX_STEPS:,}. "
                "Use a longer step or a shorter period, or check for an outlying date."
            )
        start = np.array([first_time])
        positions: IntArray = self.to_axis_positions(start) + self.step * np.arange(step_count)
        if self.axis.startswith("month"):
            month_starts = (
                (positions + (self.axis == "month end")).astype("M8[M]").astype("M8[us]").astype(np.int64)
            )
            return self.from_local_times(month_starts + (self.to_local_times(start) - month_starts[0]))
        return np.unique(self.from_local_times(positions)) if self.axis == "wall" else positions

    def generate_range(self, first_time: int, last_time: int) -> IntArray:
        start, end = self.to_axis_positions(np.array([first_time, last_time])).tolist()
        steps = self.generate_steps(first_time, (end - start) // self.step + 2)
        return steps[steps <= last_time]

    def is_open(self, times: IntArray) -> NDArray[np.bool_]:
        return (
            ~np.isin(self.to_week_minutes(times), self.closed) if self.closed else np.ones(len(times), bool)
        )

    def generate_next_steps(self, last_time: int, step_count: int) -> IntArray:
        """Return the first `step_count` open steps after `last_time`."""
        candidate_count = step_count
        while True:
            steps = self.generate_steps(last_time, candidate_count + 1)[1:]
            if len(steps := steps[self.is_open(steps)]) >= step_count:
                return steps[:step_count]
            candidate_count *= 2

    def fill_missing_steps(self, times: IntArray) -> IntArray:
        """Insert the missing open steps into the sorted `times`."""
        steps = self.generate_range(int(times[0]), int(times[-1]))
        if len(misaligned_times := np.setdiff1d(times, steps, assume_unique=True)):
            hint = " If the steps are in local time, set `timezone`." * (self.zone == "UTC")
            raise InputError(
                f"A series must have regular steps. The steps are {self} long and start at "
                f"{self.to_time_column(times)[0]}, but {self.to_time_column(misaligned_times)[0]} lies "
                f"between two steps.{hint}"
            )
        return np.union1d(times, steps[self.is_open(steps)])


def parse_frequency(value: timedelta | str, name: str, zone: str) -> Frequency:
    """Parse the step parameter `name`: a duration, or calendar months such as `1mo`.

    Steps longer than an hour follow wall-clock time, so a day may last 23 or 25 hours.
    """
    if match := re.fullmatch(r"\s*(\d{1,6})\s*mo\s*", str(value).lower()):
        if 1 <= (month_count := int(match[1])) <= 120:
            return Frequency("month", month_count, zone)
    elif SECOND_US <= (step := parse_duration(value, name) // timedelta(microseconds=1)) <= 3660 * DAY_US:
        return Frequency("wall" if step > HOUR_US else "elapsed", step, zone)
    raise InputError(f"`{name}` must be from 1s to 3660d, or from 1mo to 120mo, not {value!r}.", field=name)


def infer_frequency(times: IntArray, *, is_temporal: bool, zone: str | None) -> Frequency:
    """Return the simplest frequency whose steps include all `times`, which must be sorted and distinct."""
    if not is_temporal:
        return _estimate_frequency("number", times, None)
    elapsed, wall = _estimate_frequency("elapsed", times, zone), _estimate_frequency("wall", times, zone)
    is_wall_aligned = wall.step > HOUR_US and wall.to_local_times(times[:1])[0] % min(wall.step, DAY_US) == 0
    candidates = [wall, elapsed] if is_wall_aligned else [elapsed, wall]
    if np.diff(times).min() >= _MIN_MONTH_DURATION:
        candidates = [
            _estimate_frequency("month", times, zone),
            _estimate_frequency("month end", times, zone),
            *candidates,
        ]
    for frequency in candidates:
        steps = frequency.generate_range(int(times[0]), int(times[-1]))
        is_observed = np.isin(steps, times)
        if is_observed.sum() == len(times):
            return replace(
                frequency,
                closed=_infer_closed_minutes(
                    frequency.to_week_minutes(steps), is_observed, frequency.step_duration
                ),
            )
    return elapsed  # Its `fill_missing_steps` reports the misaligned time.


def _estimate_frequency(axis: TimeAxis, times: IntArray, zone: str | None) -> Frequency:
    """Estimate the step as the shortest of the frequent intervals between consecutive `times`."""
    intervals = np.diff(Frequency(axis, 1, zone).to_axis_positions(times))
    lengths, counts = np.unique(intervals[intervals > 0], return_counts=True)
    return Frequency(axis, int(lengths[counts >= counts.max() / 5][0]) if len(lengths) else 1, zone)


def _infer_closed_minutes(
    minutes: IntArray, is_observed: NDArray[np.bool_], step_duration: int
) -> tuple[int, ...]:
    """Return the minutes of the week at which the series is closed.

    A time of the week, a time of day or the weekend is closed if at least two steps fall on it and none of
    them is observed.
    """
    if step_duration >= WEEK_US:
        return ()
    week_minutes = np.arange(MINUTES_PER_WEEK)
    days = week_minutes // MINUTES_PER_DAY
    is_closed = np.zeros(MINUTES_PER_WEEK, bool)
    for slots in (week_minutes, week_minutes % MINUTES_PER_DAY, days // SATURDAY):
        step_counts, observed_counts = (
            np.bincount(slots[step_minutes], minlength=MINUTES_PER_WEEK)[slots]
            for step_minutes in (minutes, minutes[is_observed])
        )
        is_closed |= (step_counts >= 2) & (observed_counts == 0)
    return tuple(np.flatnonzero(is_closed).tolist())
