"""Matching of input headers to schema columns, and inference of the table from them."""

import re
from collections.abc import Sequence
from functools import lru_cache

from sojourn.core.errors import InputError
from sojourn.core.tables import (
    CORRECTIONS,
    EDGES,
    FEEDBACK,
    FIXES,
    FRIENDS,
    HIDDEN_PINS,
    PLACES,
    POSTS,
    SERIES,
    STOPS,
    TABLES,
    VISITS,
    TableSchema,
)
from sojourn.io.limits import MAX_COLUMN_COUNT
from sojourn.io.options import ReadConfig

# Aliases in lower case and without separators. An earlier group takes precedence.
_COLUMN_ALIASES = {
    "user": (
        "user userid uid",
        "person personid customerid memberid deviceid",
        "username customer device",
        "trajid trajectoryid",
    ),
    "friend": ("friend friendid",),
    "place": (
        "placeid venueid poiid locationid locid spotid businessid storeid",
        "place",
        "venue poi location spot",
    ),
    "time": (
        "time",
        "timestamp datetime utctime timeutc utctimestamp timestamputc timestampms unixtime epoch ts "
        "checkintime checkinat checkedinat visittime visitedat trackedat recordedat",
        "localtime startedat starttime start arrival arrivaltime",
        "createdat when timeofday clock t step",
    ),
    "date": ("date", "checkindate visitdate day"),
    "lat": ("lat latitude", "latdeg latitudedeg venuelat placelat latitudee7 late7 latitudens"),
    "lon": (
        "lon longitude lng long",
        "londeg longitudedeg venuelon venuelng placelon placelng longitudee7 lone7 lnge7 longitudeew",
    ),
    "name": (
        "placename venuename poiname locationname spotname businessname storename",
        "name",
        "place venue poi",
    ),
    "category": (
        "category",
        "categoryname venuecategory venuecategoryname placecategory poicategory poicatname "
        "placetype venuetype",
    ),
    "accuracy_m": ("accuracym", "accuracy acc horizontalaccuracy hacc accuracymeters"),
    "start": ("start startedat starttime begin from arrival",),
    "end": ("end finishedat endtime departure departuretime leavingdatetime", "until to"),
    "kind": ("kind",),
    "duration": ("duration durations durationsec durationseconds",),
    "private": ("private isprivate",),
    "deleted": ("deleted",),
    "topic": ("topic topics", "hashtag hashtags", "tag tags keyword keywords subject"),
    "node": ("node nodeid", "series seriesid uniqueid sensor sensorid station stationid area region"),
    "value": ("value", "count y"),
    "source": ("source src", "from origin"),
    "target": ("target dst", "to destination"),
    "weight": ("weight",),
    "closed": ("closed isclosed",),
    "accepted": ("accepted",),
    "last_visit": ("lastvisit",),
    "hidden": ("hidden",),
}
_ALIAS_GROUPS = {
    column_name: [set(group.split()) for group in groups] for column_name, groups in _COLUMN_ALIASES.items()
}
_CATALOGUE_ID_ALIASES = {"id"}
_POST_ONLY_ALIASES = {"topic", "topics", "hashtag", "hashtags"}  # A track can also have a `tag`.


@lru_cache(MAX_COLUMN_COUNT)
def normalise_header(header: str) -> str:
    return re.sub(r"[\W_]+", "", header.lower())


def find_known_columns(headers: Sequence[str], options: ReadConfig) -> set[str]:
    """Return the schema columns that at least one of `headers` matches."""
    normalised_headers = set(map(normalise_header, headers))
    mapped_columns = {
        column_name
        for column_name, header in (options.columns or {}).items()
        if header and normalise_header(header) in normalised_headers
    }
    return mapped_columns | {
        column_name
        for column_name, groups in _ALIAS_GROUPS.items()
        if any(group & normalised_headers for group in groups)
    }


