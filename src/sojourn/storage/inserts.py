"""Writing of validated tables to a batch, skipping the rows that are already stored."""

from functools import partial
from typing import Any

import polars as pl
from sqlalchemy import Connection, Select, bindparam, delete, insert, select, tuple_, update

from sojourn.core import progress, tables
from sojourn.core.categories import is_residential_category
from sojourn.storage import dirty_markers, schema, tombstones
from sojourn.storage.batches import ROWS_PER_TRANSACTION, Batch, iter_chunks, select_published
from sojourn.storage.timeline_rows import DERIVED_VISIT_KIND

_VISIT_KEY_COLUMNS = ["user", "time", "place", "kind"]
_PLACE_FIELDS = [name for name in tables.PLACES.columns if name != "place"]

_EXISTING_VISITS_QUERY = select_published(schema.visits, *schema.visits.c[tuple(_VISIT_KEY_COLUMNS)]).where(
    schema.visits.c.user.in_(bindparam("users", expanding=True)),
    schema.visits.c.time.between(bindparam("first"), bindparam("last")),
)
_PLACE_UPDATES_QUERY = select_published(
    schema.catalogue, *schema.catalogue.c[tuple(tables.PLACES.columns)]
).order_by(schema.batches.c.sequence)
_EXISTING_PLACE_UPDATES_QUERY = _PLACE_UPDATES_QUERY.where(
    schema.catalogue.c.place.in_(bindparam("places", expanding=True))
)
_EXISTING_FRIENDS_QUERY = select_published(
    schema.friends, schema.friends.c.user, schema.friends.c.friend
).where(schema.friends.c.user.in_(bindparam("users", expanding=True)))


def _read_existing_rows(
    batch: Batch, query: Select[Any], template: pl.DataFrame, **parameters: Any
) -> pl.DataFrame:
    with batch.database.begin_read() as connection:
        rows = [tuple(row) for row in connection.execute(query, parameters)]
    types = template.schema
    return pl.DataFrame(
        rows, {column.name: types[column.name] for column in query.selected_columns}, orient="row"
    )


