"""The arrays of the visit index, and the two kernels that modify them.

`append_visits` adds visits to the end of a user's list and `truncate_visits` is its exact inverse: every
aggregate is an integer, and every list has a fixed order. Any sequence of the two therefore equals a rebuild.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sojourn.core.geo import POSITION_FIELDS
from sojourn.core.jit import jit_helper, jit_kernel
from sojourn.core.local_time import EPOCH_WEEK_MINUTE, HOUR_US, MINUTE_US, MINUTES_PER_DAY, MINUTES_PER_WEEK
from sojourn.index.ragged_array import SpanRecord
from sojourn.index.vocabulary import NO_INDEX

NO_CATEGORY = 0
# A visit counts as residential if it is private, lasts this long, or starts between these local hours.
MIN_RESIDENTIAL_DURATION_US = 6 * HOUR_US
NIGHT_START_HOUR, NIGHT_END_HOUR = 22, 6
CATEGORY_TRANSITION_SLOTS = 1 << 18
LATEST_TIME_COUNT = 3

# `minute` and `category` are copied from the place, so that `truncate_visits` subtracts what `append_visits`
# added even if the place's attributes have changed since.
VISIT_DTYPE = np.dtype(
    [
        ("time", "i8"),
        ("user", "i4"),
        ("place", "i4"),
        ("category", "i4"),
        ("minute", "i2"),
        ("long_or_private", "?"),
    ],
    align=True,
)
PLACE_VISIT_DTYPE = np.dtype(
    [
        ("time", "i8"),
        ("user", "i4"),
        ("origin", "i4"),
        ("destination", "i4"),
        ("minutes_before", "u2"),
        ("minutes_after", "u2"),
    ],
    align=True,
)
PLACE_DTYPE = np.dtype(
    [
        ("id_hash", "i8"),
        *POSITION_FIELDS,
        ("listed", "?"),
        ("private", "?"),
        ("closed", "?"),
        ("public_category", "?"),
        ("category", "i4"),
        ("zone", "i4"),
    ],
    align=True,
)
VISIT_COUNTS_DTYPE = np.dtype(
    [
        ("visits", "i4"),
        ("visitors", "i4"),
        ("weekend", "i4"),
        ("residential", "i4"),
        ("residential_visitors", "i4"),
        ("hours", "i4", 24),
    ]
)


class VisitRecord(Protocol):
    time: int
    user: int
    place: int
    category: int
    minute: int  # The local minute of the week.
    long_or_private: bool


class PlaceVisitRecord(Protocol):
    """A visit in its place's list, with the user's previous and next place and the gaps to those visits."""

    time: int
    user: int
    origin: int
    destination: int
    minutes_before: int
    minutes_after: int


class PositionRecord(Protocol):
    lat: float
    lon: float
    x: float
    y: float
    z: float
    located: bool


class PlaceRecord(PositionRecord, Protocol):
    id_hash: int  # The hash of the place's id.
    listed: bool  # Whether it is in the catalogue.
    private: bool
    closed: bool
    public_category: bool  # Whether enough users gave it a clearly public category.
    category: int
    zone: int


class VisitCountsRecord(Protocol):
    """The counts of a place or a category. A category's `visitors` is the sum over its places."""

    visits: int
    visitors: int
    weekend: int
    residential: int
    residential_visitors: int  # The visitors whose first visit was residential.
    hours: NDArray[np.int32]


class IndexArrays(NamedTuple):
    """The arrays that kernels read.

    An array may be padded with zeros, which read as users without visits and places that are not visible.
    """

    user_id_hashes: NDArray[np.int64]
    visit_spans: NDArray[Any]
    visits: NDArray[Any]
    friend_spans: NDArray[Any]
    friends: NDArray[np.int32]
    places: NDArray[Any]
    place_visit_spans: NDArray[Any]
    place_visits: NDArray[Any]
    place_visit_counts: NDArray[Any]
    cells: NDArray[np.int64]
    cell_places: NDArray[np.int32]
    category_id_hashes: NDArray[np.int64]
    category_visit_counts: NDArray[Any]
    category_transitions: NDArray[np.int32]
    latest_time: NDArray[np.int64]  # The users' latest last-visit times, descending and padded with 0.


@jit_helper
def get_ragged_row(spans: NDArray[Any], entries: NDArray[Any], row: int) -> NDArray[Any]:
    """Return a view of the entries of `row`, which is empty for `NO_INDEX`."""
    if row == NO_INDEX:
        return entries[0:0]
    return entries[spans[row].start : spans[row].start + spans[row].length]


@jit_helper
def get_last_entries(entries: NDArray[Any], count: int) -> NDArray[Any]:
    return entries[max(len(entries) - count, 0) :]


@jit_helper
def count_entries_until(entries: NDArray[Any], time: int) -> int:
    """Count the `entries`, sorted by time, that are not later than `time`."""
    low, high = 0, len(entries)
    if high == 0 or entries[high - 1].time <= time:
        return high
    while low < high:
        middle = (low + high) // 2
        if entries[middle].time <= time:
            low = middle + 1
        else:
            high = middle
    return low


