"""The workspace's reference time, which every default that depends on the end of the data uses.

It is the second latest of the users' last visit times, so no user can move it past the latest visit of the
other users. With one or two users, it is the latest.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core import local_time
from sojourn.core.jit import int64, jit_kernel
from sojourn.core.local_time import DAY_US
from sojourn.index.index_arrays import (
    LATEST_TIME_COUNT,
    get_ragged_row,
    select_reference,
    update_latest_times,
)
from sojourn.index.visit_index import VisitIndex

MAX_LIVE_AGE = 7 * DAY_US


class Reference(NamedTuple):
    time: int  # 0 in an empty workspace.
    cutoff_day: int  # The day number after the reference's local day.


def is_live(reference_time: int) -> bool:
    """Return whether `reference_time` is at most `MAX_LIVE_AGE` before the current time."""
    return local_time.get_current_time() - reference_time <= MAX_LIVE_AGE


def get_reference_time(visit_index: VisitIndex) -> int:
    """Return the reference time of the visits, in constant time."""
    return int(select_reference(visit_index.latest_time))


def compute_reference(visit_index: VisitIndex, *, include_views: bool) -> Reference:
    """Compute the reference time, and apply the same order statistic to the users' last local days.

    This reads one entry per user, unless all places share a time zone and views are excluded.
    """
    index_arrays, places, views = visit_index.index_arrays, visit_index.places, visit_index.views
    latest_by_zone = np.zeros((len(places.zones), LATEST_TIME_COUNT), np.int64)
    has_one_zone = len(places.zones) == 1 or (
        len(places.zones) == 2 and len(places.cell_places) == len(places.ids)
    )
    if has_one_zone and not (include_views and views.allocated_count):
        latest_by_zone[-1] = index_arrays.latest_time
    else:
        view_spans = views.spans if include_views else np.zeros_like(views.spans)
        _collect_latest_times(
            index_arrays.visit_spans,
            index_arrays.visits,
            view_spans,
            views.entries,
            index_arrays.places,
            latest_by_zone,
        )
    times, days = [0] * LATEST_TIME_COUNT, [0] * LATEST_TIME_COUNT
    for zone_index, index in np.argwhere(latest_by_zone).tolist():
        times.append(int(latest_by_zone[zone_index, index]))
        days.append(local_time.compute_local_day(times[-1], places.get_zone_name(zone_index)) + 1)
    return Reference(*(select_reference(sorted(values, reverse=True)) for values in (times, days)))


def get_user_zone(visit_index: VisitIndex, user_index: int, *, include_views: bool = False) -> str:
    """Return the time zone of the user's last visit, else of their last view, else of the workspace."""
    places, events = visit_index.places, visit_index.get_user_visits(user_index)
    if include_views and not len(events):
        events = visit_index.get_user_views(user_index)
    if not len(events):
        return places.workspace_zone
    return places.get_zone_name(int(places.records["zone"][events[-1]["place"]]))


@jit_kernel
def _collect_latest_times(
    visit_spans: NDArray[Any],
    visits: NDArray[Any],
    view_spans: NDArray[Any],
    views: NDArray[Any],
    places: NDArray[Any],
    latest_by_zone: NDArray[np.int64],
) -> None:
    """Insert the time of each user's last event into the row of that event's time zone."""
    for user_index in range(len(visit_spans)):
        last_time = last_place = 0
        for events in (
            get_ragged_row(visit_spans, visits, user_index),
            get_ragged_row(view_spans, views, user_index),
        ):
            if len(events) and events[-1].time > last_time:
                last_time, last_place = events[-1].time, int64(events[-1].place)
        if last_time:
            update_latest_times(latest_by_zone[places[last_place].zone], 0, last_time)
