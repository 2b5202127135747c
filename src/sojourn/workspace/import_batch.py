"""Stores validated tables in the database as one atomic batch."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import polars as pl
from sqlalchemy import Connection

from sojourn.core import progress, tables
from sojourn.core.errors import InputError
from sojourn.core.reports import Reports
from sojourn.execution.shuffle import Shuffle
from sojourn.io.options import LOCAL_TIMEZONE, ReadConfig
from sojourn.io.reading import Data
from sojourn.storage import (
    dirty_markers,
    hidden_pins,
    impressions,
    inserts,
    timeline_rows,
    tombstones,
    trajectories,
)
from sojourn.storage.batches import Batch, open_batch
from sojourn.storage.database import Database
from sojourn.workspace import erasure


@dataclass(frozen=True)
class Imported:
    """The changes that an import made. Rows that were already stored, and duplicates, are not counted."""

    fixes: int
    visits: int
    places: int
    closed_places: int
    friendships: int
    report: Reports
    stays: int = 0  # The total stay count of the users whose stays were derived again.
    feedback: int = 0  # Impressions that are new, or have a new outcome.
    hidden_pins: int = 0

    def __str__(self) -> str:
        counts = {
            "new fixes": self.fixes,
            "new visits": self.visits,
            "places added or changed": self.places,
            "places closed": self.closed_places,
            "new friendships": self.friendships,
            "feedback rows added or changed": self.feedback,
            "new hidden pins": self.hidden_pins,
        }
        event_count = sum(report.kept for report in self.report if report.table in ("fixes", "visits"))
        counts["duplicate rows"] = event_count - self.fixes - self.visits
        summary = ", ".join(f"{count:,} {label}" for label, count in counts.items() if count > 0)
        stay_summary = f" The users with new fixes now have {self.stays:,} stays." if self.fixes else ""
        return f"{self.report}\n{summary or 'Nothing new'}.{stay_summary}"


def validate_import_data(data: Data, *, close_missing: bool) -> None:
    if len(data.stops) and data.fixes.is_empty():
        raise InputError("A workspace does not store labelled stops. Pass them to `sojourn evaluate stays`.")
    for name in ("posts", "series", "edges"):
        if len(getattr(data, name)):
            source = next(report.source for report in data.report if report.table == name)
            raise InputError(
                f"{source} contains {name}, which a workspace does not store. "
                "If the table type was detected incorrectly, set `table`.",
                field="table",
            )
    if close_missing and data.places.is_empty():
        raise InputError(
            "`close_missing` requires a table of places, but the input has none.", field="close_missing"
        )
    if close_missing and any(report.left_out for report in data.report if report.table == tables.PLACES.name):
        raise InputError(
            f"`close_missing` would close the places of rejected rows. Fix those rows first.\n{data.report}",
            field="close_missing",
        )


def store_data(
    database: Database, data: Data, spool: Shuffle | None, *, close_missing: bool, timezone: str | None
) -> tuple[Imported, int | None]:
    """Store `data` and the fixes in `spool`. `timezone` becomes the workspace's zone if it has none.

    Returns:
        The counts, and the id of the batch, or None if nothing was written.
    """
    validate_import_data(data, close_missing=close_missing)
    zone = ReadConfig(timezone=timezone).timezone
    erasure_count = database.get_status().erasures
    if erasure_count:
        with database.begin_read() as connection:
            data = erasure.filter_erased_data(connection, data)
            if len(data.feedback) or len(data.hidden_pins):
                data = _filter_erased_preferences(connection, data)
    with open_batch(database) as batch:
        changed_place_count, closed_place_count = (
            inserts.add_places(batch, data.places, close_missing=close_missing)
            if len(data.places)
            else (0, 0)
        )
        visit_count = inserts.add_visits(batch, data.visits) if len(data.visits) else 0
        friendship_count = inserts.add_friends(batch, data.friends) if len(data.friends) else 0
        fix_count = _add_fixes(batch, data, spool)
        if len(data.corrections):
            place = pl.when(~pl.col("deleted").fill_null(False)).then(pl.col("place").fill_null(""))
            corrections = data.corrections.select("user", pl.col("start", "end").to_physical(), place)
            batch.add_publish_hook(partial(timeline_rows.add_corrections, corrections.rows()))
        feedback_count, pin_count = (
            _add_feedback(batch, data.feedback),
            _add_hidden_pins(batch, data.hidden_pins),
        )
        if (
            changed_place_count
            or visit_count
            or friendship_count
            or fix_count
            or feedback_count
            or pin_count
            or len(data.corrections)
        ):
            batch.add_publish_hook(partial(_raise_if_erased, data, spool, erasure_count))
        if zone and zone != LOCAL_TIMEZONE and database.get_status().timezone is None:
            inserts.set_timezone(batch, zone)
    imported = Imported(
        fix_count,
        visit_count,
        changed_place_count,
        closed_place_count,
        friendship_count,
        data.report,
        feedback=feedback_count,
        hidden_pins=pin_count,
    )
    return imported, batch.id


def _filter_erased_preferences(connection: Connection, data: Data) -> Data:
    """Reject feedback and hidden pins that date from before their user's erasure.

    A hidden pin has no time, so it takes that of the user's last visit to the place in `data`, or else 0.
    """
    last_visits = data.visits.group_by("user", "place").agg(pl.col("time").max())
    pins = data.hidden_pins.join(last_visits, on=["user", "place"], how="left")
    pins = pins.with_columns(pl.col("time").to_physical().fill_null(0))
    return replace(
        data,
        feedback=erasure.filter_erased_rows(connection, data.feedback, tables.FEEDBACK.name, data.report),
        hidden_pins=erasure.filter_erased_rows(connection, pins, tables.HIDDEN_PINS.name, data.report).drop(
            "time"
        ),
    )


def _add_feedback(batch: Batch, feedback: pl.DataFrame) -> int:
    """Return the number of rows that are new or change an outcome."""
    if feedback.is_empty():
        return 0
    distinct_feedback = feedback.group_by("user", "time", "category").agg(pl.all().drop_nulls().last())
    rows = distinct_feedback.with_columns(pl.col("time", "last_visit").to_physical().fill_null(0)).to_dicts()
    with batch.database.begin_read() as connection:
        changed_rows = list(chain(*impressions.find_changed_rows(connection, rows)))
    if changed_rows:
        batch.add_publish_hook(partial(impressions.import_rows, changed_rows))
    return len(changed_rows)


def _add_hidden_pins(batch: Batch, pins: pl.DataFrame) -> int:
    """Return the number of new rows."""
    if pins.is_empty():
        return 0
    with batch.database.begin_read() as connection:
        new_pairs = hidden_pins.find_new_pairs(connection, pins.select("user", "place").rows())
    if new_pairs:
        batch.add_publish_hook(partial(hidden_pins.import_pairs, new_pairs))
    return len(new_pairs)


def _raise_if_erased(
    data: Data, spool: Shuffle | None, erasure_count: int, connection: Connection, _: int
) -> int:
    """Abort the batch if any of its users or places was erased while it was being written."""
    user_tables = (data.visits, data.fixes, data.friends, data.corrections, data.feedback, data.hidden_pins)
    user_columns = (rows["user"] for rows in user_tables)
    users = chain(*user_columns, data.friends["friend"], spool.users if spool else ())
    tombstones.raise_if_erased_since(connection, erasure_count, "user", users)
    tombstones.raise_if_erased_since(connection, erasure_count, "place", data.places["place"])
    return 0


def _add_fixes(batch: Batch, data: Data, spool: Shuffle | None) -> int:
    added_count = trajectories.add_fixes(batch, data.fixes) if len(data.fixes) else 0
    if spool is not None and spool.fix_count:
        with progress.track_step("Storing fixes", spool.fix_count) as advance:
            for fixes in spool.iter_blocks():
                with batch.database.begin_read() as connection:
                    accepted_fixes = erasure.filter_erased_rows(
                        connection, fixes, tables.FIXES.name, data.report
                    )
                added_count += trajectories.add_fixes(batch, accepted_fixes) if len(accepted_fixes) else 0
                advance(len(fixes))
    if added_count:
        batch.add_publish_hook(dirty_markers.mark_new_fixes)
    return added_count