@jit_helper
def is_weekend(minute: int) -> bool:
    return minute >= 5 * MINUTES_PER_DAY


@jit_helper
def get_hour_of_day(minute: int) -> int:
    return minute // 60 % 24


@jit_helper
def compute_local_day(time: Any, minute: Any) -> Any:
    """Compute the local day number from an instant and its local minute of the week. Accepts arrays."""
    utc_minute = time // MINUTE_US
    utc_offset_minutes = (
        minute - utc_minute - EPOCH_WEEK_MINUTE + MINUTES_PER_DAY
    ) % MINUTES_PER_WEEK - MINUTES_PER_DAY
    return (utc_minute + utc_offset_minutes) // MINUTES_PER_DAY


@jit_helper
def compute_category_transition_slot(
    category_id_hashes: NDArray[np.int64], origin: int, destination: int
) -> int:
    """Hash a pair of category indices into a fixed-size table, so that any number of categories fits."""
    return int(
        (category_id_hashes[origin] ^ (category_id_hashes[destination] >> 24))
        & (CATEGORY_TRANSITION_SLOTS - 1)
    )


@jit_helper
def _update_visit_counts(
    visit_counts: VisitCountsRecord, visit: VisitRecord, is_first_visit: bool, sign: int
) -> None:
    minute, hour = visit.minute, get_hour_of_day(visit.minute)
    is_residential = visit.long_or_private or not NIGHT_END_HOUR <= hour < NIGHT_START_HOUR
    visit_counts.residential += sign * is_residential
    visit_counts.residential_visitors += sign * (is_residential and is_first_visit)
    visit_counts.visits += sign
    visit_counts.visitors += sign * is_first_visit
    visit_counts.weekend += sign * is_weekend(minute)
    visit_counts.hours[hour] += sign


@jit_helper
def _has_visited(user_visits: NDArray[Any], place_visits: NDArray[Any], visit: VisitRecord) -> bool:
    """Return whether the user has visited the place, by searching the shorter of the two lists."""
    if len(user_visits) <= len(place_visits):
        for offset in range(len(user_visits)):
            if user_visits[-1 - offset].place == visit.place:
                return True
    else:
        for offset in range(len(place_visits)):
            if place_visits[-1 - offset].user == visit.user:
                return True
    return False


@jit_helper
def _find_place_visit_slot(
    place_visits: NDArray[Any], user_id_hashes: NDArray[np.int64], visit: VisitRecord
) -> int:
    """Find the index or insertion point of `visit` in a list sorted by time and user id hash."""
    slot = count_entries_until(place_visits, visit.time)
    while slot and place_visits[slot - 1].time == visit.time:
        if user_id_hashes[place_visits[slot - 1].user] < user_id_hashes[visit.user]:
            break
        slot -= 1
    return slot


