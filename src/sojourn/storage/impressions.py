"""Impressions: the category recommendations that were shown, their source users and their outcomes."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, insert, select, update

from sojourn.storage.batches import iter_chunks
from sojourn.storage.schema import status, suggestions

USERS_PER_QUERY = 1000

FeedbackRow = dict[str, Any]  # With the columns of `tables.FEEDBACK`, and times in microseconds.

_RECENT_IMPRESSIONS_QUERY = (
    select(suggestions)
    .where(suggestions.c.user == bindparam("user"), suggestions.c.time > bindparam("since"))
    .order_by(*suggestions.primary_key)
)


class Impression(NamedTuple):
    time: int
    last_visit_time: int
    category: str
    source_users: list[str]
    accepted: bool | None


def read_recent_impressions(connection: Connection, user: str, since: int) -> list[Impression]:
    """Read the impressions of `user` after the time `since`, in time order."""
    rows = connection.execute(_RECENT_IMPRESSIONS_QUERY, {"user": user, "since": since})
    return [
        Impression(
            time, last_visit, category, [row.recommender for row in group if row.recommender], accepted
        )
        for (time, last_visit, category, accepted), group in groupby(
            rows, lambda row: (row.time, row.last_visit, row.category, row.accepted)
        )
    ]


def record_impressions(connection: Connection, impressions: Sequence[tuple[str, Impression]]) -> None:
    """Store (user, impression) pairs. An existing one keeps its sources, and its outcome if none is given."""
    for user, impression in impressions:
        key = {"user": user, "time": impression.time, "category": impression.category}
        outcome = suggestions.c.accepted if impression.accepted is None else impression.accepted
        if not connection.execute(update(suggestions).filter_by(**key).values(accepted=outcome)).rowcount:
            row = key | {"last_visit": impression.last_visit_time, "accepted": impression.accepted}
            connection.execute(
                insert(suggestions),
                [row | {"recommender": source_user} for source_user in ("", *impression.source_users)],
            )
    connection.execute(update(status).values(feedback=status.c.feedback + 1))


def find_changed_rows(
    connection: Connection, rows: Sequence[FeedbackRow]
) -> tuple[list[FeedbackRow], list[FeedbackRow]]:
    """Return the rows that are not stored yet, and those that change a stored impression's outcome."""
    query = select(*suggestions.c["user", "time", "category", "accepted"]).filter_by(recommender="")
    stored_outcomes = {
        (row.user, row.time, row.category): row.accepted
        for users in iter_chunks(USERS_PER_QUERY, sorted({row["user"] for row in rows}))
        for row in connection.execute(query.where(suggestions.c.user.in_(users)))
    }
    new_rows, updated_rows = [], []
    for row in rows:
        key = row["user"], row["time"], row["category"]
        if key not in stored_outcomes:
            new_rows.append(row)
        elif row["accepted"] not in (None, stored_outcomes[key]):
            updated_rows.append(row)
    return new_rows, updated_rows


def import_rows(rows: Sequence[FeedbackRow], connection: Connection, _batch_id: int) -> int:
    """Store rows with distinct keys as `record_impressions` does, as a hook for `Batch.add_publish_hook`."""
    new_rows, updated_rows = find_changed_rows(connection, rows)
    if new_rows:
        connection.execute(insert(suggestions).values(recommender=""), new_rows)
    for row in updated_rows:
        key = {name: row[name] for name in ("user", "time", "category")}
        connection.execute(update(suggestions).filter_by(**key).values(accepted=row["accepted"]))
    connection.execute(update(status).values(feedback=status.c.feedback + 1))
    return 0
