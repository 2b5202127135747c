"""The query record, and its resolution against the user's last visit."""

from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sojourn.core.geo import POSITION_FIELDS, UNKNOWN_DISTANCE_M, compute_distance_m, get_position
from sojourn.core.jit import int64, jit_helper, jit_kernel
from sojourn.core.local_time import HOUR_US
from sojourn.index.index_arrays import (
    NO_CATEGORY,
    IndexArrays,
    PlaceRecord,
    PositionRecord,
    VisitRecord,
    get_last_entries,
    get_ragged_row,
    select_reference,
)
from sojourn.index.vocabulary import NO_INDEX

MAX_RECENT_VISITS = 1000  # Bounds the cost of a query for a user with a long history.
MAX_NEAR_DISTANCE_M = 100_000.0  # With `near`, places beyond this distance are excluded.
MAX_NEAR_AGE_HOURS = 1.0


class TimeMode(IntEnum):
    """What is known about the time of the next visit."""

    NEITHER = 0
    NOW = 1
    AT = 2


QUERY_DTYPE = np.dtype(
    [("time", "i8"), ("user", "i4"), ("minute", "i4"), ("mode", "i4"), *POSITION_FIELDS, ("near", "?")],
    align=True,
)


class QueryRecord(PositionRecord, Protocol):
    """A query as the caller states it."""

    time: int
    user: int
    minute: int  # The local minute of the week.
    mode: int  # A `TimeMode`.
    near: bool  # Whether the position fields are set.


class QueryContext(NamedTuple):
    """A query that `resolve_query` has completed from the user's last visit. Models read only this form."""

    time: int
    user: int
    minute: int
    mode: int
    # The caller's position if `near` is set, otherwise that of the user's last place.
    lat: float
    lon: float
    x: float
    y: float
    z: float
    located: bool
    near: bool
    last_place: int
    second_last_place: int
    last_category: int
    last_time: int
    last_minute: int
    gap_hours: float  # From `last_time` to `time`.
    position_age_hours: float


@jit_helper
def get_recent_visits(index_arrays: IndexArrays, user_index: int) -> NDArray[Any]:
    visits = get_ragged_row(index_arrays.visit_spans, index_arrays.visits, user_index)
    return get_last_entries(visits, MAX_RECENT_VISITS)


@jit_kernel
def resolve_query(index_arrays: IndexArrays, query: QueryRecord) -> QueryContext:
    """Complete the time and position of `query` from the user's last visit, without modifying `query`.

    A time before the last visit is raised to the time of that visit, so no visit is hidden.
    """
    visits = get_recent_visits(index_arrays, int64(query.user))
    time, minute, position = query.time, int64(query.minute), get_position(query)
    if len(visits):
        last_visit: VisitRecord = visits[-1]
        last_place, last_category = int64(last_visit.place), int64(last_visit.category)
        last_time, last_minute = last_visit.time, int64(last_visit.minute)
        if query.mode == TimeMode.NEITHER:
            time, minute = last_time, last_minute
        time = max(time, last_time)
        if not query.near:
            position = get_position(index_arrays.places[last_place])
    else:
        if query.mode == TimeMode.NEITHER:
            time = select_reference(index_arrays.latest_time)
        last_place, last_category, last_time, last_minute = NO_INDEX, NO_CATEGORY, time, minute
    gap_hours = (time - last_time) / HOUR_US
    position_age_hours = min(gap_hours, MAX_NEAR_AGE_HOURS) if query.near else gap_hours
    second_last_place = int64(visits[-2].place if len(visits) > 1 else NO_INDEX)
    return QueryContext(
        time=time,
        user=int64(query.user),
        minute=minute,
        mode=int64(query.mode),
        lat=position.lat,
        lon=position.lon,
        x=position.x,
        y=position.y,
        z=position.z,
        located=position.located,
        near=query.near,
        last_place=last_place,
        second_last_place=second_last_place,
        last_category=last_category,
        last_time=last_time,
        last_minute=last_minute,
        gap_hours=gap_hours,
        position_age_hours=position_age_hours,
    )


@jit_helper
def is_within_range(query: QueryContext, place: PlaceRecord) -> bool:
    """Return False if the query has `near` and `place` is known to be beyond `MAX_NEAR_DISTANCE_M`."""
    return not (query.near and MAX_NEAR_DISTANCE_M < compute_distance_m(query, place) < UNKNOWN_DISTANCE_M)
