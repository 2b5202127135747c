"""Schemas of the input and output tables."""

from typing import NamedTuple

import polars as pl

INSTANT_DTYPE = pl.Datetime("us", "UTC")
VISIT_KINDS = ("visit", "view")


class TableSchema(NamedTuple):
    name: str
    columns: pl.Schema
    required_columns: tuple[str, ...]

    def create_empty_frame(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.columns)


_PLACE_ATTRIBUTE_COLUMNS = {
    "lat": pl.Float64(),
    "lon": pl.Float64(),
    "name": pl.String(),
    "category": pl.String(),
}

VISITS = TableSchema(
    "visits",
    pl.Schema(
        {
            "user": pl.String(),
            "place": pl.String(),
            "time": INSTANT_DTYPE,
            "kind": pl.String(),
            "duration": pl.Duration("us"),
            **_PLACE_ATTRIBUTE_COLUMNS,
            "private": pl.Boolean(),
        }
    ),
    ("user", "place", "time"),
)
PLACES = TableSchema(
    "places",
    pl.Schema(
        {"place": pl.String(), **_PLACE_ATTRIBUTE_COLUMNS, "private": pl.Boolean(), "closed": pl.Boolean()}
    ),
    ("place",),
)
FRIENDS = TableSchema("friends", pl.Schema({"user": pl.String(), "friend": pl.String()}), ("user", "friend"))

_POSITION_COLUMNS = {"lat": pl.Float64(), "lon": pl.Float64()}
FIXES = TableSchema(
    "fixes",
    pl.Schema({"user": pl.String(), "time": INSTANT_DTYPE, **_POSITION_COLUMNS, "accuracy_m": pl.Float64()}),
    ("user", "time", "lat", "lon"),
)
# Stops that users labelled: the ground truth for evaluating stay detection.
STOPS = TableSchema(
    "stops",
    pl.Schema({"user": pl.String(), "start": INSTANT_DTYPE, "end": INSTANT_DTYPE, "place": pl.String()}),
    ("user", "start", "end"),
)

# A correction deletes the visit in a time span, or sets its place. A null place is not in the catalogue.
CORRECTIONS = TableSchema(
    "corrections", pl.Schema({**STOPS.columns, "deleted": pl.Boolean()}), (*STOPS.required_columns, "deleted")
)
POSTS = TableSchema(
    "posts",
    pl.Schema({"time": INSTANT_DTYPE, "user": pl.String(), **_POSITION_COLUMNS, "topic": pl.String()}),
    ("time",),
)
# In `SERIES` and `EDGES`, times may also be wall-clock times or step numbers.
SERIES = TableSchema(
    "series",
    pl.Schema({"node": pl.String(), "time": INSTANT_DTYPE, "value": pl.Float64()}),
    ("node", "time", "value"),
)
EDGES = TableSchema(
    "edges",
    pl.Schema({"source": pl.String(), "target": pl.String(), "weight": pl.Float64(), "time": INSTANT_DTYPE}),
    ("source", "target"),
)

# Recorded category recommendations. `last_visit` is the time of the user's latest visit before each.
FEEDBACK = TableSchema(
    "feedback",
    pl.Schema(
        {
            "user": pl.String(),
            "time": INSTANT_DTYPE,
            "category": pl.String(),
            "accepted": pl.Boolean(),
            "last_visit": INSTANT_DTYPE,
        }
    ),
    ("user", "time", "category"),
)
# `hidden` distinguishes this table from visits that lack their times.
HIDDEN_PINS = TableSchema(
    "hidden_pins",
    pl.Schema({"user": pl.String(), "place": pl.String(), "hidden": pl.Boolean()}),
    ("user", "place"),
)

TABLES = {
    table.name: table
    for table in (
        VISITS,
        PLACES,
        FRIENDS,
        FIXES,
        STOPS,
        CORRECTIONS,
        POSTS,
        SERIES,
        EDGES,
        FEEDBACK,
        HIDDEN_PINS,
    )
}

# The columns that identify an export of a table that is derived from fixes.
DERIVED_TABLE_COLUMNS = {
    "stays": {"user", "start", "end", "fix_count", "kind", "open"},
    "trips": {"user", "start", "end", "origin", "destination", "distance_m", "has_gap"},
    "days": {"user", "day", "tracked_hours", "stay_hours"},
}

# A place whose id has one of these prefixes is always private, also after an export and an import.
PERSONAL_PLACE_PREFIX = "stay:"  # Places that are derived from one user's stays.
USER_PLACE_PREFIX = "own:"  # Places that are created with a user key.
PRIVATE_PLACE_PREFIXES = (PERSONAL_PLACE_PREFIX, USER_PLACE_PREFIX)