def _to_storage_types(visits: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([visits[name].to_physical() for name in tables.VISITS.columns])


def _find_sorted_distinct_rows(rows: pl.DataFrame) -> pl.Series:
    """Return the index of each visit's first row, sorted by user and time like the primary key."""
    if len(rows) == 1:
        return pl.Series([0])
    # Integer codes sort much faster than strings.
    users = pl.col("user").cast(pl.Enum(rows["user"].unique().sort())).to_physical()
    keys = rows.select(users, "time").with_row_index().sort("user", "time", "index")
    equals_previous = (pl.col("user") == pl.col("user").shift()) & (pl.col("time") == pl.col("time").shift())
    tied_indices = keys.filter(equals_previous | equals_previous.shift(-1))["index"]
    duplicate_indices = tied_indices.filter(
        ~rows.select(_VISIT_KEY_COLUMNS)[tied_indices].to_struct().is_first_distinct()
    )
    return keys["index"].filter(~keys["index"].is_in(duplicate_indices.implode()))


def add_visits(batch: Batch, visits: pl.DataFrame) -> int:
    """Add the visits that are not stored yet, and return their count."""
    rows, added_count = _to_storage_types(visits), 0
    # An all-null column would still cost one bound value per row.
    rows = pl.DataFrame([column.rechunk() for column in rows if column.count()])
    if "private" in rows.columns and 0 < rows["private"].sum() < len(rows):
        # A visit is private if any of its duplicates is.
        is_private = pl.col("private").any().over(_VISIT_KEY_COLUMNS)
        rows = rows.with_columns(private=pl.when(is_private).then(True))
    with progress.track_step("Storing visits", len(rows)) as advance:
        order = _find_sorted_distinct_rows(rows)
        for start in range(0, len(order), ROWS_PER_TRANSACTION):
            chunk = rows[order[start : start + ROWS_PER_TRANSACTION]]
            time_range = {"first": chunk["time"].min(), "last": chunk["time"].max()}
            stored_visits = _read_existing_rows(
                batch, _EXISTING_VISITS_QUERY, chunk, users=list(set(chunk["user"])), **time_range
            )
            new_visits = chunk
            if len(stored_visits):
                stored_visits = stored_visits.with_columns(
                    pl.col("kind").replace(DERIVED_VISIT_KIND, "visit")
                )
                new_visits = chunk.join(
                    stored_visits, on=_VISIT_KEY_COLUMNS, how="anti", maintain_order="left"
                )
            # Changes come first, because cleanup of an unpublished batch finds its visits through them.
            batch.add_rows(schema.changes, new_visits.group_by("user").agg(since=pl.col("time").min()))
            batch.add_rows(schema.visits, new_visits)
            if len(new_visits) < len(chunk) and "private" in chunk.columns:
                _mark_private(
                    batch, chunk.filter("private").join(new_visits, on=_VISIT_KEY_COLUMNS, how="anti")
                )
            added_count += len(new_visits)
            advance(len(chunk))
    if added_count:
        batch.add_publish_hook(dirty_markers.mark_new_check_ins)
    return added_count


def _mark_private(batch: Batch, visits: pl.DataFrame) -> None:
    """Set the flag of stored visits that are added again as private."""
    table = schema.visits
    key_conditions = (table.c[name] == bindparam(f"key_{name}") for name in _VISIT_KEY_COLUMNS)
    statement = update(table).where(*key_conditions, table.c.private.is_not(True)).values(private=True)
    keys = visits.select(pl.col(_VISIT_KEY_COLUMNS).name.prefix("key_")).to_dicts()

    def set_private_flags(connection: Connection, batch_id: int) -> int:
        users = {key["key_user"] for key in keys if connection.execute(statement, key).rowcount}
        _log_reload(connection, batch_id, users)
        return len(users)

    if keys:
        batch.add_publish_hook(set_private_flags)


def _log_reload(connection: Connection, batch_id: int, users: set[str]) -> None:
    """Log a change at time 0, so that every process reloads all visits of `users`."""
    if users:
        rows = [{"user": user} for user in users]
        connection.execute(insert(schema.changes).values(batch=batch_id, since=0), rows)


def delete_visits(
    batch: Batch, visits: pl.DataFrame, private_places: set[str], deleted_counts: list[int]
) -> None:
    """Delete `visits` when `batch` is published.

    Args:
        batch: The batch that publishes the deletion.
        visits: The visits to delete.
        private_places: The places in `visits` that the catalogue lists as private.
        deleted_counts: The number of deleted visits is appended to it on publication.
    """
    table = schema.visits
    published_batch = select(schema.batches.c.id).where(
        schema.batches.c.id == table.c.batch, schema.batches.c.sequence > 0
    )
    statement = delete(table).where(
        *(table.c[name] == bindparam(name) for name in _VISIT_KEY_COLUMNS), published_batch.exists()
    )
    keys = _to_storage_types(visits).select(_VISIT_KEY_COLUMNS).to_dicts()

    def delete_rows(connection: Connection, batch_id: int) -> int:
        deleted_keys = [key for key in keys if connection.execute(statement, key).rowcount]
        if deleted_keys:
            _log_deletions(connection, batch_id, deleted_keys)
            links = [(key["user"], key["place"]) for key in deleted_keys if key["place"] in private_places]
            tombstones.insert_former_visits(connection, links)
        deleted_counts.append(len(deleted_keys))
        return len(deleted_keys)

    batch.add_publish_hook(delete_rows)
    batch.add_publish_hook(dirty_markers.mark_new_check_ins)


def _log_deletions(connection: Connection, batch_id: int, visits: list[dict[str, Any]]) -> None:
    """Log the change without the visits' times, and clear those from earlier entries."""
    changes = schema.changes
    for chunk in iter_chunks(ROWS_PER_TRANSACTION, [(visit["user"], visit["time"]) for visit in visits]):
        connection.execute(
            update(changes).where(tuple_(changes.c.user, changes.c.since).in_(chunk)).values(since=0)
        )
    _log_reload(connection, batch_id, {visit["user"] for visit in visits})


def _merge_place_updates(updates: pl.DataFrame) -> pl.DataFrame:
    """Merge chronological updates into one row per place, with the last non-null value of each field."""
    last_values = pl.col(_PLACE_FIELDS).drop_nulls().last()
    return updates.group_by("place").agg(last_values).select(updates.columns).sort("place")


def add_places(batch: Batch, places: pl.DataFrame, *, close_missing: bool) -> tuple[int, int]:
    """Add catalogue rows. Return the counts of new or changed places and of those `close_missing` closed."""
    places, missing_places = _merge_place_updates(places), places.clear()
    if close_missing:
        places = places.with_columns(pl.col("closed").fill_null(False))
        catalogue = _merge_place_updates(_read_existing_rows(batch, _PLACE_UPDATES_QUERY, places))
        residential_categories = [
            name for name in catalogue["category"].drop_nulls().unique() if is_residential_category(name)
        ]
        is_private = pl.coalesce("private", pl.col("category").is_in(residential_categories), False)
        open_public_places = catalogue.filter(~is_private, pl.col("closed").ne_missing(True))
        missing_places = open_public_places.join(places, on="place", how="anti").select(
            "place", closed=pl.lit(True)
        )
    changed_count, positions, moved_places = 0, [], []
    for chunk in places.iter_slices(ROWS_PER_TRANSACTION):
        stored_places = _merge_place_updates(
            _read_existing_rows(batch, _EXISTING_PLACE_UPDATES_QUERY, chunk, places=chunk["place"].to_list())
        )
        stored_places = stored_places.with_columns(pl.col("closed").fill_null(False), listed=True)
        change_conditions = (
            pl.col(name).is_not_null() & pl.col(name).ne_missing(pl.col(f"{name}_stored"))
            for name in _PLACE_FIELDS
        )
        joined_places = chunk.join(stored_places, on="place", how="left", suffix="_stored")
        changed_places = joined_places.filter(
            pl.any_horizontal(pl.col("listed").is_null(), *change_conditions)
        )
        batch.add_rows(schema.catalogue, changed_places.select(chunk.columns))
        changed_count += len(changed_places)
        moved_places += changed_places.drop_nulls("lat")["place"].to_list()
        positions += [
            changed_places.select(lat=f"lat{suffix}", lon=f"lon{suffix}").drop_nulls()
            for suffix in ("", "_stored")
        ]
    if positions and len(coordinates := pl.concat(positions)):
        cells = dirty_markers.STAY_GRID.compute_neighbour_cells(coordinates["lat"], coordinates["lon"])
        batch.add_publish_hook(partial(dirty_markers.mark_nearby_users, cells, moved_places))
    for chunk in missing_places.iter_slices(ROWS_PER_TRANSACTION):
        batch.add_rows(schema.catalogue, chunk)
    return changed_count, len(missing_places)


def add_friends(batch: Batch, friends: pl.DataFrame) -> int:
    """Add the friendships that are not stored yet, and return their count."""
    pair_columns = ("user", "friend")
    pairs = friends.select(user=pl.min_horizontal(pair_columns), friend=pl.max_horizontal(pair_columns))
    pairs, added_count = pairs.unique().sort(pair_columns), 0
    for chunk in pairs.iter_slices(ROWS_PER_TRANSACTION):
        new_pairs = chunk.join(
            _read_existing_rows(batch, _EXISTING_FRIENDS_QUERY, chunk, users=list(set(chunk["user"]))),
            on=pair_columns,
            how="anti",
        )
        batch.add_rows(schema.friends, new_pairs)
        added_count += len(new_pairs)
    return added_count


def set_timezone(batch: Batch, timezone: str) -> None:
    def update_status(connection: Connection, _: int) -> int:
        connection.execute(update(schema.status).values(timezone=timezone))
        return 0

    batch.add_publish_hook(update_status)
