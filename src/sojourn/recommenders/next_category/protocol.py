"""The interface of next-category models."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.index.index_arrays import IndexArrays
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.contract import Model
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_category.grading import CategoryGrades
from sojourn.recommenders.next_place.candidates import QueryBuffers
from sojourn.recommenders.next_place.query import QueryContext
from sojourn.recommenders.next_place.ranking import Ranking

# Maps a source user's index to the fraction of their impressions that the querying user accepted.
AcceptanceRates = Mapping[int, float]


class CategoryScores(NamedTuple):
    probabilities: NDArray[np.float64]  # By category index, given that the next place has a category.
    category_grades: CategoryGrades | None = None
    place_ranking: Ranking = Ranking(np.zeros(0, np.int32), np.zeros(0))  # The scored places, unordered.
    note: str | None = None


class NextCategoryModel(Model, Protocol):
    @property
    def note(self) -> str | None: ...

    @classmethod
    def fit(cls, visit_index: VisitIndex, visit_log: NDArray[Any], config: TrainingConfig) -> Self:
        """Train on the visits in `visit_log` only."""

    def score_categories(
        self,
        index_arrays: IndexArrays,
        query: QueryContext,
        buffers: QueryBuffers,
        acceptance: AcceptanceRates,
    ) -> CategoryScores:
        """Compute the probability of each category. May overwrite `buffers`."""
