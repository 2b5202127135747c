"""Deletes expired fixes, freezes the stays derived from them, and hides them from reads until then."""

from collections.abc import Callable, Collection
from datetime import timedelta

from sqlalchemy import Connection, select, update

from sojourn.core import progress
from sojourn.core.durations import parse_duration
from sojourn.core.errors import InputError
from sojourn.core.keywords import validate_keywords
from sojourn.core.local_time import DAY_US, get_current_time
from sojourn.mobility.trajectory import Trajectory
from sojourn.storage import dirty_markers, schema, timeline_rows, trajectories
from sojourn.storage.batches import iter_chunks
from sojourn.storage.database import Database

MIN_RETENTION, MAX_RETENTION = timedelta(days=1), timedelta(days=36_500)
USERS_PER_COMMIT = 100

_MICROSECOND = timedelta(microseconds=1)
_RETENTION_QUERY = select(schema.status.c.retention)


def read_retention_cutoff(connection: Connection) -> int | None:
    """Return the time in microseconds before which fixes are expired, or None without a retention age.

    The cutoff moves at midnight UTC, so that each trajectory is rewritten at most once a day.
    """
    age_us: int | None = connection.scalar(_RETENTION_QUERY)
    return None if age_us is None else (get_current_time() - age_us) // DAY_US * DAY_US


def read_retained_trajectory(connection: Connection, user: str, cutoff: int | None) -> Trajectory:
    """Read the user's fixes from `cutoff` on. Earlier fixes stay stored until maintenance deletes them."""
    trajectory = trajectories.read_trajectory(connection, user)
    start = 0 if cutoff is None else int(trajectory.time.searchsorted(cutoff))
    return Trajectory._make(column[start:] for column in trajectory)


@validate_keywords
class Retention:
    """The workspace's retention policy for raw fixes, available as `Workspace.retention`."""

    def __init__(self, database: Database, derive_timelines: Callable[[Collection[str]], object]) -> None:
        self._database, self._derive_timelines = database, derive_timelines

    def age(self) -> timedelta | None:
        """Return how long fixes are retained.

        Returns:
            The retention age, or None if fixes are retained indefinitely.

        Example:
            >>> workspace.retention.age()
            datetime.timedelta(days=90)
        """
        with self._database.begin_read() as connection:
            age_us = connection.scalar(_RETENTION_QUERY)
        return None if age_us is None else timedelta(microseconds=age_us)

    def set(self, age: timedelta | str | None) -> int:
        """Set the retention age, and permanently delete older fixes. Their stays and visits remain.

        Args:
            age: A duration from 1 to 36,500 days, such as `"90d"`, or None to retain fixes indefinitely.

        Returns:
            The number of deleted fixes.

        Raises:
            InputError: `age` is not a duration, or is out of range.

        Example:
            >>> deleted_count = workspace.retention.set("90d")
        """
        duration = None if age is None else parse_duration(age, "age")
        if duration is not None and not MIN_RETENTION <= duration <= MAX_RETENTION:
            raise InputError(f"`age` must be from 1 to 36,500 days, not {age!r}.", field="age")
        with self._database.begin_write() as connection:
            connection.execute(update(schema.status).values(retention=duration and duration // _MICROSECOND))
        return self.apply()

    def is_due(self) -> bool:
        """Check for expired fixes that are still stored. Queries and exports do not return them.

        Returns:
            Whether `apply` would find fixes to delete.

        Example:
            >>> workspace.retention.is_due()
            False
        """
        return bool(self._find_users_with_expired_fixes()[0])

    def apply(self) -> int:
        """Permanently delete the fixes that are older than the retention age.

        Returns:
            The number of deleted fixes.

        Example:
            >>> deleted_count = workspace.retention.apply()
        """
        (users, cutoff), deleted_count = self._find_users_with_expired_fixes(), 0
        if users:  # An import may have been interrupted before it derived their stays.
            self._derive_timelines(set(users))
        with progress.track_step("Deleting expired fixes", len(users)) as advance:
            for user_chunk in iter_chunks(USERS_PER_COMMIT, users):
                with self._database.begin_write() as connection:
                    # Users who have become dirty again keep their fixes until the next run.
                    markers = dirty_markers.read_markers(connection, user_chunk)
                    dirty_users = {marker.user for marker in markers}
                    clean_users = [user for user in user_chunk if user not in dirty_users]
                    timeline_rows.freeze_stays_before(connection, clean_users, cutoff)
                    deleted_count += trajectories.delete_fixes_before(connection, clean_users, cutoff)
                advance(len(user_chunk))
        return deleted_count

    def _find_users_with_expired_fixes(self) -> tuple[list[str], int]:
        """Return the users and the cutoff."""
        with self._database.begin_read() as connection:
            if (cutoff := read_retention_cutoff(connection)) is None:
                return [], 0
            return trajectories.list_users_with_fixes_before(connection, cutoff), cutoff
