"""The paper's method: categories by descending grade, followed by the user's own distribution."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sojourn.index.index_arrays import IndexArrays
from sojourn.recommenders.next_category.baselines import CosineModel
from sojourn.recommenders.next_category.distributions import compute_query_distribution
from sojourn.recommenders.next_category.grading import grade_categories
from sojourn.recommenders.next_category.protocol import AcceptanceRates, CategoryScores
from sojourn.recommenders.next_place.candidates import QueryBuffers
from sojourn.recommenders.next_place.query import QueryContext
from sojourn.recommenders.similarity.user_vectors import UserVectors, build_trigram_vectors

FALLBACK_NOTE = "no congenial user's pattern matches, so this goes by how often you visit each kind"
# The paper defines no probabilities. This approximates the probability that the next category is graded.
GRADED_PROBABILITY_MASS = 0.55


class CongenialModel(CosineModel):
    @staticmethod
    def build_user_vectors(index_arrays: IndexArrays, visit_log: NDArray[Any]) -> UserVectors:
        return build_trigram_vectors(index_arrays, visit_log)

    def score_categories(
        self,
        index_arrays: IndexArrays,
        query: QueryContext,
        buffers: QueryBuffers,
        acceptance: AcceptanceRates,
    ) -> CategoryScores:
        user_distribution = compute_query_distribution(index_arrays, query)
        category_grades = grade_categories(self.neighbours, index_arrays, query, acceptance)
        is_graded = category_grades.grades > 0
        if not is_graded.any():
            return CategoryScores(user_distribution, category_grades, note=FALLBACK_NOTE)
        graded_probabilities = (
            GRADED_PROBABILITY_MASS * category_grades.grades / np.sort(category_grades.grades).sum()
        )
        fallback_probabilities = np.where(is_graded, 0, user_distribution)
        scale = min(
            1 - GRADED_PROBABILITY_MASS,
            0.99 * graded_probabilities[is_graded].min() / max(fallback_probabilities.max(), 1e-300),
        )
        return CategoryScores(graded_probabilities + scale * fallback_probabilities, category_grades)
