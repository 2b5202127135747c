"""Writes results to standard output or a file, and messages to standard error."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import asdict, astuple, fields
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sojourn.core.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from sojourn.execution.partitioned_table import Parts
    from sojourn.workspace.facade import Workspace

# The flags of the running command, by parameter name.
ACTIVE_FLAGS: ContextVar[Mapping[str, str]] = ContextVar("active_flags")

_PARAMETER_PATTERN = re.compile(r"`(\w+)`")
# Imported text must not send escape sequences to the terminal.
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def _replace_control_characters(text: str) -> str:
    return _CONTROL_CHARACTER_PATTERN.sub("\N{REPLACEMENT CHARACTER}", text)


def replace_parameter_names(text: str, flags: Mapping[str, str]) -> str:
    """Replace each backticked name that is a key of `flags` with its flag."""
    return _PARAMETER_PATTERN.sub(lambda match: flags.get(match[1], match[0]), text)


def print_message(message: object) -> None:
    """Print a note or an error, with parameters named by the flags of the running command."""
    text = replace_parameter_names(str(message), ACTIVE_FLAGS.get({}))
    print(_replace_control_characters(text), file=sys.stderr)


def warn_if_unknown_user(workspace: Workspace, user: str | None) -> None:
    """Warn of a mistyped id, which would otherwise get cold-start recommendations unnoticed."""
    if user is not None and not workspace.knows(user):
        print_message(f"The workspace has no user '{user}'. `sojourn users` lists them.")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=_to_iso_string))


def write_evaluation_output(
    evaluation: Any, as_json: bool, path: Path | None, plot: Path | None = None
) -> None:
    """Write an evaluation's notes, files and JSON. Each command prints its own tables."""
    for note in evaluation.notes:
        print_message(note)
    if plot:
        evaluation.plot(plot)
    if path:
        write_output(evaluation.metrics, False, path)
    if as_json:
        print_dataclass_json(evaluation)


def _to_iso_string(value: date) -> str:
    return value.isoformat()


def print_dataclass_json(result: Any) -> None:
    """Print a dataclass of tables and plain values as JSON."""
    import polars as pl

    from sojourn.io.writing import to_json_records

    print_json(
        {
            name: to_json_records(value) if isinstance(value, pl.DataFrame) else value
            for name, value in vars(result).items()
        }
    )


def _format_cell(header: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.5f}" if header in ("lat", "lon") else f"{value:.3f}"
    if isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M %Z}"
    if isinstance(value, timedelta):
        return str(timedelta(seconds=round(value.total_seconds())))
    if isinstance(value, list):
        return ", ".join(" ".join(_format_cell(*item) for item in entry.items()) for entry in value)
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else _replace_control_characters(" ".join(str(value).split()))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    """Print aligned columns. Lines are never wrapped or truncated, so that ids can be copied."""
    from rich.cells import cell_len

    columns = []
    for header, *values in zip(headers, *rows, strict=True):
        cells = [header, *(_format_cell(header, value) for value in values)]
        width = max(map(cell_len, cells))
        is_numeric = all(type(value) in (int, float, type(None)) for value in values)
        pads = (" " * (width - cell_len(cell)) for cell in cells)
        columns.append(
            [pad + cell if is_numeric else cell + pad for pad, cell in zip(pads, cells, strict=True)]
        )
    if title:
        print(f"\n{title}")
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


def print_frame(frame: pl.DataFrame, title: str | None = None) -> None:
    """Print a frame without its all-null columns."""
    column_names = [column.name for column in frame if column.count() or frame.is_empty()]
    print_table(column_names, frame.select(column_names).iter_rows(), title)


def print_records(record_type: Any, records: Sequence[Any], as_json: bool) -> None:
    """Print instances of the dataclass `record_type`."""
    if as_json:
        print_json(list(map(asdict, records)))
    else:
        print_table([field.name for field in fields(record_type)], map(astuple, records))


def validate_output_paths(
    *paths: Path | None, inputs: Iterable[Path | None] = (), allow_directories: bool = False
) -> None:
    """Reject unusable output paths before the work starts, and those of an input or another output."""
    from sojourn.io.parquet_directory import is_directory_output, validate_output_directory
    from sojourn.io.sources import expand_source_paths
    from sojourn.io.writing import validate_output_file

    used_paths = {path.resolve() for path in expand_source_paths(filter(None, inputs))}
    for path in filter(None, paths):
        if path.resolve() in used_paths:
            raise InputError(
                f"'{path}' would be overwritten: this command also reads or writes it. Use another path."
            )
        if allow_directories and is_directory_output(path):
            validate_output_directory(path)
        else:
            validate_output_file(path)
        used_paths.add(path.resolve())


def write_output(frame: pl.DataFrame, as_json: bool, path: Path | None) -> None:
    from sojourn.io import writing

    if path:
        report_written_output(path, writing.write_table(frame, path))
    if as_json:
        print_json(writing.to_json_records(frame))
    elif not path:
        print_frame(frame)


def write_partitioned_output(
    parts: Parts, as_json: bool, path: Path | None, empty_message: str | None = None
) -> None:
    """Write like `write_output`, or to a directory. Only printing loads the complete table into memory."""
    import polars as pl

    from sojourn.io.parquet_directory import is_directory_output

    if path and (is_directory_output(path) or not as_json):
        row_count = parts.write(path)
        report_written_output(path, row_count, as_json)
    else:
        row_count = len(frame := pl.concat(parts))
        write_output(frame, as_json, path)
    if empty_message and not row_count:
        print_message(empty_message)


def report_written_output(path: Path, row_count: int, as_json: bool = False) -> None:
    """Print the row count. With `as_json`, `path` is a Parquet directory, whose rows are also printed."""
    import polars as pl

    from sojourn.io.parquet_directory import list_part_files
    from sojourn.io.writing import to_json_records

    print_message(f"Wrote {row_count:,} rows to {path}.")
    if as_json:
        print_json(to_json_records(pl.read_parquet(list_part_files(path), glob=False)))
