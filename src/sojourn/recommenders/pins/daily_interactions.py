"""The local days on which each user visited or viewed each place."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core import local_time
from sojourn.core.jit import jit_helper, jit_kernel
from sojourn.index.index_arrays import compute_local_day, get_ragged_row
from sojourn.index.reference_time import compute_reference
from sojourn.index.visit_index import VisitIndex

DAY_ENTRY_DTYPE = np.dtype([("day", "i4"), ("visit_count", "u2"), ("view_count", "u2")])
# One user and one place. `user` indexes `DailyInteractions.user_ids`, and `start:stop` slices its `days`.
PAIR_DTYPE = np.dtype([("user", "i4"), ("place", "i4"), ("start", "i4"), ("stop", "i4")])
# A user's cumulative counts up to and including one active day.
ACTIVE_DAY_DTYPE = np.dtype(
    [("day", "i4"), ("place_day_count", "i4"), ("place_count", "i4"), ("retained_place_count", "i4")]
)
MIN_RETAINED_SPAN_DAYS = 14  # A place is retained once an event follows its first by this many days.
MAX_LOOKBACK_DAYS = 730
MAX_EVENTS_PER_DAY = 0xFFFF


class DayEntryRecord(Protocol):
    day: int
    visit_count: int
    view_count: int


class PairRecord(Protocol):
    user: int
    place: int
    start: int
    stop: int


class ActiveDayRecord(Protocol):
    day: int
    place_day_count: int
    place_count: int
    retained_place_count: int


class UserActivity(NamedTuple):
    user_offsets: NDArray[np.int64]
    active_days: NDArray[Any]


class PinCandidates(NamedTuple):
    """User-place pairs, each with a cutoff day. A pair is scored from the days before its cutoff."""

    pairs: NDArray[Any]
    cutoff_days: NDArray[np.int32]

    def select_rows(self, rows: Any) -> PinCandidates:
        return PinCandidates(self.pairs[rows], self.cutoff_days[rows])


@dataclass
class DailyInteractions:
    """A copy that is independent of the visit index. `pairs` is sorted in the order of `user_ids`."""

    user_ids: pl.Series
    pairs: NDArray[Any]
    days: NDArray[Any]
    places: NDArray[Any]
    category_id_hashes: NDArray[np.int64]

    @classmethod
    def from_visit_index(cls, visit_index: VisitIndex, user_indices: NDArray[Any]) -> Self:
        index_arrays, views = visit_index.index_arrays, visit_index.views.pack_rows(user_indices)
        views.entries["minute"] = visit_index.places.compute_week_minutes(
            views.entries["place"], views.entries["time"]
        )
        pairs, days = _group_events_by_pair(
            index_arrays.visit_spans[user_indices],
            index_arrays.visits,
            views.spans,
            views.entries,
            len(index_arrays.places),
        )
        user_ids = pl.Series(
            "user", [visit_index.users.ids[user] for user in user_indices.tolist()], pl.String
        )
        return cls(user_ids, pairs, days, index_arrays.places, index_arrays.category_id_hashes)

    @cached_property
    def user_activity(self) -> UserActivity:
        return UserActivity(*_compute_user_activity(self.pairs, self.days, len(self.user_ids)))

    def iter_partitions(self, pair_count: int) -> Iterator[Self]:
        """Yield at least one partition of about `pair_count` pairs, without splitting a user."""
        users = self.pairs["user"]
        ends = {bisect_right(users, user) for user in users[pair_count - 1 :: pair_count]} - {len(users)}
        for pairs in np.split(self.pairs, sorted(ends)):
            yield replace(self, pairs=pairs)

    def find_later_cutoffs(self, cutoff_day: int) -> dict[int, int]:
        """Map each user with an event on or after `cutoff_day` to the day after their last event."""
        last_days = self.days["day"][self.pairs["stop"] - 1]
        later_rows = np.flatnonzero(last_days >= cutoff_day)
        later_rows = later_rows[np.argsort(last_days[later_rows])]
        return dict(
            zip(self.pairs["user"][later_rows].tolist(), (last_days[later_rows] + 1).tolist(), strict=True)
        )

    def count_events_before(self, day: int) -> int:
        return int(_count_events_before(self.pairs, self.days, day))

    def select_candidates(self, cutoff_day: int, window: int) -> PinCandidates:
        """Select the pairs with an event in the `window` days before `cutoff_day`."""
        pairs = _select_active_pairs(self.pairs, self.days, cutoff_day - window, cutoff_day)
        return PinCandidates(pairs, np.full(len(pairs), cutoff_day, np.int32))


def encode_pairs(users: NDArray[Any], places: NDArray[Any]) -> NDArray[np.int64]:
    """Encode each index into `DailyInteractions.user_ids` and its place index as one integer."""
    codes: NDArray[np.int64] = users.astype(np.int64) << 32 | places
    return codes


def get_active_users(visit_index: VisitIndex) -> NDArray[np.int64]:
    """Return the indices of the users with a visit or a view, sorted by user id."""
    user_indices = np.flatnonzero(
        visit_index.index_arrays.visit_spans["length"] + visit_index.views.spans["length"]
    )
    return np.array(sorted(user_indices.tolist(), key=visit_index.users.ids.__getitem__), np.int64)


def resolve_cutoff_day(visit_index: VisitIndex, as_of: date | str | None) -> int:
    """Parse `as_of`. The default is the day after the reference time of the visits and views."""
    if as_of is not None:
        return local_time.parse_day(as_of, "as_of")
    return compute_reference(visit_index, include_views=True).cutoff_day


@jit_helper
def count_days_before(days: NDArray[Any], day: int) -> int:
    low, high = 0, len(days)
    if high == 0 or days[high - 1].day < day:
        return high
    while low < high:
        middle = (low + high) // 2
        if days[middle].day < day:
            low = middle + 1
        else:
            high = middle
    return low


@jit_helper
def slice_days(days: NDArray[Any], start_day: int, stop_day: int) -> NDArray[Any]:
    return days[count_days_before(days, start_day) : count_days_before(days, stop_day)]


@jit_kernel
def count_days_between(
    pairs: NDArray[Any], days: NDArray[Any], start_day: int, stop_day: int
) -> NDArray[np.int32]:
    counts = np.zeros(len(pairs), np.int32)
    for row, pair in enumerate(pairs):
        for entry in range(pair.start, pair.stop):
            counts[row] += start_day <= days[entry].day < stop_day
    return counts


@jit_kernel
def _select_active_pairs(
    pairs: NDArray[Any], days: NDArray[Any], start_day: int, stop_day: int
) -> NDArray[Any]:
    counts, active_pairs, active_count = (
        count_days_between(pairs, days, start_day, stop_day),
        np.empty_like(pairs),
        0,
    )
    for row in range(len(pairs)):
        active_pairs[active_count] = pairs[row]
        active_count += counts[row] > 0
    return active_pairs[:active_count]


@jit_kernel
def _count_events_before(pairs: NDArray[Any], days: NDArray[Any], day: int) -> int:
    event_count = 0
    for pair in pairs:
        for entry in slice_days(days[pair.start : pair.stop], -1, day):
            event_count += entry.visit_count + entry.view_count
    return event_count


@jit_kernel
def _group_events_by_pair(
    visit_spans: NDArray[Any],
    visits: NDArray[Any],
    view_spans: NDArray[Any],
    views: NDArray[Any],
    place_count: int,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Counting-sort each user's events by place. Several events on one day leave unused day entries."""
    event_count = visit_spans["length"].sum() + view_spans["length"].sum()
    pairs, days, pair_index_by_place = (
        np.empty(event_count, PAIR_DTYPE),
        np.empty(event_count, DAY_ENTRY_DTYPE),
        np.zeros(place_count, np.int32),
    )
    pair_count = day_offset = 0
    for user in range(len(visit_spans)):
        user_visits, user_views, first_pair = (
            get_ragged_row(visit_spans, visits, user),
            get_ragged_row(view_spans, views, user),
            pair_count,
        )
        for events in (user_visits, user_views):
            for event in events:
                row = pair_index_by_place[event.place]
                if not (first_pair <= row < pair_count and pairs[row].place == event.place):
                    row = pair_index_by_place[event.place] = pair_count
                    pairs[row].user, pairs[row].place, pairs[row].stop = user, event.place, 0
                    pair_count += 1
                pairs[row].stop += 1
        for pair in pairs[first_pair:pair_count]:
            pair.start, pair.stop, day_offset = day_offset, day_offset, day_offset + pair.stop
        visit_index = view_index = 0
        while visit_index < len(user_visits) or view_index < len(user_views):
            is_visit = view_index == len(user_views) or (
                visit_index < len(user_visits)
                and user_visits[visit_index].time <= user_views[view_index].time
            )
            event = user_visits[visit_index] if is_visit else user_views[view_index]
            _record_event(
                pairs[pair_index_by_place[event.place]],
                days,
                compute_local_day(event.time, event.minute),
                is_visit,
            )
            visit_index, view_index = visit_index + is_visit, view_index + (not is_visit)
    return pairs[:pair_count], days


