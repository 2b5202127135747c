"""A log-linear blend of the ranker and SSTP, over the union of their candidates."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from sojourn.core.artifacts import ModelArtifact, declare_rows
from sojourn.index.index_arrays import IndexArrays
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.learning.ranking_groups import RankingGroups, compute_softmax, compute_softmax_loss
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_place.candidates import QueryBuffers, create_query_buffers
from sojourn.recommenders.next_place.features import VISIT_COUNT_COLUMN
from sojourn.recommenders.next_place.query import QueryContext, TimeMode, resolve_query
from sojourn.recommenders.next_place.ranker import (
    PlaceRanker,
    ScoredCandidates,
    build_candidate_features,
    build_feature_matrix,
)
from sojourn.recommenders.next_place.ranking import Ranking, RankingConstraints, rank_eligible_places
from sojourn.recommenders.next_place.replay import replay_queries, sample_replay_queries
from sojourn.recommenders.next_place.sstp.model import SstpModel

SSTP_CANDIDATE_COUNT = 60
HOLDOUT_FRACTION = 0.12
MAX_TRAINING_QUERIES = 6000
L2_PENALTY = 5.0  # Regularises towards `RANKER_ONLY_WEIGHTS`, in units of queries.

CANDIDATE_TYPES = VISITED_CANDIDATE, UNVISITED_CANDIDATE, SSTP_CANDIDATE, OUTSIDE_OPTION_CANDIDATE = range(4)
# Axes: whether the query has `at`; candidate type; term (ranker log probability, SSTP log probability, bias).
RANKER_ONLY_WEIGHTS = np.tile([1.0, 0.0, 0.0], (2, len(CANDIDATE_TYPES), 1))


class _BlendInputs(NamedTuple):
    scored_candidates: ScoredCandidates
    terms: NDArray[np.float64]
    candidate_types: NDArray[np.int64]


def _compute_blend_inputs(
    ranker: PlaceRanker,
    sstp: SstpModel,
    index_arrays: IndexArrays,
    query: QueryContext,
    buffers: QueryBuffers,
) -> _BlendInputs:
    statistics, place_indices, features = build_candidate_features(index_arrays, query, buffers)
    sstp_probabilities = sstp.compute_probabilities(index_arrays, query)
    sstp_places = rank_eligible_places(
        index_arrays, query, RankingConstraints(SSTP_CANDIDATE_COUNT), sstp_probabilities
    ).place_indices
    added_places = sstp_places[~np.isin(sstp_places, place_indices)]
    candidate_types = np.concatenate(
        [
            np.where(features[:-1, VISIT_COUNT_COLUMN] > 0, VISITED_CANDIDATE, UNVISITED_CANDIDATE),
            np.full(len(added_places), SSTP_CANDIDATE),
            [OUTSIDE_OPTION_CANDIDATE],
        ]
    )
    scores = ranker.compute_scores(
        np.vstack(
            [
                features[:-1],
                build_feature_matrix(index_arrays, query, buffers, statistics, added_places),
                features[-1:],
            ]
        )
    )
    place_indices = np.concatenate([place_indices, added_places])
    sstp_candidate_probabilities = np.append(
        sstp_probabilities[place_indices], 1 - sstp_probabilities[place_indices].sum()
    )
    terms = np.column_stack(
        [
            np.log(np.array([compute_softmax(scores), sstp_candidate_probabilities]).clip(1e-9)).T,
            np.ones(len(candidate_types)),
        ]
    )
    return _BlendInputs(ScoredCandidates(statistics, place_indices, scores), terms, candidate_types)


@dataclass
class BlendModel:
    ranker: PlaceRanker
    sstp: SstpModel
    weights: NDArray[np.float64]

    @property
    def note(self) -> str | None:
        return self.ranker.note

    @classmethod
    def fit(cls, visit_index: VisitIndex, visit_log: NDArray[Any], config: TrainingConfig) -> Self:
        """Fit the weights on the latest visits with models trained without them, then refit both models."""
        ranker_config = TrainingConfig(config.seed)
        holdout_start = int(len(visit_log) * (1 - HOLDOUT_FRACTION))
        sstp = SstpModel.fit(visit_index, visit_log[:holdout_start], config)
        ranker = PlaceRanker.fit(visit_index, visit_log[:holdout_start], ranker_config)
        weights = _fit_weights(
            _build_holdout_groups(ranker, sstp, visit_index, visit_log, holdout_start, config.seed)
        )
        return cls(
            PlaceRanker.fit(visit_index, visit_log, ranker_config),
            SstpModel.fit(visit_index, visit_log, config),
            weights,
        )

    def rank_places(
        self,
        index_arrays: IndexArrays,
        query: QueryContext,
        constraints: RankingConstraints,
        buffers: QueryBuffers,
    ) -> Ranking:
        candidates, terms, candidate_types = _compute_blend_inputs(
            self.ranker, self.sstp, index_arrays, query, buffers
        )
        weights = self.weights[int(query.mode == TimeMode.AT), candidate_types]
        return self.ranker.apply_constraints(
            index_arrays,
            query,
            constraints,
            buffers,
            candidates,
            compute_softmax((terms * weights).sum(axis=1)),
        )

    def export_artifact(self) -> ModelArtifact:
        return (
            ModelArtifact.create(declare_rows(None, {"weights": self.weights}))
            .merge_part(self.ranker.export_artifact(), "ranker/")
            .merge_part(self.sstp.export_artifact(), "sstp/")
        )

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        return cls(
            PlaceRanker.load_artifact(artifact.select_part("ranker/")),
            SstpModel.load_artifact(artifact.select_part("sstp/")),
            artifact.arrays["weights"].values,
        )


def _build_holdout_groups(
    ranker: PlaceRanker,
    sstp: SstpModel,
    visit_index: VisitIndex,
    visit_log: NDArray[Any],
    holdout_start: int,
    seed: int,
) -> RankingGroups:
    rng = np.random.default_rng(seed)
    queries = sample_replay_queries(
        visit_index,
        visit_log,
        holdout_start + rng.permutation(len(visit_log) - holdout_start)[:MAX_TRAINING_QUERIES],
        rng,
    )
    buffers, groups = create_query_buffers(), []
    for index_arrays, index in replay_queries(visit_index, visit_log, queries, "Fitting blend weights"):
        query = resolve_query(index_arrays, queries[index]["query"])
        target = visit_log["place"][queries[index]["visit"]]
        candidates, terms, candidate_types = _compute_blend_inputs(ranker, sstp, index_arrays, query, buffers)
        group_features = np.zeros((len(candidate_types), *RANKER_ONLY_WEIGHTS.shape), np.float32)
        group_features[np.arange(len(candidate_types)), int(query.mode == TimeMode.AT), candidate_types] = (
            terms
        )
        groups.append(
            np.roll(
                group_features.reshape(len(candidate_types), -1),
                -np.append(candidates.place_indices == target, True).argmax(),
                axis=0,
            )
        )
    features = np.vstack(groups)
    return RankingGroups(features, np.zeros(len(features), np.float32), np.array(list(map(len, groups))))


def _fit_weights(groups: RankingGroups) -> NDArray[np.float64]:
    initial_weights = RANKER_ONLY_WEIGHTS.ravel()
    gradients, hessians = np.empty((2, len(groups.features)), np.float32)

    def compute_loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        mean_loss = compute_softmax_loss(
            groups.features @ weights.astype(np.float32), groups.group_sizes, gradients, hessians
        )
        penalty_gradient = L2_PENALTY * (weights - initial_weights)
        penalty = penalty_gradient @ (weights - initial_weights) / 2
        return mean_loss * len(groups.group_sizes) + penalty, gradients @ groups.features + penalty_gradient

    weights: NDArray[np.float64] = minimize(compute_loss, initial_weights, jac=True, method="L-BFGS-B").x
    return weights.reshape(RANKER_ONLY_WEIGHTS.shape)
