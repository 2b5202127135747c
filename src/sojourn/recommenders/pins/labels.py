"""The definition of a pin's label, and the training examples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.recommenders.learning.training_config import apply_setting_overrides, validate_ranges
from sojourn.recommenders.pins.daily_interactions import (
    MAX_LOOKBACK_DAYS,
    DailyInteractions,
    PinCandidates,
    count_days_between,
)

CUTOFF_INTERVAL_DAYS = 7
MAX_CUTOFFS = 40
MAX_GAP_DAYS = 14
MIN_SEGMENT_FRACTION = 0.02
MAX_TRAINING_EXAMPLES = 400_000  # Bounds the time and memory of training.


@dataclass(frozen=True)
class LabelConfig:
    """The label definition, with durations in days.

    A place with an event in the `window` before the cutoff is positive if the user has another event there
    in the `control` period, which starts `lag` days after the cutoff. The threshold maximises F-`beta`.
    """

    window: int = 60
    lag: int = 14
    control: int = 30
    beta: float = 0.5

    def __post_init__(self) -> None:
        validate_ranges(
            self, window=(1, MAX_LOOKBACK_DAYS), lag=(0, 3650), control=(1, 3650), beta=(0.01, 100)
        )

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Parse `settings`. A duration is a day count, a `timedelta` or a string such as `4w`."""
        return apply_setting_overrides(cls(), settings, day_settings=("window", "lag", "control"))

    @property
    def min_history_days(self) -> int:
        """The minimum number of days that yields a training example."""
        return (self.window + 1) // 2 + self.lag + self.control

    def compute_labels(
        self, interactions: DailyInteractions, pairs: NDArray[Any], cutoff_day: int
    ) -> NDArray[np.bool_]:
        return (
            count_days_between(
                pairs, interactions.days, cutoff_day + self.lag, cutoff_day + self.lag + self.control
            )
            > 0
        )


class TrainingExamples(NamedTuple):
    candidates: PinCandidates
    labels: NDArray[np.bool_]


def find_active_day_range(interactions: DailyInteractions, cutoff_day: int) -> tuple[int, int]:
    """Find the half-open range of days with data before `cutoff_day`.

    Small segments beyond a gap of over `MAX_GAP_DAYS` are ignored as outliers.
    """
    active_days = interactions.user_activity.active_days["day"]
    days, user_counts = np.unique(active_days[active_days < cutoff_day], return_counts=True)
    if not len(days):
        return cutoff_day, cutoff_day
    segment_ids = np.cumsum(np.diff(days, prepend=days[0]) > MAX_GAP_DAYS)
    segment_sizes = np.bincount(segment_ids, user_counts)
    retained_days = days[segment_sizes[segment_ids] >= MIN_SEGMENT_FRACTION * segment_sizes.max()]
    return int(retained_days[0]), int(retained_days[-1]) + 1


def build_training_examples(
    interactions: DailyInteractions, label_config: LabelConfig, cutoff_day: int, rng: np.random.Generator
) -> TrainingExamples:
    """Sample examples at weekly cutoffs whose control periods end by `cutoff_day` and within the data."""
    first_day, end_day = find_active_day_range(interactions, cutoff_day)
    end_days = range(end_day, first_day + label_config.min_history_days - 1, -CUTOFF_INTERVAL_DAYS)[
        :MAX_CUTOFFS
    ]
    parts = [(interactions.pairs[:0], np.zeros(0, np.int32), np.zeros(0, bool))]
    for example_cutoff in (end_day - label_config.lag - label_config.control for end_day in end_days):
        candidates = interactions.select_candidates(example_cutoff, label_config.window)
        candidates = candidates.select_rows(
            np.sort(rng.permutation(len(candidates.cutoff_days))[: MAX_TRAINING_EXAMPLES // len(end_days)])
        )
        parts.append(
            (*candidates, label_config.compute_labels(interactions, candidates.pairs, example_cutoff))
        )
    pairs, cutoff_days, labels = map(np.concatenate, zip(*parts, strict=True))
    return TrainingExamples(PinCandidates(pairs, cutoff_days), labels)
