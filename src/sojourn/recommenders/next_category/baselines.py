"""Models that count the categories of the user or of similar users, ignoring order and time."""

from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from sojourn.core.artifacts import ModelArtifact
from sojourn.index.index_arrays import NO_CATEGORY, IndexArrays
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_category.distributions import (
    compute_neighbour_distribution,
    compute_query_distribution,
)
from sojourn.recommenders.next_category.grading import MAX_SOURCE_USERS
from sojourn.recommenders.next_category.protocol import AcceptanceRates, CategoryScores
from sojourn.recommenders.next_place.candidates import QueryBuffers
from sojourn.recommenders.next_place.query import QueryContext
from sojourn.recommenders.similarity.neighbours import UserNeighbours
from sojourn.recommenders.similarity.user_vectors import UserVectors, build_count_vectors, normalise_vectors


class CategoryFrequencyModel:
    note: str | None = None

    @classmethod
    def fit(cls, visit_index: VisitIndex, visit_log: NDArray[Any], config: TrainingConfig) -> Self:
        return cls()

    def score_categories(
        self,
        index_arrays: IndexArrays,
        query: QueryContext,
        buffers: QueryBuffers,
        acceptance: AcceptanceRates,
    ) -> CategoryScores:
        return CategoryScores(compute_query_distribution(index_arrays, query))

    def export_artifact(self) -> ModelArtifact:
        return ModelArtifact.create()

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        return cls()


@dataclass
class CosineModel:
    """Averages the distributions of the ten users with the most similar category counts."""

    neighbours: UserNeighbours
    note: str | None = None

    @staticmethod
    def build_user_vectors(index_arrays: IndexArrays, visit_log: NDArray[Any]) -> UserVectors:
        return normalise_vectors(
            build_count_vectors(index_arrays, visit_log[visit_log["category"] != NO_CATEGORY], "category")
        )

    @classmethod
    def fit(cls, visit_index: VisitIndex, visit_log: NDArray[Any], config: TrainingConfig) -> Self:
        return cls(
            UserNeighbours.from_user_vectors(cls.build_user_vectors(visit_index.index_arrays, visit_log))
        )

    def score_categories(
        self,
        index_arrays: IndexArrays,
        query: QueryContext,
        buffers: QueryBuffers,
        acceptance: AcceptanceRates,
    ) -> CategoryScores:
        user_distribution = compute_query_distribution(index_arrays, query)
        neighbour_indices, similarities = self.neighbours.get_neighbours(index_arrays, query.user)
        return CategoryScores(
            compute_neighbour_distribution(index_arrays, neighbour_indices[:MAX_SOURCE_USERS], similarities)
            if len(neighbour_indices)
            else user_distribution
        )

    def export_artifact(self) -> ModelArtifact:
        return self.neighbours.export_artifact()

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        return cls(UserNeighbours.load_artifact(artifact))


class PathSimModel(CosineModel):
    """Selects the neighbours by PathSim (Sun et al. 2011) on the meta-path user, place, user."""

    @staticmethod
    def build_user_vectors(index_arrays: IndexArrays, visit_log: NDArray[Any]) -> UserVectors:
        return build_count_vectors(index_arrays, visit_log, "place")
