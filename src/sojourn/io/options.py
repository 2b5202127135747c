"""Options that control how a file or data frame is read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import TypedDict

from sojourn.core.errors import InputError
from sojourn.core.local_time import get_timezone
from sojourn.core.tables import TABLES

LOCAL_TIMEZONE = "local"
DEFAULT_USER_ID = "me"  # The user of a file without a user column.
DATE_ORDERS = ("dmy", "mdy", "ymd")


class ReadOptions(TypedDict, total=False):
    user: str | None  # The user id of all rows, if they belong to one user.
    timezone: str | None  # For times without a zone: UTC, an IANA name, or `local` (by coordinates).
    columns: Mapping[str, str] | None  # Maps Sojourn's column names to the input's. "" ignores a column.
    date_order: str | None  # For ambiguous dates such as 01/02/2024: dmy, mdy or ymd.
    encoding: str | None  # The encoding of text files that are not UTF-8, such as cp1252 or utf-16.
    table: str | None  # The table that a file contains, if it cannot be inferred from the columns.
    rejects: str | PathLike[str] | None  # The output file for rejected rows.


@dataclass
class ReadConfig:
    user: str | None = None
    timezone: str | None = None
    columns: Mapping[str, str] | None = field(default_factory=dict)
    date_order: str | None = None
    encoding: str | None = None
    table: str | None = None
    rejects: str | PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.timezone is not None:
            self.timezone = (
                LOCAL_TIMEZONE if self.timezone.lower() == LOCAL_TIMEZONE else get_timezone(self.timezone).key
            )
        if self.encoding:
            _validate_encoding(self.encoding)
        column_names = {name for table in TABLES.values() for name in table.columns} | {"date"}
        _validate_choice("date_order", self.date_order, DATE_ORDERS)
        _validate_choice("table", self.table, tuple(TABLES))
        for name in self.columns or ():
            _validate_choice("columns", name, tuple(sorted(column_names)))


def parse_column_mapping(pairs: Iterable[str]) -> dict[str, str]:
    """Parse texts such as "user=device" into the `columns` option."""
    columns = {}
    for pair in pairs:
        column_name, separator, header = pair.partition("=")
        if not separator:
            raise InputError(
                f"Invalid column mapping '{pair}'. Use OURS=YOURS, such as user=device.", field="column"
            )
        columns[column_name.strip().lower()] = header
    return columns


def _validate_encoding(encoding: str) -> None:
    try:
        "text".encode(encoding)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"Unknown text encoding '{encoding}'. Set `encoding` to a name such as utf-8, cp1252 or utf-16.",
            field="encoding",
        ) from error


def _validate_choice(parameter: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise InputError(
            f"Invalid value '{value}' for `{parameter}`. Choose from: {', '.join(choices)}.", field=parameter
        )
