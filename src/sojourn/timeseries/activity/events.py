"""Countable visits and posts, and the privacy rules that apply to them."""

import logging
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Any, TypedDict, Unpack

import numpy as np
import polars as pl

from sojourn.core import tables
from sojourn.core.errors import InputError, TooLittleDataError
from sojourn.core.keywords import validate_keywords
from sojourn.core.local_time import get_timezone, parse_timestamp, to_instant
from sojourn.io.column_matching import find_known_columns
from sojourn.io.frame_conversion import get_column_names
from sojourn.io.options import LOCAL_TIMEZONE, ReadConfig
from sojourn.io.reading import Data
from sojourn.io.table_validation import validate_frame
from sojourn.timeseries.activity.counting import count_events
from sojourn.timeseries.activity.defaults import compute_default_period, compute_default_zone
from sojourn.timeseries.activity.graphs import build_edges
from sojourn.timeseries.activity.nodes import DEFAULT_H3_RESOLUTION, assign_nodes, summarise_nodes
from sojourn.timeseries.activity.user_thresholds import MIN_USERS_PER_NODE, is_common_column
lazy from sojourn.index.visibility import compute_countable_mask
lazy from sojourn.index.visit_index import VisitIndex, build_visit_index

_EVENT_SCHEMA = pl.Schema(
    {**tables.POSTS.columns, **dict.fromkeys(("place", "name", "category"), pl.String())}
)


class ActivityOptions(TypedDict, total=False):
    by: str | None  # The node type: area, place, category or topic.
    every: str | timedelta  # The step length, such as 15min, 1h, 1d, 1w or 1mo.
    resolution: int  # The H3 resolution of areas.
    since: date | str | None  # The inclusive start of the period that the data covers, if known.
    until: date | str | None  # The exclusive end of that period.
    timezone: str | None  # The time zone of days and weeks. The default is that of most users.