@jit_helper
def _record_event(pair: PairRecord, days: NDArray[Any], day: int, is_visit: bool) -> None:
    if pair.start == pair.stop or days[pair.stop - 1].day < day:
        days[pair.stop].day, days[pair.stop].visit_count, days[pair.stop].view_count = day, 0, 0
        pair.stop += 1
    entry: DayEntryRecord = days[pair.stop - 1]
    entry.visit_count += is_visit and entry.visit_count < MAX_EVENTS_PER_DAY
    entry.view_count += not is_visit and entry.view_count < MAX_EVENTS_PER_DAY


@jit_kernel
def _compute_user_activity(
    pairs: NDArray[Any], days: NDArray[Any], user_count: int
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    # Each code sorts by day. Bit 1 marks a pair's first day, and bit 0 its first retained day.
    day_codes = np.empty((pairs["stop"] - pairs["start"]).sum(), np.int64)
    user_offsets, active_days = np.zeros(user_count + 1, np.int64), np.empty(len(day_codes), ACTIVE_DAY_DTYPE)
    row = active_day_count = 0
    for user in range(user_count):
        code_count = 0
        while row < len(pairs) and pairs[row].user == user:
            pair_days = days[pairs[row].start : pairs[row].stop]
            retained_index = count_days_before(pair_days, pair_days[0].day + MIN_RETAINED_SPAN_DAYS)
            for index in range(len(pair_days)):
                day_codes[code_count] = (
                    4 * pair_days[index].day + 2 * (index == 0) + (index == retained_index)
                )
                code_count += 1
            row += 1
        day_codes[:code_count].sort()
        place_count = retained_place_count = 0
        for index in range(code_count):
            active_day_count += index == 0 or day_codes[index] >> 2 != day_codes[index - 1] >> 2
            place_count += day_codes[index] >> 1 & 1
            retained_place_count += day_codes[index] & 1
            totals: ActiveDayRecord = active_days[active_day_count - 1]
            totals.day, totals.place_day_count = day_codes[index] >> 2, index + 1
            totals.place_count, totals.retained_place_count = place_count, retained_place_count
        user_offsets[user + 1] = active_day_count
    return user_offsets, active_days[:active_day_count]
