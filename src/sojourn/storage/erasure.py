"""Deletion of a user's rows, which leaves only tombstones."""

from itertools import starmap

from sqlalchemy import Connection, delete, func, or_, select, update

from sojourn.core.local_time import get_current_time
from sojourn.storage import schema, tombstones
from sojourn.storage.batches import iter_chunks
from sojourn.storage.checkpoints import CHECKPOINT_PREFIX
from sojourn.storage.trajectories import read_trajectory

PLACES_PER_QUERY = 10_000

_USER_TABLE_NAMES = ("visits", "changes", "tracks", "stays", "corrections", "stale", "hidden_pins", "keys")
_UNPUBLISHED_PRIVATE_PLACES_QUERY = (
    select(schema.catalogue.c.place)
    .join(schema.batches, schema.catalogue.c.batch == schema.batches.c.id)
    .where(schema.batches.c.sequence.is_(None), schema.catalogue.c.private)
)


def has_user_rows(connection: Connection, user: str) -> bool:
    """Return whether any table contains `user`, including in unpublished rows."""
    columns = [schema.metadata.tables[name].c.user for name in (*_USER_TABLE_NAMES, "friends", "suggestions")]
    columns.append(schema.friends.c.friend)
    return any(connection.scalar(select(column).where(column == user).limit(1)) for column in columns)


def erase_user_rows(
    connection: Connection, user: str, uncatalogued_places: list[str], private_places: list[str]
) -> list[str]:
    """Erase `user`, and return the ids of their places that were erased because no other user visited them.

    Args:
        connection: A write transaction.
        user: The user's id.
        uncatalogued_places: The user's places that are not in the catalogue.
        private_places: All places that the catalogue lists as private. No other catalogue place is erased.
    """
    suggestions, friends, status = schema.suggestions, schema.friends, schema.status
    private_places = [*private_places, *connection.scalars(_UNPUBLISHED_PRIVATE_PLACES_QUERY)]
    places = sorted({*uncatalogued_places, *_find_linked_places(connection, user, private_places)})
    # A wrong time zone can date a row in the future, and the tombstone must cover that row too.
    latest_visit_time = connection.scalar(
        select(func.max(schema.visits.c.time)).where(schema.visits.c.user == user)
    )
    tombstone_time = max(
        get_current_time(), latest_visit_time or 0, *read_trajectory(connection, user).time[-1:].tolist()
    )
    for table in map(schema.metadata.tables.__getitem__, _USER_TABLE_NAMES):
        connection.execute(delete(table).where(table.c.user == user))
    delete_friendships = delete(friends).where(or_(friends.c.user == user, friends.c.friend == user))
    friendships = connection.execute(delete_friendships.returning(friends.c.user, friends.c.friend)).all()
    connection.execute(
        delete(suggestions).where(or_(suggestions.c.user == user, suggestions.c.recommender == user))
    )
    erased_places, catalogue_places = _erase_unvisited_places(connection, places)
    connection.execute(delete(schema.files).where(schema.files.c.name.startswith(CHECKPOINT_PREFIX)))
    counters = ("erasures", "activations", "feedback", "revocations")
    connection.execute(update(status).values({name: status.c[name] + 1 for name in counters}))
    tombstones.renew_user_tombstones(connection, user)
    tombstones.insert_tombstones(connection, "user", [user], tombstone_time)
    tombstones.insert_tombstones(
        connection, "friendship", starmap(tombstones.get_friendship_id, friendships), tombstone_time
    )
    # An uncatalogued place gets no tombstone: it may be public, and a later catalogue may add it.
    tombstones.insert_tombstones(connection, "place", catalogue_places, tombstone_time)
    return erased_places


def _find_linked_places(connection: Connection, user: str, places: list[str]) -> set[str]:
    """Find the `places` that a visit, a deleted visit or a correction links to `user`."""
    linked_places = set(tombstones.pop_former_places(connection, user, places))
    for column in (schema.corrections.c.place, schema.visits.c.place):
        linked_places |= set(
            connection.scalars(select(column).where(column.table.c.user == user))
        ).intersection(places)
    return linked_places


def _erase_unvisited_places(connection: Connection, places: list[str]) -> tuple[list[str], set[str]]:
    """Erase the `places` without visits. Return their ids, and the subset that was in the catalogue."""
    erased_places, catalogue_places, visit_place = list[str](), set[str](), schema.visits.c.place
    for place_chunk in iter_chunks(PLACES_PER_QUERY, places):
        unvisited_places = set(place_chunk) - set(
            connection.scalars(select(visit_place).where(visit_place.in_(place_chunk)).distinct())
        )
        catalogue_places.update(
            connection.scalars(
                select(schema.catalogue.c.place).where(schema.catalogue.c.place.in_(unvisited_places))
            )
        )
        for column in (schema.catalogue.c.place, schema.hidden_pins.c.place):
            connection.execute(delete(column.table).where(column.in_(unvisited_places)))
        erased_places += unvisited_places
    return erased_places, catalogue_places
