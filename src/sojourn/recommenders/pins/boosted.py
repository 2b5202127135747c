"""The default pins model: the mean of boosted trees and a small network, whose errors differ."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.core import progress
from sojourn.core.artifacts import ModelArtifact, declare_rows
from sojourn.core.dependencies import load_lightgbm
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.erasure import Erasure
from sojourn.recommenders.learning.binary_classification import (
    compute_precision_recall_curve,
    compute_sigmoid,
)
from sojourn.recommenders.learning.network import NetworkConfig, fit_binary_network
from sojourn.recommenders.learning.ranking_groups import Float32Array
from sojourn.recommenders.learning.scaling import fit_feature_scaler
from sojourn.recommenders.learning.scorer import EnsembleScorer
from sojourn.recommenders.learning.trees import flatten_booster
from sojourn.recommenders.pins.daily_interactions import DailyInteractions, PinCandidates, get_active_users
from sojourn.recommenders.pins.features import FEATURE_NAMES, compute_features
from sojourn.recommenders.pins.labels import (
    MAX_TRAINING_EXAMPLES,
    LabelConfig,
    TrainingExamples,
    find_active_day_range,
)
from sojourn.recommenders.pins.protocol import PinScores
from sojourn.recommenders.pins.revisit_statistics import REVISIT_FEATURE_NAMES, RevisitStatistics

BOOSTING_ROUNDS = 150
NETWORK_CONFIG = NetworkConfig(hidden_sizes=(32, 16), epochs=3, groups_per_step=512, weight_decay=1.0)
ROWS_PER_CHUNK = 4096
_MONOTONE_INCREASING_FEATURES = (
    "decayed_20",
    "decayed_60",
    "decayed_180",
    "window_day_count",
    "earlier_day_count",
    "week_count",
    "decayed_weeks",
    "window_span_days",
    "revisit_rate",
    "decayed_revisits",
    "share_of_active_days",
    "share_since_first",
    "retained_place_share",
    "recent_active_days",
    "window_activity_rate",
    "activity_trend",
    "place_retention",
    "category_retention",
)
_MONOTONE_DECREASING_FEATURES = (
    "days_since_last",
    "days_since_second_last",
    "inactive_days",
    "active_days_since_last",
)
LIGHTGBM_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.06,
    "num_leaves": 24,
    "max_depth": 5,
    "feature_fraction": 0.4,
    "max_bin": 63,
    "lambda_l2": 30.0,
    "min_data_in_leaf": 50,
    # Pairs recur across cutoffs, so unconstrained trees would overfit to individual users.
    "monotone_constraints": [
        (name in _MONOTONE_INCREASING_FEATURES) - (name in _MONOTONE_DECREASING_FEATURES)
        for name in FEATURE_NAMES
    ],
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def build_feature_matrix(
    interactions: DailyInteractions,
    candidates: PinCandidates,
    label_config: LabelConfig,
    revisit_statistics: RevisitStatistics,
) -> Float32Array:
    features = np.empty((len(candidates.cutoff_days), len(FEATURE_NAMES)), np.float32)
    compute_features(
        candidates,
        interactions.days,
        interactions.user_activity,
        (label_config.window, label_config.lag, label_config.control),
        features,
    )
    features[:, -len(REVISIT_FEATURE_NAMES) :] = revisit_statistics.compute_features(
        interactions, candidates.pairs["place"]
    )
    return features


def build_training_matrix(
    interactions: DailyInteractions, examples: TrainingExamples, label_config: LabelConfig
) -> Float32Array:
    """Compute the features of each example, with the revisit statistics as of its own cutoff day."""
    features = np.empty((len(examples.labels), len(FEATURE_NAMES)), np.float32)
    for cutoff_day in np.unique(examples.candidates.cutoff_days).tolist():
        at_cutoff = examples.candidates.cutoff_days == cutoff_day
        features[at_cutoff] = build_feature_matrix(
            interactions,
            examples.candidates.select_rows(at_cutoff),
            label_config,
            RevisitStatistics.from_interactions(interactions, cutoff_day),
        )
    return features


@dataclass
class BoostedPinModel:
    scorer: EnsembleScorer
    revisit_statistics: RevisitStatistics
    threshold: float

    @classmethod
    def fit(
        cls,
        interactions: DailyInteractions,
        examples: TrainingExamples,
        label_config: LabelConfig,
        cutoff_day: int,
        seed: int,
    ) -> Self:
        features = build_training_matrix(interactions, examples, label_config)
        scaler = fit_feature_scaler(features)
        scaler.transform_in_place(features)
        network = fit_binary_network(features, examples.labels, NETWORK_CONFIG, np.random.default_rng(seed))
        trees = flatten_booster(train_booster(features, examples.labels, seed))
        for output_parameters in (network.weights[-1], network.biases[-1]):
            output_parameters /= 2
        trees.node_values[trees.split_features < 0] /= 2
        model = cls(
            EnsembleScorer(scaler, network, trees),
            RevisitStatistics.from_interactions(interactions, cutoff_day),
            0.0,
        )
        # The optimal threshold depends on the revisit rate, so use the current candidates' probabilities.
        current_candidates = interactions.select_candidates(cutoff_day, label_config.window)
        current_candidates = (
            current_candidates.select_rows(
                slice(None, None, len(current_candidates.cutoff_days) // MAX_TRAINING_EXAMPLES + 1)
            )
            if len(current_candidates.cutoff_days)
            else examples.candidates
        )
        log_odds = model.score_candidates(interactions, current_candidates, label_config).log_odds
        model.threshold = compute_precision_recall_curve(
            compute_sigmoid(log_odds), log_odds
        ).find_best_threshold(label_config.beta)[1]
        return model

    def score_candidates(
        self, interactions: DailyInteractions, candidates: PinCandidates, label_config: LabelConfig
    ) -> PinScores:
        starts = range(0, max(len(candidates.cutoff_days), 1), ROWS_PER_CHUNK)
        chunks = (candidates.select_rows(slice(start, start + ROWS_PER_CHUNK)) for start in starts)
        log_odds = [
            self.scorer.compute_scores(
                build_feature_matrix(interactions, chunk, label_config, self.revisit_statistics)
            )
            for chunk in chunks
        ]
        return PinScores(np.concatenate(log_odds, dtype=np.float64), self.threshold)

    def export_artifact(self) -> ModelArtifact:
        return (
            ModelArtifact.create(declare_rows(None, {"threshold": np.array([self.threshold])}))
            .merge_part(self.scorer.export_artifact(FEATURE_NAMES))
            .merge_part(self.revisit_statistics.export_artifact())
        )

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        return cls(
            EnsembleScorer.load_artifact(artifact, FEATURE_NAMES),
            RevisitStatistics.load_artifact(artifact),
            float(artifact.arrays["threshold"].values[0]),
        )


def recount_revisit_statistics(artifact: ModelArtifact, erasure: Erasure) -> ModelArtifact:
    """Recompute the statistics from the remaining users, since they are sums over all users."""
    interactions = erasure.derive_from_index(_build_interactions)
    stored_cutoff = int(RevisitStatistics.load_artifact(artifact).cutoff_day[0])
    cutoff_day = find_active_day_range(interactions, stored_cutoff)[1]
    return artifact.merge_part(
        RevisitStatistics.from_interactions(interactions, cutoff_day).export_artifact()
    )


def _build_interactions(index: VisitIndex) -> DailyInteractions:
    return DailyInteractions.from_visit_index(index, get_active_users(index))


def train_booster(features: Float32Array, labels: NDArray[np.bool_], seed: int) -> Any:
    lightgbm = load_lightgbm()
    with progress.track_step("Growing trees", BOOSTING_ROUNDS) as advance:
        dataset = lightgbm.Dataset(features, labels)
        return lightgbm.train(
            LIGHTGBM_PARAMETERS | {"seed": seed}, dataset, BOOSTING_ROUNDS, callbacks=[lambda _: advance(1)]
        )
