"""Reading of the changes that were published after a sequence number."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Select, Table, bindparam, func

from sojourn.storage.batches import select_published
from sojourn.storage.schema import batches, catalogue, changes, friends, visits

ROWS_PER_READ = 50_000

ColumnChunk = tuple[Sequence[Any], ...]


def _select_after_sequence(table: Table, *columns: Any) -> Select[Any]:
    return select_published(table, *columns).where(batches.c.sequence > bindparam("sequence"))


_VISIT_COLUMNS = visits.c[
    "user", "time", "place", "kind", "lat", "lon", "name", "category", "private", "duration"
]
_CHANGED_USERS_QUERY = _select_after_sequence(
    changes, changes.c.user, func.min(changes.c.since).label("since"), func.min(batches.c.sequence)
).group_by(changes.c.user)
_CHANGED_USERS_SUBQUERY = _CHANGED_USERS_QUERY.subquery()
_VISITS_QUERY = select_published(visits, *_VISIT_COLUMNS, batches.c.sequence).join(
    _CHANGED_USERS_SUBQUERY,
    (visits.c.user == _CHANGED_USERS_SUBQUERY.c.user) & (visits.c.time >= _CHANGED_USERS_SUBQUERY.c.since),
)
_PLACE_UPDATES_QUERY = _select_after_sequence(
    catalogue,
    *catalogue.c["place", "lat", "lon", "name", "category", "private", "closed"],
).order_by(batches.c.sequence)
_FRIENDS_QUERY = _select_after_sequence(friends, friends.c.user, friends.c.friend)


class ChangeLog:
    """A reader whose methods yield chunks of rows, each as a tuple of columns."""

    def __init__(self, connection: Connection, sequence: int, expected_row_count: int = 0) -> None:
        self._connection, self._sequence = connection, sequence
        self._stream_results = expected_row_count > ROWS_PER_READ  # Streaming slows down small results.

    def read_changed_users(self) -> Iterator[ColumnChunk]:
        """Read each changed user, the earliest changed time, and the first sequence number of a change."""
        return self._read_chunks(_CHANGED_USERS_QUERY)

    def read_visits(self) -> Iterator[ColumnChunk]:
        """Read all visits of the changed users, from each user's earliest changed time."""
        return self._read_chunks(_VISITS_QUERY)

    def read_place_updates(self) -> Iterator[ColumnChunk]:
        """Read the catalogue rows in publication order."""
        return self._read_chunks(_PLACE_UPDATES_QUERY)

    def read_friendships(self) -> Iterator[ColumnChunk]:
        return self._read_chunks(_FRIENDS_QUERY)

    def _read_chunks(self, query: Select[Any]) -> Iterator[ColumnChunk]:
        options = {"stream_results": self._stream_results}
        result = self._connection.execute(query, {"sequence": self._sequence}, execution_options=options)
        for rows in result.partitions(ROWS_PER_READ):
            yield tuple(zip(*rows, strict=True))
