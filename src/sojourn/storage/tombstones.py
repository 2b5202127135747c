"""Tombstones: keyed hashes of erased ids, used to reject old exports and writes that were in progress.

An erasure leaves a tombstone for the user, and for each of their private places and friendships.
A deleted visit to a private catalogue place also leaves one, so that a later erasure can find that place.
"""

import hmac
from collections.abc import Iterable
from itertools import starmap
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from sojourn.core.errors import WorkspaceError
from sojourn.storage.batches import iter_chunks
from sojourn.storage.database import read_status
from sojourn.storage.schema import forgotten, secret

IDS_PER_QUERY = 10_000

TombstoneKind = Literal["user", "place", "friendship", "former visit"]


def join_ids(first: str, second: str) -> str:
    """Return the id of a pair. No id contains NUL."""
    return f"{first}\0{second}"


def get_friendship_id(user: str, friend: str) -> str:
    return join_ids(*sorted((user, friend)))


def insert_tombstones(connection: Connection, kind: TombstoneKind, ids: Iterable[str], time: int) -> None:
    """Insert tombstones that reject rows up to `time`. Call after incrementing `status.erasures`."""
    _insert_hashes(connection, kind, ids, {"time": time, "erasure": read_status(connection).erasures})


def insert_former_visits(connection: Connection, users_and_places: Iterable[tuple[str, str]]) -> None:
    _insert_hashes(connection, "former visit", starmap(join_ids, users_and_places), {"time": 0, "erasure": 0})


def pop_former_places(connection: Connection, user: str, places: Iterable[str]) -> list[str]:
    """Return those of `places` to which a visit of `user` was deleted, and delete that link."""
    places_by_link = {join_ids(user, place): place for place in places}
    links = read_tombstone_times(connection, "former visit", places_by_link)
    _delete_hashes(connection, list(_map_hashes_to_ids(connection, "former visit", links)))
    return [places_by_link[link] for link in links]


def renew_user_tombstones(connection: Connection, user: str) -> None:
    """Assign the tombstones of an earlier erasure of `user` to the current one."""
    connection.execute(
        update(forgotten)
        .where(_build_user_condition(connection, user))
        .values(erasure=read_status(connection).erasures)
    )


def delete_user_tombstones(connection: Connection, user: str) -> bool:
    """Delete the tombstones that the erasure of `user` left. Return whether there were any."""
    return connection.execute(delete(forgotten).where(_build_user_condition(connection, user))).rowcount > 0


def _build_user_condition(connection: Connection, user: str) -> ColumnElement[bool]:
    erasure = select(forgotten.c.erasure).where(
        forgotten.c.hash.in_(_map_hashes_to_ids(connection, "user", [user]))
    )
    return forgotten.c.erasure.in_(connection.scalars(erasure).all())


def _insert_hashes(
    connection: Connection, kind: TombstoneKind, ids: Iterable[str], row: dict[str, int]
) -> None:
    if hashes := list(_map_hashes_to_ids(connection, kind, ids)):
        _delete_hashes(connection, hashes)
        connection.execute(insert(forgotten), [row | {"hash": digest} for digest in hashes])


def _delete_hashes(connection: Connection, hashes: list[str]) -> None:
    for chunk in iter_chunks(IDS_PER_QUERY, hashes):
        connection.execute(delete(forgotten).where(forgotten.c.hash.in_(chunk)))


def read_tombstone_times(
    connection: Connection, kind: TombstoneKind, ids: Iterable[str], *conditions: Any
) -> dict[str, int]:
    """Map each of `ids` that has a tombstone to the time up to which its rows are rejected."""
    ids_by_hash, tombstone_times = _map_hashes_to_ids(connection, kind, ids), dict[str, int]()
    for chunk in iter_chunks(IDS_PER_QUERY, list(ids_by_hash)):
        rows = connection.execute(select(forgotten).where(forgotten.c.hash.in_(chunk), *conditions))
        tombstone_times |= {ids_by_hash[row.hash]: row.time for row in rows}
    return tombstone_times


def find_erased_since(
    connection: Connection, erasure_count: int, kind: TombstoneKind, ids: Iterable[str]
) -> set[str]:
    """Find the `ids` erased since `status.erasures` was `erasure_count`, read before the ids were used."""
    if read_status(connection).erasures == erasure_count:
        return set()
    return set(read_tombstone_times(connection, kind, ids, forgotten.c.erasure > erasure_count))


def raise_if_erased_since(
    connection: Connection, erasure_count: int, kind: TombstoneKind, ids: Iterable[str]
) -> None:
    """Abort a write transaction if any of `ids` was erased while it waited for the lock."""
    if find_erased_since(connection, erasure_count, kind, ids):
        raise WorkspaceError(
            "A user that this write refers to was erased concurrently, so nothing was stored."
        )


def _map_hashes_to_ids(connection: Connection, kind: TombstoneKind, ids: Iterable[str]) -> dict[str, str]:
    key = connection.execute(select(secret.c.content)).scalar_one()
    return {
        hmac.digest(key, f"{kind}\n{entity_id}".encode(), "sha256").hex(): entity_id for entity_id in set(ids)
    }