@validate_keywords
@dataclass(frozen=True)
class Events:
    """Visits and posts from which series, graphs and rules are built.

    `notes` accumulates a message for each exclusion, at construction and in every later method call.
    """

    rows: pl.DataFrame
    zone: str
    notes: list[str] = field(default_factory=list)
    is_period_selected: bool = False  # True after `during`, so that the default period is not applied again.

    def activity(self, **options: Unpack[ActivityOptions]) -> pl.DataFrame:
        """Count events per node and step.

        Args:
            **options: The fields of `ActivityOptions`. The default step is one hour.

        Returns:
            A series of `node`, local `time` and `value` for every node and step. `value` is null in a gap.

        Raises:
            InputError: An option is invalid, or the series exceeds the size limit.
            TooLittleDataError: The period has no events, or no node meets the privacy thresholds.

        Example:
            >>> series = events.activity(by="category", every="1d")
        """
        events = self.in_zone(options.get("timezone"))
        period = options.get("since"), options.get("until")
        rows = events.during(*period).labelled(
            options.get("by"), options.get("resolution", DEFAULT_H3_RESOLUTION)
        )
        series, notes = count_events(
            rows, options.get("every", "1h"), events.zone, *map(events._parse_instant, period)
        )
        self.note(notes)
        return series

    def nodes(self, *, by: str | None = None, resolution: int = DEFAULT_H3_RESOLUTION) -> pl.DataFrame:
        """List the nodes that meet the privacy thresholds.

        Args:
            by: The node type: area, place, category or topic. See `kind_of_node` for the default.
            resolution: The H3 resolution of areas.

        Returns:
            One row per `node`, with `name`, `lat`, `lon` and the numbers of `events` and `users`.

        Raises:
            InputError: `by` or `resolution` is invalid.
            TooLittleDataError: No node meets the privacy thresholds.

        Example:
            >>> areas = events.nodes(by="area", resolution=7)
        """
        return summarise_nodes(self.labelled(by, resolution), self.kind_of_node(by))

    def edges(
        self,
        kind: str | None = None,
        *,
        by: str | None = None,
        resolution: int = DEFAULT_H3_RESOLUTION,
        until: date | str | None = None,
        interval: str | timedelta | None = None,
    ) -> pl.DataFrame:
        """Build a weighted graph of the nodes.

        Args:
            kind: The graph type: distance, flow or cooccurrence. The default is distance for nodes with
                coordinates, and otherwise cooccurrence.
            by: The node type: area, place, category or topic. See `kind_of_node` for the default.
            resolution: The H3 resolution of areas.
            until: Only events before this time are used.
            interval: Build one flow or cooccurrence graph per interval of this length.

        Returns:
            Edges with `source`, `target` and `weight`, and `time` if `interval` is set.

        Raises:
            InputError: An argument is invalid, or the events lack the users or coordinates for `kind`.
            TooLittleDataError: The period has no events, or no node meets the privacy thresholds.

        Example:
            >>> weekly_flows = events.edges("flow", by="category", interval="1w")
        """
        rows, _ = assign_nodes(self._select_period(None, until)[0], self.kind_of_node(by), resolution)
        return build_edges(rows, kind, self.kind_of_node(by), interval, self.zone)

    def kind_of_node(self, by: str | None) -> str:
        """Validate a node type, or select the default.

        Args:
            by: The node type. None selects the first of topic, area, place and category with five users.

        Returns:
            The node type.

        Raises:
            InputError: `by` is unknown, or no event has a value for it.
            TooLittleDataError: There are no events.

        Example:
            >>> events.kind_of_node(None)
            'area'
        """
        columns_by_type = {"topic": "topic", "area": "lat", "place": "place", "category": "category"}
        available_types = [
            node_type for node_type, column in columns_by_type.items() if self.rows[column].count()
        ]
        if by is not None and by not in columns_by_type:
            raise InputError(f"`by` must be area, place, category or topic, not '{by}'.", field="by")
        if not available_types:
            raise TooLittleDataError(" ".join(["There are no events to count.", *self.notes]))
        if by is not None and by not in available_types:
            raise InputError(
                f"No event has a{'n' * (by == 'area')} {by}. "
                f"Set `by` to one of: {', '.join(available_types)}.",
                field="by",
            )
        return by or next(
            (
                node_type
                for node_type in available_types
                if is_common_column(self.rows, columns_by_type[node_type])
            ),
            available_types[0],
        )

    def labelled(self, by: str | None, resolution: int) -> pl.DataFrame:
        """Assign the events of the period to nodes, and drop nodes with too few users or a dominant user.

        Args:
            by: The node type: area, place, category or topic. See `kind_of_node` for the default.
            resolution: The H3 resolution of areas.

        Returns:
            The event rows with a `node` column. A post has one row per topic if the nodes are topics.

        Raises:
            InputError: `by` or `resolution` is invalid.
            TooLittleDataError: No node meets the privacy thresholds.

        Example:
            >>> rows = events.labelled("area", 8)
        """
        rows, notes = assign_nodes(self.during(None, None).rows, self.kind_of_node(by), resolution)
        self.note(notes)
        return rows

    def in_zone(self, timezone: str | None) -> Events:
        """Change the time zone that defines local days and weeks.

        Args:
            timezone: An IANA time zone name, or None to keep the current zone.

        Returns:
            The same events in that time zone.

        Raises:
            InputError: `timezone` is not a time zone.

        Example:
            >>> events.in_zone("Asia/Tokyo").zone
            'Asia/Tokyo'
        """
        return self if timezone is None else replace(self, zone=get_timezone(timezone).key)

    def note(self, notes: list[str]) -> None:
        """Append new messages to the `notes` attribute, and log each as a warning.

        Args:
            notes: The messages. Those already recorded are skipped.

        Example:
            >>> events.note(["The sensor was replaced in March."])
        """
        for note in notes:
            if note not in self.notes:
                self.notes.append(note)
                logging.getLogger("sojourn").warning("%s", note)

    def _parse_instant(self, timestamp: date | str | None) -> int | None:
        return None if timestamp is None else to_instant(parse_timestamp(timestamp), self.zone)

    def during(self, since: date | str | None, until: date | str | None) -> Events:
        """Select the events of a period.

        A time without a zone is local. A bound of None is taken from the default period, which excludes
        outlying dates.

        Args:
            since: The inclusive start.
            until: The exclusive end.

        Returns:
            The events of that period.

        Raises:
            InputError: A bound is not a valid time.
            TooLittleDataError: No event lies in the period.

        Example:
            >>> january = events.during("2025-01-01", "2025-02-01")
        """
        rows, notes = self._select_period(since, until)
        self.note(notes)
        return replace(self, rows=rows, is_period_selected=True)

    def _select_period(
        self, since: date | str | None, until: date | str | None
    ) -> tuple[pl.DataFrame, list[str]]:
        start = self._parse_instant(since)
        end = self._parse_instant(until)
        time = pl.col("time").to_physical()
        rows = self.rows if start is None else self.rows.filter(time >= start)
        rows = rows if end is None else rows.filter(time < end)
        if len(self.rows) and rows.is_empty():
            first, last = (f"{time:%Y-%m-%d}" for time in self.rows["time"].sort().gather([0, -1]))
            raise TooLittleDataError(
                f"No event lies between `since` and `until`. The events span {first} to {last}."
            )
        if self.is_period_selected or rows.is_empty():
            return rows, []
        first_time, last_time = compute_default_period(rows.select("user", "time").sort("time", "user"))
        period_rows = rows.filter(
            (time >= first_time) | (start is not None), (time <= last_time) | (end is not None)
        )
        if not (outlier_count := len(rows) - len(period_rows)):
            return rows, []
        first, last = period_rows["time"].sort().gather([0, -1]).dt.convert_time_zone(self.zone)
        return period_rows, [
            f"{outlier_count:,} events are outside the default period ({first:%Y-%m-%d %H:%M} to "
            f"{last:%Y-%m-%d %H:%M}) and are excluded, because too few users were active then. "
            "Set `since` and `until` to include them."
        ]


