"""The default model: the place ranker's probabilities by category, corrected by a residual scorer."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.core.artifacts import ModelArtifact
from sojourn.index.index_arrays import NO_CATEGORY, IndexArrays
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.learning.network import NetworkConfig
from sojourn.recommenders.learning.ranking_groups import RankingGroups, compute_softmax
from sojourn.recommenders.learning.scorer import EnsembleScorer
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_category.features import FEATURE_NAMES, CategoryCandidates, compute_features
from sojourn.recommenders.next_category.grading import CategoryGrades, grade_categories
from sojourn.recommenders.next_category.protocol import AcceptanceRates, CategoryScores
from sojourn.recommenders.next_place import ranker as next_place
from sojourn.recommenders.next_place.candidates import QueryBuffers, create_query_buffers
from sojourn.recommenders.next_place.query import QueryContext, resolve_query
from sojourn.recommenders.next_place.ranking import Ranking
from sojourn.recommenders.next_place.replay import replay_queries, sample_replay_queries
from sojourn.recommenders.similarity.neighbours import UserNeighbours
from sojourn.recommenders.similarity.user_vectors import build_trigram_vectors

SCORER_TRAINING_FRACTION = 0.2
MIN_SCORER_TRAINING_VISITS = 2000
MAX_TRAINING_QUERIES = 16_000
VALIDATION_STRIDE = 8
NETWORK_CONFIG = NetworkConfig(hidden_sizes=(32, 16), epochs=4, weight_decay=1.0)


@dataclass
class CategoryRanker:
    place_ranker: next_place.PlaceRanker
    neighbours: UserNeighbours
    scorer: EnsembleScorer | None  # None if there were too few training examples.

    @property
    def note(self) -> str | None:
        return self.place_ranker.note

    @classmethod
    def fit(cls, visit_index: VisitIndex, visit_log: NDArray[Any], config: TrainingConfig) -> Self:
        """Train the scorer on the latest visits, with a place ranker and neighbours fitted without them."""
        categorised_indices = np.flatnonzero(visit_log["category"] != NO_CATEGORY)
        holdout_indices = categorised_indices[
            int(len(categorised_indices) * (1 - SCORER_TRAINING_FRACTION)) :
        ]
        neighbours = UserNeighbours.from_user_vectors(
            build_trigram_vectors(visit_index.index_arrays, visit_log)
        )
        if len(holdout_indices) < MIN_SCORER_TRAINING_VISITS:
            return cls(next_place.PlaceRanker.fit(visit_index, visit_log, config), neighbours, None)
        early_visits, rng = visit_log[: holdout_indices[0]], np.random.default_rng(config.seed)
        place_ranker = next_place.PlaceRanker.fit(visit_index, early_visits, config)
        early_model = cls(
            place_ranker,
            UserNeighbours.from_user_vectors(build_trigram_vectors(visit_index.index_arrays, early_visits)),
            None,
        )
        queries = sample_replay_queries(
            visit_index, visit_log, rng.permutation(holdout_indices)[:MAX_TRAINING_QUERIES], rng
        )
        training, validation = early_model._build_training_examples(visit_index, visit_log, queries)
        return cls(place_ranker, neighbours, EnsembleScorer.fit(training, validation, NETWORK_CONFIG, rng))

    def score_categories(
        self,
        index_arrays: IndexArrays,
        query: QueryContext,
        buffers: QueryBuffers,
        acceptance: AcceptanceRates,
    ) -> CategoryScores:
        (probabilities, category_indices, features, offsets), category_grades, ranking = (
            self._build_candidates(index_arrays, query, buffers, acceptance)
        )
        if self.scorer:
            corrected_probabilities = compute_softmax(self.scorer.compute_scores(features) + offsets)
            probabilities *= corrected_probabilities[-1] / np.exp(offsets[-1], dtype=np.float64)
            probabilities[category_indices] = corrected_probabilities[:-1]
        return CategoryScores(probabilities, category_grades, ranking)

    def _build_candidates(
        self,
        index_arrays: IndexArrays,
        query: QueryContext,
        buffers: QueryBuffers,
        acceptance: AcceptanceRates,
    ) -> tuple[CategoryCandidates, CategoryGrades, Ranking]:
        _, place_indices, features = next_place.build_candidate_features(index_arrays, query, buffers)
        ranking = Ranking(place_indices, compute_softmax(self.place_ranker.compute_scores(features))[:-1])
        category_grades = grade_categories(self.neighbours, index_arrays, query, acceptance)
        return (
            compute_features(index_arrays, query, buffers, ranking, category_grades.grades),
            category_grades,
            ranking,
        )

    def _build_training_examples(
        self, visit_index: VisitIndex, visit_log: NDArray[Any], queries: NDArray[Any]
    ) -> list[RankingGroups]:
        """Build the training groups and the validation groups."""
        buffers, groups = create_query_buffers(), []
        for index_arrays, index in replay_queries(visit_index, visit_log, queries, "Replaying categories"):
            _, category_indices, features, offsets = self._build_candidates(
                index_arrays, resolve_query(index_arrays, queries[index]["query"]), buffers, {}
            )[0]
            order = np.arange(len(features))
            target = np.append(
                category_indices == visit_log["category"][queries[index]["visit"]], True
            ).argmax()
            order[0], order[target] = target, 0
            groups.append((features[order], offsets[order], [len(features)]))
        validation = groups[::VALIDATION_STRIDE]
        del groups[::VALIDATION_STRIDE]
        return [RankingGroups(*map(np.concatenate, zip(*part, strict=True))) for part in (groups, validation)]

    def export_artifact(self) -> ModelArtifact:
        artifact = self.neighbours.export_artifact().merge_part(
            self.place_ranker.export_artifact(), "places/"
        )
        if self.scorer:
            return artifact.merge_part(self.scorer.export_artifact(FEATURE_NAMES), "scorer/")
        return artifact

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        scorer_part = artifact.select_part("scorer/")
        return cls(
            next_place.PlaceRanker.load_artifact(artifact.select_part("places/")),
            UserNeighbours.load_artifact(artifact),
            EnsembleScorer.load_artifact(scorer_part, FEATURE_NAMES) if scorer_part.arrays else None,
        )
