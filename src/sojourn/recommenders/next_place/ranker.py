"""The default model: a softmax over a query's candidates and an outside option for all other places."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.core.artifacts import ModelArtifact
from sojourn.core.jit import jit_kernel
from sojourn.index.index_arrays import IndexArrays, get_ragged_row
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.learning.network import NetworkConfig
from sojourn.recommenders.learning.ranking_groups import Float32Array, compute_softmax
from sojourn.recommenders.learning.scorer import EnsembleScorer
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_place.baselines import PopularityModel, compute_gravity_scores
from sojourn.recommenders.next_place.candidates import QueryBuffers, QueryStatistics, generate_candidates
from sojourn.recommenders.next_place.features import (
    FEATURE_NAMES,
    OUTSIDE_OPTION,
    VISIT_COUNT_COLUMN,
    compute_features,
)
from sojourn.recommenders.next_place.heuristic import compute_heuristic_scores
from sojourn.recommenders.next_place.query import QueryContext
from sojourn.recommenders.next_place.ranking import (
    Ranking,
    RankingConstraints,
    build_ranking,
    compute_eligibility_mask,
)
from sojourn.recommenders.next_place.training_examples import build_training_examples

MIN_TRAINING_VISITS = 1500
MIN_EXTRA_CANDIDATES = 100
INSUFFICIENT_DATA_NOTE = "simple model: too little data to train"

_FEATURE_COUNT = len(FEATURE_NAMES)


@jit_kernel
def build_feature_matrix(
    index_arrays: IndexArrays,
    query: QueryContext,
    buffers: QueryBuffers,
    statistics: QueryStatistics,
    place_indices: NDArray[np.int32],
) -> Float32Array:
    features = np.empty((len(place_indices), _FEATURE_COUNT), np.float32)
    compute_features(index_arrays, query, buffers, statistics, place_indices, features)
    return features


@jit_kernel
def build_candidate_features(
    index_arrays: IndexArrays, query: QueryContext, buffers: QueryBuffers
) -> tuple[QueryStatistics, NDArray[np.int32], Float32Array]:
    """Generate the candidates of `query` and compute their features.

    Returns:
        The query statistics, the place indices, and one feature row per place plus a last row for the outside
        option.
    """
    statistics = generate_candidates(index_arrays, query, buffers)
    place_indices = np.full(statistics.candidate_count + 1, OUTSIDE_OPTION, np.int32)
    for index in range(statistics.candidate_count):
        place_indices[index] = buffers.candidates[index].id
    return (
        statistics,
        place_indices[:-1],
        build_feature_matrix(index_arrays, query, buffers, statistics, place_indices),
    )


class ScoredCandidates(NamedTuple):
    query_statistics: QueryStatistics
    place_indices: NDArray[np.int32]
    scores: Float32Array  # One per place, followed by that of the outside option.


@dataclass
class PlaceRanker:
    scorer: EnsembleScorer | None  # None if there were too few training examples.

    @property
    def note(self) -> str | None:
        return None if self.scorer else INSUFFICIENT_DATA_NOTE

    @classmethod
    def fit(cls, visit_index: VisitIndex, visit_log: NDArray[Any], config: TrainingConfig) -> Self:
        if len(visit_log) < MIN_TRAINING_VISITS:
            return cls(None)
        rng = np.random.default_rng(config.seed)
        training, validation = build_training_examples(visit_index, visit_log, rng)
        # A group whose target is the outside option carries no information about the order of candidates.
        target_rows = np.cumsum(training.group_sizes) - training.group_sizes
        is_target_candidate = training.features[target_rows, VISIT_COUNT_COLUMN] >= 0
        return cls(
            EnsembleScorer.fit(training, validation, NetworkConfig(), rng)
            if is_target_candidate.sum() >= MIN_TRAINING_VISITS
            else None
        )

    def rank_places(
        self,
        index_arrays: IndexArrays,
        query: QueryContext,
        constraints: RankingConstraints,
        buffers: QueryBuffers,
    ) -> Ranking:
        statistics, place_indices, features = build_candidate_features(index_arrays, query, buffers)
        scores = self.compute_scores(features)
        return self.apply_constraints(
            index_arrays,
            query,
            constraints,
            buffers,
            ScoredCandidates(statistics, place_indices, scores),
            compute_softmax(scores),
        )

    def apply_constraints(
        self,
        index_arrays: IndexArrays,
        query: QueryContext,
        constraints: RankingConstraints,
        buffers: QueryBuffers,
        candidates: ScoredCandidates,
        probabilities: NDArray[np.float64],
    ) -> Ranking:
        """Rank the places that satisfy `constraints`. `probabilities` ends with the outside option."""
        statistics, place_indices, scores = candidates
        if not len(place_indices):
            return PopularityModel().rank_places(index_arrays, query, constraints, buffers)
        candidate_probabilities, outside_probability = probabilities[:-1], probabilities[-1]
        if len(place_indices) >= constraints.k and not constraints.has_filters:
            return build_ranking(index_arrays, place_indices, candidate_probabilities, constraints.k)

        # The candidates may not satisfy the constraints, so extra places share the outside option's mass.
        is_eligible = compute_eligibility_mask(index_arrays, query, constraints)
        is_eligible_candidate = is_eligible[place_indices]
        is_eligible[place_indices] = False
        other_places = np.flatnonzero(is_eligible)
        extra_places = build_ranking(
            index_arrays,
            other_places,
            _compute_retrieval_scores(index_arrays, query)[other_places],
            max(constraints.k, MIN_EXTRA_CANDIDATES),
        ).place_indices
        extra_probabilities = np.zeros(0)
        if len(extra_places):
            extra_scores = self.compute_scores(
                build_feature_matrix(index_arrays, query, buffers, statistics, extra_places)
            )
            odds = np.exp((extra_scores - scores[-1]).astype(np.float64))
            extra_probabilities = outside_probability * odds / (1 + odds.sum())
            if not constraints.has_filters:  # Keeps the ranking for a smaller `k` a prefix of this one.
                extra_probabilities *= min(
                    1, 0.999 * candidate_probabilities.min() / extra_probabilities.max()
                )
        eligible_places = np.concatenate([place_indices[is_eligible_candidate], extra_places])
        return build_ranking(
            index_arrays,
            eligible_places,
            np.concatenate([candidate_probabilities[is_eligible_candidate], extra_probabilities]),
            constraints.k,
        )

    def compute_scores(self, features: Float32Array) -> Float32Array:
        return self.scorer.compute_scores(features) if self.scorer else compute_heuristic_scores(features)

    def export_artifact(self) -> ModelArtifact:
        return self.scorer.export_artifact(FEATURE_NAMES) if self.scorer else ModelArtifact.create()

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        return cls(EnsembleScorer.load_artifact(artifact, FEATURE_NAMES) if artifact.arrays else None)


@jit_kernel
def _compute_retrieval_scores(index_arrays: IndexArrays, query: QueryContext) -> NDArray[np.float64]:
    """Score every place by gravity, with the user's visited places above all others."""
    weights = compute_gravity_scores(index_arrays, query)
    for visit in get_ragged_row(index_arrays.visit_spans, index_arrays.visits, query.user):
        weights[visit.place] += 1e9
    return weights
