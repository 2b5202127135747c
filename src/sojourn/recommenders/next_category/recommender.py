"""Applies user feedback to a next-category model's scores, and converts them into a table."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core import geo
from sojourn.core.categories import is_residential_category
from sojourn.core.errors import TooLittleDataError
from sojourn.index.index_arrays import NO_CATEGORY
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_category import feedback
from sojourn.recommenders.next_category.explanations import build_explanations
from sojourn.recommenders.next_category.feedback import CategoryImpression
from sojourn.recommenders.next_category.place_selection import (
    CategoryConstraints,
    CategoryRecommendations,
    select_recommendations,
)
from sojourn.recommenders.next_category.protocol import CategoryScores, NextCategoryModel
from sojourn.recommenders.next_category.request import NextCategoryRequest
from sojourn.recommenders.next_place.base_recommender import BaseRecommender
from sojourn.recommenders.next_place.query import QueryContext

NO_CATEGORIES_MESSAGE = (
    "The `services` task predicts place categories, but no visited place has a category. "
    "Import visits or a catalogue of places with a `category` column."
)

# Polars constructs a series faster from a dtype class than from an instance.
_PLACE_SCHEMA = {
    "place": pl.String,
    "name": pl.String,
    "lat": pl.Float64,
    "lon": pl.Float64,
    "distance_m": pl.Float64,
}

_WORK_CATEGORY_PATTERN = re.compile(
    r"(?i)(^|> *)(work(place)?|offices?|workplace or office|coworking space)$"
)


class NextCategoryResult(NamedTuple):
    table: pl.DataFrame
    impressions: Iterator[CategoryImpression]  # Lazy, since only some callers record them.


class NextCategoryRecommender(BaseRecommender[NextCategoryModel]):
    task = "services"

    @classmethod
    def fit(cls, model_name: str, index: VisitIndex, visit_log: NDArray[Any], config: TrainingConfig) -> Self:
        if (visit_log["category"] == NO_CATEGORY).all():
            raise TooLittleDataError(NO_CATEGORIES_MESSAGE)
        return super().fit(model_name, index, visit_log, config)

    def recommend_for_user(
        self,
        visit_index: VisitIndex,
        user_index: int,
        request: NextCategoryRequest,
        past_impressions: Sequence[CategoryImpression],
    ) -> NextCategoryResult:
        index_arrays, category_names, query = (
            visit_index.index_arrays,
            visit_index.places.categories.ids,
            request.build_query(visit_index, user_index),
        )
        scores = self.score_categories(visit_index, query, past_impressions)
        request.validate_radius_centre(bool(query.located))
        multipliers = feedback.compute_odds_multipliers(past_impressions, query.time)
        probabilities = _apply_odds_multipliers(scores.probabilities, multipliers)
        if request.skip_home_and_work:
            probabilities[
                [
                    is_residential_category(name) or bool(_WORK_CATEGORY_PATTERN.search(name))
                    for name in category_names
                ]
            ] = 0
        k, radius_m = (
            min(int(request.k), len(category_names)),
            request.build_constraints(visit_index, user_index).radius_m,
        )
        constraints = CategoryConstraints(k, int(request.places), radius_m, bool(request.skip_home_and_work))
        recommendations = select_recommendations(
            index_arrays, query, probabilities, scores.place_ranking, constraints, self._query_buffers
        )
        category_indices, accepted_categories = (
            recommendations.category_indices.tolist(),
            {category_index for category_index, multiplier in multipliers.items() if multiplier > 1},
        )
        is_cold_start = self.is_cold_start_user(visit_index, user_index)
        scores_with_note = scores._replace(note=scores.note or self.note)
        columns = [
            pl.Series(
                "category", [category_names[category_index] for category_index in category_indices], pl.String
            ),
            pl.Series("probability", probabilities[recommendations.category_indices].tolist(), pl.Float64),
            pl.Series(
                "reason",
                build_explanations(
                    index_arrays,
                    category_names,
                    query,
                    category_indices,
                    scores_with_note,
                    accepted_categories,
                    is_cold_start,
                ),
                pl.String,
            ),
            _build_places_column(visit_index, recommendations),
        ]
        if scores.category_grades:
            columns.append(
                pl.Series(
                    "grade",
                    scores.category_grades.grades[recommendations.category_indices].tolist(),
                    pl.Float64,
                )
            )
        return NextCategoryResult(
            columns[0].to_frame().hstack(columns[1:]),
            (
                build_impression(visit_index, query, scores, category_index)
                for category_index in category_indices
            ),
        )

    def score_categories(
        self, visit_index: VisitIndex, query: QueryContext, past_impressions: Sequence[CategoryImpression]
    ) -> CategoryScores:
        acceptance_rates = (
            compute_query_acceptance_rates(visit_index, query, past_impressions) if past_impressions else {}
        )
        return self.model.score_categories(
            visit_index.index_arrays, query, self._query_buffers, acceptance_rates
        )


def compute_query_acceptance_rates(
    visit_index: VisitIndex, query: QueryContext, past_impressions: Sequence[CategoryImpression]
) -> dict[int, float]:
    time = max(int(query.time), get_last_visit_time(visit_index, query.user))
    return feedback.compute_acceptance_rates(past_impressions, visit_index.get_user_visits(query.user), time)


def build_impression(
    visit_index: VisitIndex, query: QueryContext, scores: CategoryScores, category_index: int
) -> CategoryImpression:
    source_users = scores.category_grades.get_source_users(category_index) if scores.category_grades else []
    return CategoryImpression(
        int(query.time), get_last_visit_time(visit_index, query.user), category_index, source_users, None
    )


def get_last_visit_time(visit_index: VisitIndex, user_index: int) -> int:
    times = visit_index.get_user_visits(user_index)["time"]
    return int(times[-1]) if len(times) else 0


def _apply_odds_multipliers(probabilities: Any, multipliers: dict[int, float]) -> Any:
    """Multiply the odds of the categories in `multipliers`, and renormalise to the original total."""
    if not multipliers:
        return probabilities
    total = np.sort(probabilities).sum()
    probabilities[list(multipliers)] *= list(multipliers.values())
    return probabilities * total / np.sort(probabilities).sum()


def _build_places_column(visit_index: VisitIndex, recommendations: CategoryRecommendations) -> pl.Series:
    place_rows = visit_index.places.to_dicts(recommendations.place_indices)
    for place_row, distance_m in zip(place_rows, recommendations.distances_m.tolist(), strict=True):
        place_row["distance_m"] = None if distance_m == geo.UNKNOWN_DISTANCE_M else round(distance_m, 0)
    id_column, *other_columns = (
        pl.Series(name, [place_row[name] for place_row in place_rows], dtype)
        for name, dtype in _PLACE_SCHEMA.items()
    )
    places = id_column.to_frame().hstack(other_columns).to_struct()
    stops = np.cumsum(recommendations.place_counts).tolist()
    place_lists = [places.slice(start, stop - start) for start, stop in zip([0, *stops], stops, strict=False)]
    return pl.Series("places", place_lists, None if place_lists else pl.List(pl.Struct(_PLACE_SCHEMA)))
