"""Scores candidates without training: visited places by their visit weights, others by proximity."""

import numpy as np

from sojourn.recommenders.learning.ranking_groups import Float32Array
from sojourn.recommenders.next_place.features import VISIT_COUNT_COLUMN, SpatialFeatures, get_feature_columns
from sojourn.recommenders.next_place.user_statistics import UserFeatures
from sojourn.recommenders.next_place.visit_weights import VisitWeights

_WEIGHT_COLUMNS: VisitWeights[int] = get_feature_columns(VisitWeights)
_VISIT_WEIGHT_COLUMNS = [
    _WEIGHT_COLUMNS.weekly_decay,
    _WEIGHT_COLUMNS.monthly_decay,
    _WEIGHT_COLUMNS.same_hour,
    _WEIGHT_COLUMNS.same_daypart,
    _WEIGHT_COLUMNS.after_last_same_gap,
    _WEIGHT_COLUMNS.joint_similarity,
]
_EXPLORATION_COLUMN = int(get_feature_columns(UserFeatures).exploration_rate)
_PROXIMITY_COLUMN = int(get_feature_columns(SpatialFeatures).proximity)
UNVISITED_CANDIDATE_RECALL = 0.3


def compute_heuristic_scores(features: Float32Array) -> Float32Array:
    exploration = features[:, _EXPLORATION_COLUMN]
    revisit_probabilities = (1 - exploration) * features[:, _VISIT_WEIGHT_COLUMNS].mean(axis=1)
    exploration_probabilities = (
        exploration
        * UNVISITED_CANDIDATE_RECALL
        * features[:, _PROXIMITY_COLUMN]
        * (features[:, VISIT_COUNT_COLUMN] == 0)
    )
    outside_probabilities = exploration * (1 - UNVISITED_CANDIDATE_RECALL)
    scores: Float32Array = np.log(
        np.where(
            features[:, VISIT_COUNT_COLUMN] < 0,
            outside_probabilities,
            revisit_probabilities + exploration_probabilities + 1e-6,
        )
    )
    return scores