@jit_helper
def _compute_gap_minutes(earlier_visit: VisitRecord, later_visit: VisitRecord) -> int:
    return int(min((later_visit.time - earlier_visit.time) * 60 // HOUR_US, 0xFFFF))


@jit_helper
def _update_aggregates(index_arrays: IndexArrays, visit: VisitRecord, sign: int) -> None:
    """Add (`sign=1`) or subtract (`sign=-1`) the contribution of `visit` to the aggregates.

    `visit` must be in neither the user's list nor the place's list during the call.
    """
    user_visits = get_ragged_row(index_arrays.visit_spans, index_arrays.visits, visit.user)
    is_first_visit = not _has_visited(
        user_visits,
        get_ragged_row(index_arrays.place_visit_spans, index_arrays.place_visits, visit.place),
        visit,
    )
    _update_visit_counts(index_arrays.place_visit_counts[visit.place], visit, is_first_visit, sign)
    _update_visit_counts(index_arrays.category_visit_counts[visit.category], visit, is_first_visit, sign)
    if len(user_visits):
        last_visit = user_visits[-1]
        index_arrays.category_transitions[
            compute_category_transition_slot(
                index_arrays.category_id_hashes, last_visit.category, visit.category
            )
        ] += sign
        place_visits = get_ragged_row(
            index_arrays.place_visit_spans, index_arrays.place_visits, last_visit.place
        )
        departure = place_visits[
            _find_place_visit_slot(place_visits, index_arrays.user_id_hashes, last_visit)
        ]
        departure.destination = visit.place if sign > 0 else NO_INDEX
        departure.minutes_after = _compute_gap_minutes(last_visit, visit) if sign > 0 else 0


@jit_helper
def select_reference(latest_values: Any) -> Any:
    """Select the second of the descending `latest_values`, or the first if the third is 0."""
    return latest_values[1] if latest_values[2] else latest_values[0]


@jit_helper
def update_latest_times(latest_times: NDArray[np.int64], old_time: int, new_time: int) -> None:
    """Advance one user's last time in the descending `latest_times`. `old_time` is 0 for a new user."""
    for index in range(len(latest_times)):
        if new_time > latest_times[index]:
            new_time, latest_times[index] = latest_times[index], new_time
        if new_time == old_time:
            return


@jit_kernel
def append_visits(index_arrays: IndexArrays, visits: NDArray[Any]) -> None:
    """Append `visits`, each no earlier than its user's last visit. Capacity must already be reserved."""
    for visit in visits:
        _update_aggregates(index_arrays, visit, 1)
        user_visits = get_ragged_row(index_arrays.visit_spans, index_arrays.visits, visit.user)
        slot = _find_place_visit_slot(
            get_ragged_row(index_arrays.place_visit_spans, index_arrays.place_visits, visit.place),
            index_arrays.user_id_hashes,
            visit,
        )
        index_arrays.place_visit_spans[visit.place].length += 1
        place_visits = get_ragged_row(index_arrays.place_visit_spans, index_arrays.place_visits, visit.place)
        for index in range(len(place_visits) - 1, slot, -1):
            place_visits[index] = place_visits[index - 1]
        place_visit: PlaceVisitRecord = place_visits[slot]
        place_visit.time, place_visit.user = visit.time, visit.user
        place_visit.origin = user_visits[-1].place if len(user_visits) else NO_INDEX
        place_visit.minutes_before = _compute_gap_minutes(user_visits[-1], visit) if len(user_visits) else 0
        place_visit.destination, place_visit.minutes_after = NO_INDEX, 0
        span: SpanRecord = index_arrays.visit_spans[visit.user]
        index_arrays.visits[span.start + span.length] = visit
        span.length += 1
        update_latest_times(
            index_arrays.latest_time, user_visits[-1].time if len(user_visits) else 0, visit.time
        )


@jit_kernel
def truncate_visits(
    index_arrays: IndexArrays, user_indices: NDArray[np.int32], start_times: NDArray[np.int64]
) -> None:
    """Remove each user's visits at or after the corresponding element of `start_times`."""
    is_latest_time_stale = False
    for index in range(len(user_indices)):
        span = index_arrays.visit_spans[user_indices[index]]
        while span.length and index_arrays.visits[span.start + span.length - 1].time >= start_times[index]:
            span.length -= 1
            visit = index_arrays.visits[span.start + span.length]
            place_visits = get_ragged_row(
                index_arrays.place_visit_spans, index_arrays.place_visits, visit.place
            )
            for slot in range(
                _find_place_visit_slot(place_visits, index_arrays.user_id_hashes, visit),
                len(place_visits) - 1,
            ):
                place_visits[slot] = place_visits[slot + 1]
            index_arrays.place_visit_spans[visit.place].length -= 1
            _update_aggregates(index_arrays, visit, -1)
            is_latest_time_stale |= visit.time >= index_arrays.latest_time[-1]
    if is_latest_time_stale:
        index_arrays.latest_time[:] = 0
        for span in index_arrays.visit_spans:
            if span.length:
                update_latest_times(
                    index_arrays.latest_time, 0, index_arrays.visits[span.start + span.length - 1].time
                )


@jit_helper
def _is_ordered_before(
    visit: VisitRecord, other_visit: VisitRecord, user_id_hashes: NDArray[np.int64], places: NDArray[Any]
) -> bool:
    if visit.user != other_visit.user:
        return bool(user_id_hashes[visit.user] < user_id_hashes[other_visit.user])
    return bool(places[visit.place].id_hash < places[other_visit.place].id_hash)


@jit_kernel
def sort_tied_visits(visits: NDArray[Any], user_id_hashes: NDArray[np.int64], places: NDArray[Any]) -> None:
    """Shell-sort each run of simultaneous visits, in place, by user and place id hash. Runs are short."""
    current_visit, start = np.empty(1, VISIT_DTYPE), 0
    for stop in range(1, len(visits) + 1):
        if stop < len(visits) and visits[stop].time == visits[start].time:
            continue
        gap = stop - start
        while gap > 1:
            gap = max(gap * 5 // 11, 1)
            for index in range(start + gap, stop):
                current_visit[0], slot = visits[index], index
                while slot - gap >= start and _is_ordered_before(
                    current_visit[0], visits[slot - gap], user_id_hashes, places
                ):
                    visits[slot] = visits[slot - gap]
                    slot -= gap
                visits[slot] = current_visit[0]
        start = stop


@jit_kernel
def truncate_ragged_rows(
    spans: NDArray[Any], entries: NDArray[Any], rows: NDArray[np.int32], start_times: NDArray[np.int64]
) -> None:
    """Remove the entries of each of `rows` at or after the corresponding element of `start_times`."""
    for index, row in enumerate(rows):
        spans[row].length = count_entries_until(get_ragged_row(spans, entries, row), start_times[index] - 1)
