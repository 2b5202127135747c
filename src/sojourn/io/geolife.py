"""GeoLife directories: USER/Trajectory/*.plt, each with six header lines and times in UTC."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import polars as pl

from sojourn.core import progress
from sojourn.core.reports import Report
from sojourn.core.tables import FIXES, INSTANT_DTYPE
from sojourn.io.blocks import RowBlock, build_numbered_block
from sojourn.io.options import ReadConfig
from sojourn.io.sources import InputStream, wrap_read_errors
from sojourn.io.time_parsing import from_serial_day

PLT_SIGNATURE = "Geolife trajectory|OziExplorer Track Point File"  # GeoLife uses OziExplorer's format.
HEADER_LINE_COUNT = 6
BLOCK_SIZE_BYTES = 1 << 25

# The fifth field is the time in days since 1899-12-30. It parses faster than the date and time fields.
_PLT_SCHEMA = pl.Schema(dict.fromkeys(("lat", "lon", "zero", "altitude", "days"), pl.Float64()))


def _get_user_from_path(name: str | Path) -> str:
    directory = Path(name).absolute().parent
    return directory.parent.name if directory.name.lower() == "trajectory" else directory.name


def _strip_header(content: bytes) -> bytes:
    return b"".join(content.split(b"\n", HEADER_LINE_COUNT)[HEADER_LINE_COUNT:]).strip()


def is_plt_file(path: Path) -> bool:
    """Check whether `path` is an uncompressed trajectory, which `read_geolife` can read in a batch."""
    if path.suffix.lower() != ".plt":
        return False
    with wrap_read_errors(str(path)), path.open("rb", buffering=0) as file:
        return bool(re.match(PLT_SIGNATURE, file.read(64).decode("ascii", "ignore")))


def read_plt(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[RowBlock]:
    yield build_numbered_block(
        _parse_fixes(_strip_header(stream.file.read()), options.user or _get_user_from_path(stream.name)),
        0,
        FIXES,
    )


def read_geolife(files: list[Path], options: ReadConfig, report: Report) -> Iterator[RowBlock]:
    row_count = 0
    with progress.track_step("Reading GeoLife", len(files)) as advance:
        for user, user_files in groupby(files, lambda file: options.user or _get_user_from_path(file)):
            for text in _concatenate_files(user_files, advance, report):
                block = build_numbered_block(_parse_fixes(text, user), row_count, FIXES)
                row_count += len(block.cells)
                yield block


def _concatenate_files(
    files: Iterator[Path], advance: progress.ProgressCallback, report: Report
) -> Iterator[bytes]:
    """Join file bodies into chunks, since one large parse is much faster than many small ones."""
    bodies, size_bytes = [], 0
    for file in files:
        if body := _strip_header(file.read_bytes()):
            bodies.append(body)
            size_bytes += len(body)
        else:
            report.record_skipped(f"file without fixes, {file}", 1)
        advance(1)
        if size_bytes >= BLOCK_SIZE_BYTES:
            yield b"\n".join(bodies)
            bodies, size_bytes = [], 0
    if bodies:
        yield b"\n".join(bodies)


def _parse_fixes(text: bytes, user: str) -> pl.DataFrame:
    lines = pl.scan_csv(
        b"lat,lon,zero,altitude,days\n" + text,
        schema=_PLT_SCHEMA,
        quote_char=None,
        ignore_errors=True,
        truncate_ragged_lines=True,
        encoding="utf8-lossy",
    )
    time = from_serial_day(pl.col("days")).cast(INSTANT_DTYPE)
    return lines.select(pl.lit(user).alias("user"), time.alias("time"), "lat", "lon").collect()