@validate_keywords
def events_of(data: Any, *, timezone: str | None = None) -> Events:
    """Build events from visits, posts or fixes.

    Args:
        data: The result of `sojourn.read`, or a frame of posts or visits.
        timezone: The time zone of times without one, as for `sojourn.read`. A named zone other than UTC also
            defines local days and weeks.

    Returns:
        The events, without visits to private places.

    Raises:
        InputError: `data` is not a valid table, or `timezone` is not a time zone.

    Example:
        >>> events = sojourn.events_of(sojourn.simulate_city())
    """
    if not isinstance(data, Data):
        table = (
            tables.VISITS
            if "place" in find_known_columns(get_column_names(data), ReadConfig())
            else tables.POSTS
        )
        rows = validate_frame(data, table, {"timezone": timezone})[0]
        data = Data(visits=rows) if table == tables.VISITS else Data(posts=rows)
    visit_rows, private_count = _select_countable_visits(build_visit_index(data.visits, data.places))
    zone = get_timezone(timezone).key if timezone and timezone.lower() != LOCAL_TIMEZONE else None
    events = _build_events([visit_rows, data.posts, data.fixes.drop("accuracy_m")], private_count, "UTC")
    if len(data.fixes):
        events.note(
            ["Each fix counts as one event. To count visits instead, import the fixes into a workspace."]
        )
    return events if zone in (None, "UTC") else events.in_zone(zone)


def build_events_from_index(visit_index: VisitIndex) -> Events:
    rows, private_count = _select_countable_visits(visit_index)
    return _build_events([rows], private_count, visit_index.places.workspace_zone)


def _select_countable_visits(visit_index: VisitIndex) -> tuple[pl.DataFrame, int]:
    """Return the visits that aggregates may count, and the number of the others.

    A place that is not public still counts towards its area while it has too few visitors to be a node.
    """
    visits = visit_index.get_visit_log()
    is_countable = compute_countable_mask(visit_index.index_arrays, MIN_USERS_PER_NODE)
    countable_visits = visits[is_countable[visits["place"]]]
    places = pl.DataFrame(
        visit_index.places.to_columns(np.arange(len(visit_index.places.ids), dtype=np.int32))
    )
    users = pl.Series(visit_index.users.ids).gather(np.ascontiguousarray(countable_visits["user"]))
    times = pl.Series(np.ascontiguousarray(countable_visits["time"])).cast(tables.INSTANT_DTYPE)
    rows = places[np.ascontiguousarray(countable_visits["place"])].with_columns(user=users, time=times)
    return rows, len(visits) - len(countable_visits)


def _build_events(frames: list[pl.DataFrame], private_count: int, fallback_zone: str) -> Events:
    rows = pl.concat([pl.DataFrame(schema=_EVENT_SCHEMA), *frames], how="diagonal").sort(pl.all())
    events = Events(rows, compute_default_zone(rows, fallback_zone))
    events.note([f"{private_count:,} visits to private places are excluded."] * bool(private_count))
    return events
