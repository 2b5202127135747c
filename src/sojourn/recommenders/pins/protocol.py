"""The protocol that every pins model implements."""

from typing import NamedTuple, Protocol, Self

from sojourn.recommenders.contract import Model
from sojourn.recommenders.learning.binary_classification import Float64Array
from sojourn.recommenders.pins.daily_interactions import DailyInteractions, PinCandidates
from sojourn.recommenders.pins.labels import LabelConfig, TrainingExamples


class PinScores(NamedTuple):
    log_odds: Float64Array  # Of a revisit.
    threshold: Float64Array | float  # The minimum log odds of a pin, which maximises F-beta.


class PinModel(Model, Protocol):
    @classmethod
    def fit(
        cls,
        interactions: DailyInteractions,
        examples: TrainingExamples,
        label_config: LabelConfig,
        cutoff_day: int,
        seed: int,
    ) -> Self: ...

    def score_candidates(
        self, interactions: DailyInteractions, candidates: PinCandidates, label_config: LabelConfig
    ) -> PinScores:
        """Score each candidate from the days before its cutoff day only."""
