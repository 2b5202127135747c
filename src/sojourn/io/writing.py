"""Writing of tables in the format of a path's suffix. A table in parts need not fit in memory."""

import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import polars as pl

from sojourn.core.errors import InputError
from sojourn.io.formula_escaping import escape_formulas
from sojourn.io.geometry import to_wkb

FrameIterator = Iterator[pl.DataFrame]

# GeoParquet 1.1. Without a `crs` the coordinates are WGS84, longitude first.
_GEOPARQUET_METADATA = {
    "version": "1.1.0",
    "primary_column": "geometry",
    "columns": {"geometry": {"encoding": "WKB", "geometry_types": ["Point"]}},
}


def _serialise_temporal_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Convert instants to ISO 8601 and durations to seconds, for formats without these types."""
    return frame.with_columns(
        pl.selectors.datetime(time_zone="*").dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z"),
        pl.selectors.date().cast(pl.String),
        pl.selectors.duration().dt.total_microseconds() / 1e6,
    )


def to_json_records(frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the rows with JSON-compatible values."""
    return _serialise_temporal_columns(frame).fill_nan(None).to_dicts()


def _require_coordinates(frame: pl.DataFrame) -> pl.DataFrame:
    if not {"lat", "lon"} <= set(frame.columns):
        raise InputError("This table has no coordinates. Use .csv or .parquet.")
    return frame


def _write_csv(parts: FrameIterator, file: IO[bytes], _: Path) -> None:
    for index, frame in enumerate(parts):
        for name in frame.select(pl.selectors.nested()).columns:
            texts = [None if value is None else json.dumps(value) for value in frame[name].to_list()]
            frame = frame.with_columns(pl.Series(name, texts, pl.String))
        # Six decimals, since 1.200 could be read as 1200.
        seconds = pl.selectors.duration().dt.total_microseconds().cast(pl.Decimal(38, 6)) / 1_000_000
        _serialise_temporal_columns(
            frame.with_columns(escape_formulas(pl.col(pl.String)), seconds)
        ).write_csv(file, include_header=not index)


def to_geojson_feature(record: dict[str, Any]) -> dict[str, Any]:
    """Convert `record` to a GeoJSON feature. Removes `lat` and `lon` from `record`."""
    point = [record.pop("lon"), record.pop("lat")]
    geometry = None if None in point else {"type": "Point", "coordinates": point}
    return {"type": "Feature", "geometry": geometry, "properties": record}


def _write_geojson(parts: FrameIterator, file: IO[bytes], _: Path) -> None:
    file.write(b'{"type": "FeatureCollection", "features": [')
    rows = (
        row
        for frame in parts
        for batch in _require_coordinates(frame).iter_slices()
        for row in to_json_records(batch)
    )
    for index, row in enumerate(rows):
        feature = json.dumps(to_geojson_feature(row), ensure_ascii=False)
        file.write(f"{',' if index else ''}\n{feature}".encode())
    file.write(b"\n]}\n")


def _write_parquet(
    parts: FrameIterator, file: IO[bytes], temporary_directory: Path, metadata: dict[str, str] | None = None
) -> None:
    part_paths = []
    for index, frame in enumerate(parts):
        part_paths.append(temporary_directory / f"{index}.arrow")
        frame.write_ipc(part_paths[-1], compression="lz4")
    pl.scan_ipc(part_paths, glob=False).sink_parquet(file, metadata=metadata)


def _write_geoparquet(parts: FrameIterator, file: IO[bytes], temporary_directory: Path) -> None:
    geometry_parts = (
        frame.drop("lat", "lon").with_columns(to_wkb(frame["lat"], frame["lon"]))
        for frame in map(_require_coordinates, parts)
    )
    _write_parquet(geometry_parts, file, temporary_directory, {"geo": json.dumps(_GEOPARQUET_METADATA)})


_WRITERS: dict[str, Callable[[FrameIterator, IO[bytes], Path], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".geojson": _write_geojson,
    ".geoparquet": _write_geoparquet,
}


GEOSPATIAL_SUFFIXES = (".geojson", ".geoparquet")


def validate_output_file(path: Path, suffixes: Collection[str] = _WRITERS) -> None:
    """Check the suffix and the parent directory, so that a long computation can fail early."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"'{path}' must end in one of: {', '.join(suffixes)}.")
    validate_parent_directory(path)


def validate_parent_directory(path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"'{path}' cannot be written: there is no directory '{path.parent}'.")


def write_table(table: pl.DataFrame | Iterable[pl.DataFrame], path: Path) -> int:
    """Write a frame, or its parts, atomically to `path`, and return the row count."""
    validate_output_file(path)
    row_counts = []

    def iter_parts() -> FrameIterator:
        for part in [table] if isinstance(table, pl.DataFrame) else table:
            row_counts.append(len(part))
            yield part

    with open_atomic_file(path) as file:
        _WRITERS[path.suffix.lower()](iter_parts(), file, Path(file.name).parent)
    return sum(row_counts)


@contextmanager
def open_atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Yield an owner-only file in a temporary directory. It replaces `path` if the `with` block succeeds."""
    with (
        wrap_write_errors(path),
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".sojourn-") as directory,
    ):
        temporary_path = Path(directory, "output")
        with open(temporary_path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
        temporary_path.replace(path)


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the `with` block to an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"'{path}' cannot be written: {error.strerror or error}.") from error
