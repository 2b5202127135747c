"""Runs next-category queries, records impressions and feedback, and lists similar users and patterns."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import polars as pl

from sojourn.core.errors import InputError, NotFoundError, NotTrainedError, TooLittleDataError
from sojourn.core.local_time import DAY_US, get_current_time
from sojourn.core.query_time import QueryTime
from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import NO_INDEX
from sojourn.recommenders.next_category.congenial import CongenialModel
from sojourn.recommenders.next_category.feedback import (
    FEEDBACK_WINDOW_US,
    IMPRESSION_LOOKBACK_US,
    CategoryImpression,
    select_undated_targets,
)
from sojourn.recommenders.next_category.grading import find_category_patterns, rank_source_users
from sojourn.recommenders.next_category.ranker import CategoryRanker
from sojourn.recommenders.next_category.recommender import (
    NO_CATEGORIES_MESSAGE,
    NextCategoryRecommender,
    build_impression,
    compute_query_acceptance_rates,
    get_last_visit_time,
)
from sojourn.recommenders.next_category.request import NextCategoryRequest
from sojourn.recommenders.next_place.request import NextPlaceRequest, build_category_mask
from sojourn.storage import impressions, tombstones
from sojourn.storage.database import DatabaseStatus
from sojourn.storage.impressions import Impression
from sojourn.workspace.runtime import WorkspaceRuntime

MAX_CACHED_USERS = 10_000

ImpressionCache = dict[tuple[str, int], list[Impression]]  # By user and start time.


class NextCategoryService:
    def __init__(self, runtime: WorkspaceRuntime) -> None:
        self._runtime, self._database = runtime, runtime.database
        # One tuple, so that no thread can add an entry to the cache of a newer feedback version.
        self._versioned_cache: tuple[int, ImpressionCache] = 0, {}

    def recommend_categories(
        self, user: str | None, request: NextCategoryRequest, record: bool
    ) -> tuple[pl.DataFrame, QueryTime]:
        """Recommend categories and, if `record` is true, store the impressions that are not duplicates."""
        with self._open_query_inputs(user) as (recommender, visit_index, past_impressions):
            user_index, erasure_count = visit_index.get_user_index(user), visit_index.erasure_count
            table, query_impressions = recommender.recommend_for_user(
                visit_index, user_index, request, past_impressions
            )
            query_time = request.resolve_time(visit_index, user_index)
            if not record:
                return table, query_time
            new_impressions = [
                (user, _to_impression(visit_index, impression))
                for impression in query_impressions
                if not any(map(impression.is_duplicate_of, past_impressions))
            ]
        if new_impressions:
            self._record_impressions(new_impressions, erasure_count)
        return table, query_time

    def add_feedback(self, rows: Iterable[tuple[str | None, str, bool, NextPlaceRequest]]) -> None:
        erasure_count, current_time = self._database.get_status().erasures, get_current_time()
        user_impressions = [
            (user, impression._replace(accepted=accepted))
            for user, category, accepted, request in rows
            for impression in self._find_feedback_impressions(str(user), category, request, current_time)
        ]
        self._record_impressions(user_impressions, erasure_count)

    def find_similar_users(self, user: str) -> pl.DataFrame:
        with self._open_query_inputs(user) as (recommender, visit_index, past_impressions):
            if not isinstance(recommender.model, CongenialModel | CategoryRanker):
                raise InputError(
                    "The active services model does not find congenial users. "
                    "Train and activate the model 'ranker' or 'congenial'."
                )
            user_index = _require_user_index(visit_index, user)
            acceptance_rates = compute_query_acceptance_rates(
                visit_index, NextPlaceRequest().build_query(visit_index, user_index), past_impressions
            )
            columns = rank_source_users(
                recommender.model.neighbours, visit_index.index_arrays, user_index, acceptance_rates
            )._asdict()
            user_ids = [visit_index.users.ids[index] for index in columns.pop("users")]
        return pl.DataFrame({"user": pl.Series(user_ids, dtype=pl.String)} | columns)

    def _find_feedback_impressions(
        self, user: str, category: str, request: NextPlaceRequest, current_time: int
    ) -> list[Impression]:
        """Find the impressions that feedback refers to. If none is recorded, build one from a new query."""
        with self._open_query_inputs(user) as (recommender, visit_index, past_impressions):
            user_index = visit_index.get_user_index(user)
            query = request.build_query(visit_index, user_index)
            scores = recommender.score_categories(visit_index, query, past_impressions)
            category_mask = build_category_mask(visit_index, user_index, category)
            targets: list[CategoryImpression] = []
            for category_index in np.flatnonzero(category_mask).tolist():
                recent_impressions = [
                    impression
                    for impression in past_impressions
                    if impression.category == category_index
                    and impression.time > query.time - FEEDBACK_WINDOW_US
                ]
                new_impression = build_impression(visit_index, query, scores, category_index)
                if request.timestamp is None:
                    new_impression = new_impression._replace(time=max(current_time, new_impression.time))
                    targets += select_undated_targets(recent_impressions, new_impression)
                else:
                    targets += recent_impressions[-1:] or [new_impression]
            return [_to_impression(visit_index, target) for target in targets]

    def _record_impressions(
        self, user_impressions: Sequence[tuple[str | None, Impression]], erasure_count: int
    ) -> None:
        """Store (user, impression) pairs atomically, without source users erased since `erasure_count`."""
        if not all(user for user, _ in user_impressions):
            raise InputError("Impressions and feedback are recorded for a user. Pass `user`.", field="user")
        if any(impression.time > get_current_time() + DAY_US for _, impression in user_impressions):
            raise InputError(
                "Impressions and feedback cannot be dated more than a day in the future. "
                "Pass an earlier `at`.",
                field="at",
            )
        with self._database.begin_write() as connection:
            users = (str(user) for user, _ in user_impressions)
            tombstones.raise_if_erased_since(connection, erasure_count, "user", users)
            source_users = (name for _, impression in user_impressions for name in impression.source_users)
            erased_users = tombstones.find_erased_since(connection, erasure_count, "user", source_users)
            rows = []
            for user, impression in user_impressions:
                remaining_users = [name for name in impression.source_users if name not in erased_users]
                rows.append((str(user), impression._replace(source_users=remaining_users)))
            impressions.record_impressions(connection, rows)

    @contextmanager
    def _open_query_inputs(
        self, user: str | None
    ) -> Iterator[tuple[NextCategoryRecommender, VisitIndex, list[CategoryImpression]]]:
        """Yield the model, the index and the user's recent impressions, under the index's shared lock."""
        status = self._database.get_status()
        try:
            recommender = self._runtime.active_models.get_model("services", status)
        except NotTrainedError:
            with self._runtime.read_index(status) as visit_index:
                _require_categories(visit_index)  # Training would also fail without categories.
            raise
        with self._runtime.read_index(status) as visit_index:
            _require_categories(visit_index)
            yield recommender, visit_index, self._get_recent_impressions(visit_index, status, user)

    def _get_recent_impressions(
        self, visit_index: VisitIndex, status: DatabaseStatus, user: str | None
    ) -> list[CategoryImpression]:
        if not (user and status.feedback):
            return []
        feedback_version, cache = self._versioned_cache
        if feedback_version != status.feedback or len(cache) > MAX_CACHED_USERS:
            cache = {}
            self._versioned_cache = status.feedback, cache
        # No query time is earlier than the last visit.
        since = get_last_visit_time(visit_index, visit_index.get_user_index(user)) - IMPRESSION_LOOKBACK_US
        if (user, since) not in cache:
            with self._database.begin_read() as connection:
                cache[user, since] = impressions.read_recent_impressions(connection, user, since)
        get_category_index, get_user_index = (
            visit_index.places.categories.get_index,
            visit_index.users.get_index,
        )
        return [
            CategoryImpression(
                time, last_visit_time, category_index, list(map(get_user_index, source_users)), accepted
            )
            for time, last_visit_time, category, source_users, accepted in cache[user, since]
            if (category_index := get_category_index(category)) != NO_INDEX
        ]


def list_category_patterns(visit_index: VisitIndex, user: str) -> pl.DataFrame:
    names, columns = visit_index.places.categories.ids, ["first", "second", "third"]
    patterns = find_category_patterns(visit_index.index_arrays, _require_user_index(visit_index, user))
    rows = [(*(names[category] for category in pattern), count) for pattern, count in patterns.items()]
    table = pl.DataFrame(rows, {**dict.fromkeys(columns, pl.String), "count": pl.Int64}, orient="row")
    return table.sort(-pl.col("count"), *columns)


def _require_categories(visit_index: VisitIndex) -> None:
    if len(visit_index.places.categories) == 1:
        raise TooLittleDataError(NO_CATEGORIES_MESSAGE)


def _require_user_index(visit_index: VisitIndex, user: str) -> int:
    if (user_index := visit_index.get_user_index(user)) == NO_INDEX:
        raise NotFoundError(f"The workspace has no user '{user}'.", field="user")
    return user_index


def _to_impression(visit_index: VisitIndex, impression: CategoryImpression) -> Impression:
    category = visit_index.places.categories.ids[impression.category]
    source_users = [visit_index.users.ids[index] for index in impression.source_users]
    return Impression(impression.time, impression.last_visit_time, category, source_users, None)
