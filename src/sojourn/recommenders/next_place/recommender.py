"""Converts a next-place model's rankings into tables with external ids and explanations."""

from typing import Any

import numpy as np
import polars as pl

from sojourn.core.query_time import QueryTime
from sojourn.index.anonymous_user import ANONYMOUS_PLACE_SUFFIX, insert_anonymous_visits
from sojourn.index.visit_index import ANONYMOUS_USER_INDEX, VisitIndex
from sojourn.recommenders.next_place.base_recommender import BaseRecommender
from sojourn.recommenders.next_place.explanations import build_explanations
from sojourn.recommenders.next_place.ranking import NextPlaceModel, Ranking, RankingConstraints
from sojourn.recommenders.next_place.request import NextPlaceRequest


class NextPlaceRecommender(BaseRecommender[NextPlaceModel]):
    task = "next"

    def recommend_for_user(
        self, visit_index: VisitIndex, user_index: int, request: NextPlaceRequest
    ) -> pl.DataFrame:
        ranking, reasons, has_position = self._rank_and_explain(
            visit_index, user_index, request, request.build_constraints(visit_index, user_index)
        )
        request.validate_radius_centre(has_position)
        return _build_recommendation_table(visit_index, ranking, reasons)

    def recommend_as_rows(
        self, visit_index: VisitIndex, user_index: int, request: NextPlaceRequest
    ) -> list[dict[str, Any]]:
        ranking, reasons, has_position = self._rank_and_explain(
            visit_index, user_index, request, request.build_constraints(visit_index, user_index)
        )
        request.validate_radius_centre(has_position)
        rows = zip(
            visit_index.places.to_dicts(ranking.place_indices),
            ranking.probabilities.tolist(),
            reasons,
            strict=True,
        )
        return [dict(place, probability=probability, reason=reason) for place, probability, reason in rows]

    def recommend_for_visits(
        self, visit_index: VisitIndex, visits: pl.DataFrame, request: NextPlaceRequest
    ) -> tuple[pl.DataFrame, QueryTime]:
        with insert_anonymous_visits(visit_index, visits):
            table, query_time = (
                self.recommend_for_user(visit_index, ANONYMOUS_USER_INDEX, request),
                request.resolve_time(visit_index, ANONYMOUS_USER_INDEX),
            )
        return table.replace_column(0, table["place"].str.strip_suffix(ANONYMOUS_PLACE_SUFFIX)), query_time

    def recommend_for_users(
        self, visit_index: VisitIndex, user_indices: list[int], request: NextPlaceRequest
    ) -> pl.DataFrame:
        """Concatenate the users' recommendations, with the leading columns `user` and `rank`."""
        constraints = request.build_constraints(visit_index, None)
        rankings, user_ids, reasons = [Ranking(np.zeros(0, np.int32), np.zeros(0))], [], []
        for user_index in user_indices:
            ranking, user_reasons, _ = self._rank_and_explain(visit_index, user_index, request, constraints)
            rankings.append(ranking)
            user_ids += [visit_index.users.ids[user_index]] * len(user_reasons)
            reasons += user_reasons
        table = _build_recommendation_table(
            visit_index, Ranking(*map(np.concatenate, zip(*rankings, strict=True))), reasons
        )
        table.insert_column(0, pl.Series("user", user_ids, pl.String))
        return table.insert_column(1, pl.int_range(1, pl.len() + 1).over("user").alias("rank"))

    def _rank_and_explain(
        self,
        visit_index: VisitIndex,
        user_index: int,
        request: NextPlaceRequest,
        constraints: RankingConstraints,
    ) -> tuple[Ranking, list[str], bool]:
        """Return the ranking, one reason per place, and whether the query has a position."""
        index_arrays = visit_index.index_arrays
        query = request.build_query(visit_index, user_index)
        ranking = self.model.rank_places(index_arrays, query, constraints, self._query_buffers)
        is_cold_start = self.is_cold_start_user(visit_index, user_index)
        reasons = build_explanations(
            index_arrays,
            visit_index.places.names,
            query,
            ranking.place_indices,
            is_cold_start,
            self.model.note,
        )
        return ranking, reasons, bool(query.located)


def _build_recommendation_table(
    visit_index: VisitIndex, ranking: Ranking, reasons: list[str]
) -> pl.DataFrame:
    columns = visit_index.places.to_columns(ranking.place_indices)
    return pl.DataFrame(
        [*columns, pl.Series("probability", ranking.probabilities), pl.Series("reason", reasons, pl.String)]
    )
