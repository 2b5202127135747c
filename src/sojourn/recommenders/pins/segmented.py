"""The article's second rule: a linear score of day count, recency and span, per user activity group."""

from itertools import product
from typing import NamedTuple, Self

import numpy as np

from sojourn.core.artifacts import ModelArtifact, declare_rows
from sojourn.recommenders.learning.binary_classification import (
    Float64Array,
    compute_precision_recall_curve,
    fit_monotone_logistic_regression,
)
from sojourn.recommenders.pins.daily_interactions import DailyInteractions, PinCandidates
from sojourn.recommenders.pins.labels import LabelConfig, TrainingExamples
from sojourn.recommenders.pins.protocol import PinScores
from sojourn.recommenders.pins.window_statistics import (
    ACTIVITY_GROUP_LABELS,
    compute_group_boundaries,
    compute_window_statistics,
    count_active_days,
)

WEIGHT_GRID = (0, 0.3, 0.6, 1, 1.5, 2.5, 4)
MIN_POSITIVE_EXAMPLES = 20  # A group with fewer positives is fitted on all examples.


def _compute_terms(
    interactions: DailyInteractions, candidates: PinCandidates, label_config: LabelConfig
) -> Float64Array:
    statistics = compute_window_statistics(candidates, interactions.days, label_config.window)
    return np.array(
        [
            np.log(statistics["day_count"]),
            1 - statistics["days_since_last"] / label_config.window,
            statistics["span_days"] / label_config.window,
        ]
    )


class SegmentedModel(NamedTuple):
    """The parameters per activity group. Weights, intercepts and thresholds are in log odds."""

    group_boundaries: Float64Array
    weights: Float64Array
    intercepts: Float64Array
    thresholds: Float64Array

    @classmethod
    def fit(
        cls,
        interactions: DailyInteractions,
        examples: TrainingExamples,
        label_config: LabelConfig,
        cutoff_day: int,
        seed: int,
    ) -> Self:
        active_day_counts = count_active_days(
            examples.candidates, interactions.user_activity, label_config.window
        )
        boundaries, terms, group_parameters = (
            compute_group_boundaries(examples.candidates, active_day_counts),
            _compute_terms(interactions, examples.candidates, label_config),
            [],
        )
        for group in range(len(ACTIVITY_GROUP_LABELS)):
            in_group = np.searchsorted(boundaries, active_day_counts) == group
            in_group |= examples.labels[in_group].sum() < MIN_POSITIVE_EXAMPLES
            group_terms, labels = terms[:, in_group], examples.labels[in_group]
            _, threshold, weights = max(
                (
                    *compute_precision_recall_curve(labels, np.dot(weights, group_terms)).find_best_threshold(
                        label_config.beta
                    ),
                    weights,
                )
                for weights in product([1], WEIGHT_GRID, WEIGHT_GRID)
            )
            intercept, slope = fit_monotone_logistic_regression(np.dot([weights], group_terms), labels)
            group_parameters.append((slope * np.array(weights), intercept, intercept + slope * threshold))
        return cls(boundaries, *map(np.array, zip(*group_parameters, strict=True)))

    def score_candidates(
        self, interactions: DailyInteractions, candidates: PinCandidates, label_config: LabelConfig
    ) -> PinScores:
        groups = np.searchsorted(
            self.group_boundaries,
            count_active_days(candidates, interactions.user_activity, label_config.window),
        )
        scores = (self.weights[groups].T * _compute_terms(interactions, candidates, label_config)).sum(axis=0)
        return PinScores(self.intercepts[groups] + scores, self.thresholds[groups])

    def export_artifact(self) -> ModelArtifact:
        return ModelArtifact.create(declare_rows(None, self._asdict()))

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        return cls(*(artifact.arrays[name].values for name in cls._fields))
