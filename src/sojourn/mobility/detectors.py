"""The registry of stay detectors, and their parameters."""

from dataclasses import dataclass, fields
from datetime import timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core.durations import parse_duration
from sojourn.core.errors import InputError
from sojourn.core.keywords import format_suggestion
from sojourn.mobility import csp
from sojourn.mobility.cleaning import DROP_REASONS, clean_trajectory
from sojourn.mobility.robust import RobustSettings, detect_robust_stays
from sojourn.mobility.sliding import SlidingSettings, detect_sliding_stays
from sojourn.mobility.trajectory import STAY_DTYPE, StayArray, Trajectory, build_read_only_trajectory

_MAX_DURATION = timedelta(days=365_000)


class DetectorOutput(NamedTuple):
    stays: StayArray
    trajectory: Trajectory  # The fixes that were used. Valid until the buffers are reused.


class DetectorBuffers:
    """Per-thread buffers that are reused across users, because allocation costs as much as detection."""

    def __init__(self) -> None:
        self.drop_counts: NDArray[np.int64] = np.zeros(len(DROP_REASONS), np.int64)
        self._trajectory_buffer = Trajectory(np.empty(0, np.int64), *np.empty((3, 0)))
        self._stay_buffer = np.zeros(1, STAY_DTYPE)

    def get_trajectory_buffer(self, trajectory: Trajectory) -> Trajectory:
        if len(trajectory.time) > len(self._trajectory_buffer.time):
            self._trajectory_buffer = Trajectory._make(map(np.empty_like, trajectory))
        return self._trajectory_buffer

    def get_stay_buffer(self, trajectory: Trajectory) -> StayArray:
        if len(trajectory.time) >= len(self._stay_buffer):
            self._stay_buffer = np.zeros(len(trajectory.time) + 1, STAY_DTYPE)
        return self._stay_buffer


def _to_microseconds(duration: timedelta) -> int:
    return min(duration, _MAX_DURATION) // timedelta(microseconds=1)


@dataclass(frozen=True)
class StayDetector:
    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is timedelta:
                object.__setattr__(self, field.name, parse_duration(value, field.name, allow_zero=True))
            if field.type in (float, int) and not (
                isinstance(value, Real) and float(value) > -(field.type is int)
            ):
                raise InputError(f"`{field.name}` must be a positive number, not {value!r}.", field.name)
            if field.type is bool and value not in (True, False):
                raise InputError(f"`{field.name}` must be true or false, not {value!r}.", field.name)

    def find_stays(self, trajectory: Trajectory, buffers: DetectorBuffers) -> DetectorOutput:
        raise NotImplementedError


@dataclass(frozen=True)
class RobustDetector(StayDetector):
    radius_m: float = 40.0
    min_duration: timedelta = timedelta(minutes=5)
    max_silence: timedelta = timedelta(hours=20)  # Under 24 h, so that fixes a day apart form no stay.
    max_accuracy_m: float = 250.0

    def clean_fixes(self, trajectory: Trajectory, buffers: DetectorBuffers) -> Trajectory:
        """Drop unusable fixes. A writable `trajectory` is modified in place."""
        output = trajectory if trajectory.time.flags.writeable else buffers.get_trajectory_buffer(trajectory)
        fix_count = clean_trajectory(
            build_read_only_trajectory(trajectory), float(self.max_accuracy_m), output, buffers.drop_counts
        )
        return build_read_only_trajectory(column[:fix_count] for column in output)

    def find_stays(self, trajectory: Trajectory, buffers: DetectorBuffers) -> DetectorOutput:
        trajectory, stays = self.clean_fixes(trajectory, buffers), buffers.get_stay_buffer(trajectory)
        durations = map(_to_microseconds, (self.min_duration, self.max_silence))
        stay_count = detect_robust_stays(trajectory, RobustSettings(float(self.radius_m), *durations), stays)
        return DetectorOutput(stays[:stay_count].copy(), trajectory)


@dataclass(frozen=True)
class SlidingDetector(StayDetector):
    radius_m: float = 100.0
    min_duration: timedelta = timedelta(minutes=5)
    max_gap: timedelta = timedelta(minutes=15)
    keep_last: bool = False

    def find_stays(self, trajectory: Trajectory, buffers: DetectorBuffers) -> DetectorOutput:
        stays = buffers.get_stay_buffer(trajectory)
        min_duration, max_gap = _to_microseconds(self.min_duration), _to_microseconds(self.max_gap)
        settings = SlidingSettings(float(self.radius_m), min_duration, max_gap, bool(self.keep_last))
        return DetectorOutput(stays[: detect_sliding_stays(trajectory, settings, stays)].copy(), trajectory)


@dataclass(frozen=True)
class CspDetector(StayDetector):
    """CSP with optional LSP refinement. The comments give each parameter's symbol in the paper."""

    radius_m: float = 15.0  # L
    min_duration: timedelta = timedelta(seconds=20)  # T2
    min_silence: timedelta = timedelta(seconds=1200)  # T1
    silence_radius_m: float = 200.0  # Maximum distance across a signal gap. The paper gives no value.
    merge_radius_m: float = 20.0  # Alpha
    min_points: int = 14  # Delta
    refine: bool = True

    def find_stays(self, trajectory: Trajectory, buffers: DetectorBuffers) -> DetectorOutput:
        stays = np.zeros(2 * len(trajectory.time) + 1, STAY_DTYPE)
        min_duration, min_signal_gap = _to_microseconds(self.min_duration), _to_microseconds(self.min_silence)
        settings = csp.CspSettings(
            float(self.radius_m), min_duration, min_signal_gap, float(self.silence_radius_m)
        )
        stay_count = csp.detect_stay_points(trajectory, settings, stays)
        if self.refine:
            stay_count = csp.refine_stay_points(
                stays[:stay_count],
                float(self.merge_radius_m),
                int(self.min_points),
                min_duration,
                min_signal_gap,
            )
        return DetectorOutput(stays[:stay_count].copy(), trajectory)


@dataclass(frozen=True)
class SpeedDetector(StayDetector):
    max_speed_m_s: float = 1.0
    min_duration: timedelta = timedelta(minutes=5)

    def find_stays(self, trajectory: Trajectory, buffers: DetectorBuffers) -> DetectorOutput:
        stays = buffers.get_stay_buffer(trajectory)
        stay_count = csp.detect_speed_stays(
            trajectory, float(self.max_speed_m_s), _to_microseconds(self.min_duration), stays
        )
        return DetectorOutput(stays[:stay_count].copy(), trajectory)


DETECTORS: dict[str, type[StayDetector]] = {
    "robust": RobustDetector,
    "csp": CspDetector,
    "sliding": SlidingDetector,
    "speed": SpeedDetector,
}


def get_parameter_names() -> list[str]:
    """List the parameters of all methods."""
    return [field.name for method in DETECTORS.values() for field in fields(method)]


def create_detector(name: str, parameters: dict[str, Any]) -> StayDetector:
    if name not in DETECTORS:
        raise InputError(f"Unknown `method` '{name}'. Choose from: {', '.join(DETECTORS)}.", "method")
    parameter_names = [field.name for field in fields(DETECTORS[name])]
    for parameter in parameters.keys() - set(parameter_names):
        suggestion = format_suggestion(parameter, parameter_names)
        raise InputError(f"The method '{name}' has no parameter '{parameter}'. {suggestion}", parameter)
    return DETECTORS[name](**parameters)
