"""The article's first rule: the sum of exponentially decayed days with an event."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.core.artifacts import ModelArtifact, declare_rows
from sojourn.core.jit import jit_kernel
from sojourn.recommenders.learning.binary_classification import (
    Float64Array,
    compute_precision_recall_curve,
    fit_monotone_logistic_regression,
)
from sojourn.recommenders.pins.daily_interactions import DailyInteractions, PinCandidates
from sojourn.recommenders.pins.labels import LabelConfig, TrainingExamples
from sojourn.recommenders.pins.protocol import PinScores

DECAY_DAYS_GRID = (3, 5, 7, 10, 14, 20, 30, 45, 60, 100, 200)


@jit_kernel
def compute_decayed_day_counts(
    candidates: PinCandidates, days: NDArray[Any], weights: Float64Array
) -> Float64Array:
    """Sum `weights[age - 1]` over each candidate's days, ignoring ages above `len(weights)`."""
    pairs, cutoff_days = candidates
    sums = np.zeros(len(pairs))
    for row, pair in enumerate(pairs):
        for entry in range(pair.start, pair.stop):
            age = cutoff_days[row] - days[entry].day
            if 0 < age <= len(weights):
                sums[row] += weights[age - 1]
    return sums


def compute_decay_weights(decay_days: float, window: int) -> Float64Array:
    return np.exp(-np.arange(1, window + 1) / decay_days)


def _compute_log_terms(sums: Any) -> tuple[Any, Any]:
    return np.log(sums + 1e-12), np.log(sums + 1)


class DecayModel(NamedTuple):
    """The decay rule. Its default parameters are used if there is too little data to fit them."""

    decay_days: float = 30.0
    sum_threshold: float = 1.5
    intercept: float = -3.2
    log_coefficient: float = 0.2
    log1p_coefficient: float = 2.3

    @classmethod
    def fit(
        cls,
        interactions: DailyInteractions,
        examples: TrainingExamples,
        label_config: LabelConfig,
        cutoff_day: int,
        seed: int,
    ) -> Self:
        def compute_sums(decay_days: float) -> Float64Array:
            return compute_decayed_day_counts(
                examples.candidates, interactions.days, compute_decay_weights(decay_days, label_config.window)
            )

        _, sum_threshold, decay_days = max(
            (
                *compute_precision_recall_curve(examples.labels, compute_sums(days)).find_best_threshold(
                    label_config.beta
                ),
                days,
            )
            for days in DECAY_DAYS_GRID
        )
        return cls(
            decay_days,
            max(sum_threshold, 0),
            *fit_monotone_logistic_regression(
                np.array(_compute_log_terms(compute_sums(decay_days))), examples.labels
            ),
        )

    def score_candidates(
        self, interactions: DailyInteractions, candidates: PinCandidates, label_config: LabelConfig
    ) -> PinScores:
        sums = compute_decayed_day_counts(
            candidates, interactions.days, compute_decay_weights(self.decay_days, label_config.window)
        )
        return PinScores(self._compute_log_odds(sums), self._compute_log_odds(self.sum_threshold))

    def _compute_log_odds(self, sums: Any) -> Any:
        log_sums, log1p_sums = _compute_log_terms(sums)
        return self.intercept + self.log_coefficient * log_sums + self.log1p_coefficient * log1p_sums

    def export_artifact(self) -> ModelArtifact:
        return ModelArtifact.create(declare_rows(None, {"parameters": np.array(self, np.float64)}))

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        return cls(*artifact.arrays["parameters"].values.tolist())
