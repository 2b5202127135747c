"""Runs next-place queries on the current index with the active model."""

from typing import Any

import polars as pl

from sojourn.core.query_time import QueryTime
from sojourn.execution.executors import ClusterTarget
from sojourn.execution.partitioned_table import Parts
from sojourn.index.shared_index import IndexBusyError
from sojourn.recommenders.next_place.batch_inference import BatchInputs, recommend_for_all_users
from sojourn.recommenders.next_place.recommender import NextPlaceRecommender
from sojourn.recommenders.next_place.request import NextPlaceRequest
from sojourn.workspace.runtime import WorkspaceRuntime


def recommend_places(
    runtime: WorkspaceRuntime, user: str | None, visits: pl.DataFrame | None, request: NextPlaceRequest
) -> tuple[pl.DataFrame, QueryTime]:
    """Recommend for `user`, or for an anonymous user with `visits`."""
    status = runtime.database.get_status()
    recommender: NextPlaceRecommender = runtime.active_models.get_model("next", status)
    if visits is not None:
        with runtime.borrow_scratch_index(status) as visit_index:
            return recommender.recommend_for_visits(visit_index, visits, request)
    with runtime.read_index(status) as visit_index:
        user_index = visit_index.users.get_index(user or "")
        query_time = request.resolve_time(visit_index, user_index)
        return recommender.recommend_for_user(visit_index, user_index, request), query_time


def recommend_rows(
    runtime: WorkspaceRuntime, user: str, request: NextPlaceRequest, *, wait: bool
) -> tuple[list[dict[str, Any]], QueryTime] | None:
    """Recommend as dictionaries. If `wait` is false, return None instead of blocking or loading anything."""
    status = runtime.database.get_status()
    recommender: NextPlaceRecommender | None = runtime.active_models.get_model("next", status, wait=wait)
    if recommender is None:
        return None
    try:
        with runtime.read_index(status, wait=wait) as visit_index:
            user_index = visit_index.users.get_index(user)
            query_time = request.resolve_time(visit_index, user_index)
            return recommender.recommend_as_rows(visit_index, user_index, request), query_time
    except IndexBusyError:
        return None


def recommend_for_all(runtime: WorkspaceRuntime, request: NextPlaceRequest, cluster: ClusterTarget) -> Parts:
    recommender = runtime.active_models.get_model("next", runtime.database.get_status())
    return recommend_for_all_users(BatchInputs(runtime.copy_index(), recommender), request, cluster)
