"""The places that users have excluded from their pins."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from sojourn.core.tables import PERSONAL_PLACE_PREFIX
from sojourn.storage.batches import iter_chunks
from sojourn.storage.schema import hidden_pins, stays

USERS_PER_QUERY = 1000

# A personal place's id derives from its first stay, so older fixes change it. That stay has the current id.
_ORIGINAL_STAY_CONDITION = func.substr(hidden_pins.c.place, len(PERSONAL_PLACE_PREFIX) + 1) == stays.c.visit
_HIDDEN_PINS_QUERY = select(hidden_pins, stays.c.place.label("current_place")).outerjoin(
    stays, _ORIGINAL_STAY_CONDITION & stays.c.place.startswith(PERSONAL_PLACE_PREFIX)
)
_USER_HIDDEN_PINS_QUERY = _HIDDEN_PINS_QUERY.where(hidden_pins.c.user == bindparam("user"))


def set_pin_hidden(connection: Connection, user: str, place: str, hidden: bool) -> None:
    stored_ids = [
        row.place
        for row in connection.execute(_USER_HIDDEN_PINS_QUERY, {"user": user})
        if place in (row.place, row.current_place)
    ]
    connection.execute(
        delete(hidden_pins).where(hidden_pins.c.user == user, hidden_pins.c.place.in_(stored_ids))
    )
    if hidden:
        connection.execute(insert(hidden_pins), {"user": user, "place": place})


def read_hidden_pins(connection: Connection, user: str | None) -> list[tuple[str, str]]:
    rows = connection.execute(_HIDDEN_PINS_QUERY if user is None else _USER_HIDDEN_PINS_QUERY, {"user": user})
    return [(row.user, place) for row in rows for place in (row.place, row.current_place) if place]


def find_new_pairs(connection: Connection, pairs: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return the distinct (user, place) pairs that are not hidden yet."""
    new_pairs = set(pairs)
    for users in iter_chunks(USERS_PER_QUERY, sorted({user for user, _ in pairs})):
        for row in connection.execute(_HIDDEN_PINS_QUERY.where(hidden_pins.c.user.in_(users))):
            new_pairs -= {(row.user, row.place), (row.user, row.current_place)}
    return sorted(new_pairs)


def import_pairs(pairs: Sequence[tuple[str, str]], connection: Connection, _batch_id: int) -> int:
    """Hide (user, place) pairs, as a hook for `Batch.add_publish_hook`."""
    if new_pairs := find_new_pairs(connection, pairs):
        connection.execute(insert(hidden_pins), [{"user": user, "place": place} for user, place in new_pairs])
    return 0