def infer_table_from_headers(headers: Sequence[str], options: ReadConfig) -> TableSchema:
    if options.table:
        return TABLES[options.table]
    known_columns = find_known_columns(headers, options)
    if "friend" in known_columns and "place" not in known_columns:
        return FRIENDS
    has_time, has_coordinates = bool(known_columns & {"time", "date"}), bool(known_columns & {"lat", "lon"})
    if known_columns >= set(CORRECTIONS.required_columns):
        return CORRECTIONS
    if known_columns >= {"user", "place", "hidden"} and not has_time:
        return HIDDEN_PINS
    if "place" not in known_columns:
        # An export as GeoParquet has a geometry column, which is empty.
        if known_columns >= {"time", "category", "accepted"} and (
            "last_visit" in known_columns or not has_coordinates
        ):
            return FEEDBACK
        if (
            has_time
            and "topic" in known_columns
            and (not has_coordinates or _POST_ONLY_ALIASES & set(map(normalise_header, headers)))
            and "accuracy_m" not in known_columns
        ):
            return POSTS
        if has_time and has_coordinates:
            return FIXES
        for table in (EDGES, SERIES, STOPS):
            if known_columns | ({"time"} if has_time else set()) >= set(table.required_columns):
                return table
    # A catalogue has place attributes, but no user or time.
    has_no_user = "user" not in known_columns and options.user is None
    if (
        has_no_user
        and not known_columns & {"time", "date"}
        and known_columns & {"lat", "name", "category", "closed", "private"}
    ):
        return PLACES
    return VISITS


def match_columns(
    headers: Sequence[str], table: TableSchema, options: ReadConfig, *, complete: bool = True
) -> dict[str, str]:
    """Map schema column names to headers. If `complete`, a missing required column is an error."""
    candidate_columns = [
        column_name
        for column_name in _ALIAS_GROUPS
        if column_name in table.columns
        or (column_name == "date" and "time" in table.columns)
        or (column_name == "end" and table == VISITS)
    ]
    explicit_mapping = {
        column_name: header
        for column_name, header in (options.columns or {}).items()
        if column_name in candidate_columns
    }
    mapping = {
        column_name: _find_named_header(header, headers)
        for column_name, header in explicit_mapping.items()
        if header
    }
    for column_name in candidate_columns:
        groups = (
            [*_ALIAS_GROUPS[column_name], _CATALOGUE_ID_ALIASES]
            if (column_name, table) == ("place", PLACES)
            else _ALIAS_GROUPS[column_name]
        )
        # One column can provide both the names and the ids.
        unmatched_headers = [
            header
            for header in headers
            if header not in mapping.values() or (column_name == "name" and explicit_mapping)
        ]
        if column_name not in explicit_mapping and (
            header := _find_header_by_alias(column_name, groups, unmatched_headers)
        ):
            mapping[column_name] = header
    if "duration" in mapping:
        mapping.pop("end", None)
    if "date" in mapping and "time" not in mapping:
        mapping["time"] = mapping.pop("date")
    if complete:
        _validate_required_columns(mapping, headers, table, options)
    return mapping


def _find_named_header(name: str, headers: Sequence[str]) -> str:
    matches = (
        [name]
        if name in headers
        else [header for header in headers if normalise_header(header) == normalise_header(name)]
    )
    if len(matches) != 1:
        raise InputError(
            f"There is no column '{name}' (set in `columns`). The columns are: {_format_headers(headers)}.",
            field="columns",
        )
    return matches[0]


def _find_header_by_alias(column_name: str, groups: list[set[str]], headers: Sequence[str]) -> str | None:
    for group in groups:
        matches = [header for header in headers if normalise_header(header) in group]
        if len(matches) > 1:
            raise InputError(
                f"The columns {_format_headers(matches)} could each be the {column_name}. "
                f"Set `columns` to {column_name}=NAME to choose one.",
                field="columns",
            )
        if matches:
            return matches[0]
    return None


def _validate_required_columns(
    mapping: dict[str, str], headers: Sequence[str], table: TableSchema, options: ReadConfig
) -> None:
    required_columns = [
        column_name for column_name in table.required_columns if column_name != "user" or options.user is None
    ]
    if mapping.keys() & {"lat", "lon"}:
        required_columns += ["lat", "lon"]
    for column_name in required_columns:
        if column_name not in mapping:
            alternative = ", or `user` if all rows are one user's" if column_name == "user" else ""
            if column_name == "user" and table == VISITS:
                alternative += " (or `table` to places, if this is a catalogue)"
            raise InputError(
                f"A table of {table.name} needs a '{column_name}' column, and the columns are: "
                f"{_format_headers(headers)}. Set `columns` to {column_name}=NAME{alternative}.",
                field="columns",
            )


def _format_headers(headers: Sequence[str]) -> str:
    return ", ".join(f"'{header[:40]}'" for header in headers[:30]) + (", ..." if len(headers) > 30 else "")
