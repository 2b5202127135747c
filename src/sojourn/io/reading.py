"""Reading of files into validated tables."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol, Unpack

import polars as pl

from sojourn.core import progress, tables
from sojourn.core.errors import InputError
from sojourn.core.keywords import validate_keywords
from sojourn.core.reports import Report, Reports
from sojourn.core.tables import TableSchema
from sojourn.io import writing
from sojourn.io.blocks import DerivedTableError, EmptyTableError, NothingToReadError, RowBlock
from sojourn.io.format_detection import detect_format
from sojourn.io.geolife import is_plt_file, read_geolife
from sojourn.io.options import ReadConfig, ReadOptions
from sojourn.io.sources import (
    ZIP_MAGIC,
    InputStream,
    SourcePath,
    expand_source_paths,
    list_directory,
    open_streams,
    wrap_read_errors,
)
from sojourn.io.table_inference import resolve_block_table
from sojourn.io.table_validation import ZERO_COORDINATES_REASON, validate_table
from sojourn.io.workbook import iter_sheet_streams

# Rows from a receiver without a signal do not count towards a file's rejection rate.
_NO_SIGNAL_REASONS = (ZERO_COORDINATES_REASON, "no position")

BlockSource = Callable[[ReadConfig, Report], Iterator[RowBlock]]


class FixSink(Protocol):
    """Receives validated fixes in batches, so that they need not fit in memory."""

    def add_fixes(self, fixes: pl.DataFrame) -> None: ...


@dataclass
class Data:
    """The validated tables that `read` returns. A table that no source contains is empty."""

    visits: pl.DataFrame = field(default_factory=tables.VISITS.create_empty_frame)
    places: pl.DataFrame = field(default_factory=tables.PLACES.create_empty_frame)
    friends: pl.DataFrame = field(default_factory=tables.FRIENDS.create_empty_frame)
    fixes: pl.DataFrame = field(default_factory=tables.FIXES.create_empty_frame)
    stops: pl.DataFrame = field(default_factory=tables.STOPS.create_empty_frame)
    corrections: pl.DataFrame = field(default_factory=tables.CORRECTIONS.create_empty_frame)
    posts: pl.DataFrame = field(default_factory=tables.POSTS.create_empty_frame)
    series: pl.DataFrame = field(default_factory=tables.SERIES.create_empty_frame)
    edges: pl.DataFrame = field(default_factory=tables.EDGES.create_empty_frame)
    report: Reports = field(default_factory=Reports)
    feedback: pl.DataFrame = field(default_factory=tables.FEEDBACK.create_empty_frame)
    hidden_pins: pl.DataFrame = field(default_factory=tables.HIDDEN_PINS.create_empty_frame)


@validate_keywords
def read(*sources: SourcePath | Iterable[SourcePath], **options: Unpack[ReadOptions]) -> Data:
    """Read and validate files. Each file's format and table are detected from its content.

    Args:
        *sources: Files, directories, archives, glob patterns, or "-" for standard input.
        **options: See `ReadOptions`.

    Returns:
        One data frame per table, and a `report` that counts each file's kept and rejected rows.

    Raises:
        InputError: A file is corrupt or ambiguous, has more invalid than valid rows, or a source has no
            usable rows. `field` names the option that resolves the error, if there is one.

    Example:
        >>> data = sojourn.read("checkins.csv", timezone="UTC", columns={"user": "device"})
        >>> print(data.report)
    """
    return read_sources(None, sources, ReadConfig(**options))


def read_sources(
    fix_sink: FixSink | None, sources: Iterable[SourcePath | Iterable[SourcePath]], options: ReadConfig
) -> Data:
    """Read `sources`. If `fix_sink` is given, fixes go to it and are omitted from the result."""
    source_reader, paths = _SourceReader(fix_sink, options), expand_source_paths(sources)
    if options.rejects is not None:
        writing.validate_output_file(Path(options.rejects))
        if Path(options.rejects).resolve() in map(Path.resolve, paths):
            raise InputError(
                f"`rejects` is '{options.rejects}', which is also an input. Choose another file.",
                field="rejects",
            )
    try:
        for path in paths:
            source_reader.read_path(path)
        if source_reader.empty_table_error and not any(report.kept for report in source_reader.reports):
            raise source_reader.empty_table_error
    finally:
        if options.rejects is not None:  # Also written if a file is rejected.
            writing.write_table(source_reader.reports.rejected(), Path(options.rejects))
    if len({part.schema["time"] for part in source_reader.frames_by_table[tables.SERIES.name]}) > 1:
        raise InputError("The series mix instants, wall-clock times and step numbers. Use one type of time.")
    return Data(
        **{name: pl.concat(parts) for name, parts in source_reader.frames_by_table.items() if parts},
        report=source_reader.reports,
    )


def read_directory_files(fix_sink: FixSink, files: list[Path], options: ReadConfig) -> Reports:
    """Read the fixes in a subset of a directory's files, skipping unrecognised files."""
    source_reader = _SourceReader(fix_sink, options)
    for file in files:
        source_reader.read_file(file, is_explicit=False)
    return source_reader.reports


def validate_any_rows_read(path: Path, reports: list[Report]) -> None:
    if not any(report.kept or report.table in tables.DERIVED_TABLE_COLUMNS for report in reports):
        raise InputError(f"{path}: It contains nothing that can be read.\n{Reports(reports)}".strip())


def read_raw_table(path: Path) -> pl.DataFrame:
    """Read a file's columns without matching them to a table schema or validating them."""
    report, parts = Report(str(path), ""), []
    for stream in open_streams(path, is_explicit=True):
        if stream.skip_reason:
            continue
        with wrap_read_errors(stream.name):
            parts += [block.cells for block in detect_format(stream)[1](stream, ReadConfig(), report)]
    if report.left_out or not parts:
        raise InputError(str(report))
    return pl.concat(parts, how="diagonal_relaxed")


class _SourceReader:
    def __init__(self, fix_sink: FixSink | None, options: ReadConfig) -> None:
        self._fix_sink, self._options = fix_sink, options
        self.frames_by_table: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self.reports = Reports()
        self.empty_table_error: EmptyTableError | None = None

    def read_path(self, path: Path) -> None:
        first_report_index = len(self.reports)
        with wrap_read_errors(str(path)):
            listing = list_directory(path) if path.is_dir() else None
        try:
            if listing is None:
                self.read_file(path, is_explicit=True)
            else:
                self._add_directory(path, *listing)
        except EmptyTableError as error:
            self.empty_table_error = self.empty_table_error or error
        else:
            validate_any_rows_read(path, self.reports[first_report_index:])

    def _add_directory(self, directory: Path, files: list[Path], skip_reasons: dict[Path, str]) -> None:
        plt_paths = list(filter(is_plt_file, files))
        if plt_paths:
            self._read_blocks(str(directory), "GeoLife", partial(read_geolife, plt_paths), is_explicit=False)
        other_files = sorted(set(files).difference(plt_paths), key=str)
        with progress.track_step("Reading files", len(other_files)) as advance:
            for file in other_files:
                self.read_file(file, is_explicit=False)
                advance(1)
        self.reports += [Report(str(path), "", unused=reason) for path, reason in skip_reasons.items()]

    def read_file(self, path: Path, *, is_explicit: bool) -> None:
        for stream in open_streams(path, is_explicit=is_explicit):
            if stream.skip_reason:
                self.reports.append(Report(stream.name, "", unused=stream.skip_reason))
                continue
            for table_stream in iter_sheet_streams(stream) if stream.head.startswith(ZIP_MAGIC) else [stream]:
                self._read_blocks(
                    table_stream.name,
                    "",
                    partial(_iter_stream_blocks, table_stream),
                    is_explicit=table_stream.is_explicit,
                )

    def _read_blocks(
        self, name: str, format_name: str, block_source: BlockSource, *, is_explicit: bool
    ) -> None:
        """Validate the blocks of one source, with one report per table. The first has file-level counts."""
        options = replace(self._options)
        file_report = Report(name, "", format=format_name, rejected=None if options.rejects is None else [])
        reports: dict[str, Report] = {}
        self.reports.append(file_report)
        try:
            with wrap_read_errors(name):
                for block in block_source(options, file_report):
                    cells, table, block_options = resolve_block_table(block, options, file_report)
                    if table.name not in reports:
                        reports[table.name] = file_report.create_sibling() if reports else file_report
                        reports[table.name].table = table.name
                        self.reports.extend([reports[table.name]] * (len(reports) > 1))
                    self._append_rows(
                        table,
                        validate_table(cells, table, block_options, reports[table.name], block.line_numbers),
                    )
                _validate_rejection_rate(list(reports.values()) or [file_report])
        except NothingToReadError as error:
            file_report.unused = str(error).removeprefix(f"{name}: ")
            if file_report.kept or (is_explicit and not isinstance(error, DerivedTableError)):
                raise

    def _append_rows(self, table: TableSchema, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        if self._fix_sink is not None and table == tables.FIXES:
            self._fix_sink.add_fixes(rows)
        else:
            self.frames_by_table[table.name].append(rows)


def _iter_stream_blocks(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[RowBlock]:
    report.format, reader = detect_format(stream)
    position = 0
    with progress.track_step(f"Reading {Path(stream.name).name}", stream.size_bytes or 0) as advance:
        for block in reader(stream, options, report):
            if report.format not in ("Parquet", "OpenStreetMap"):  # These compress better than deflate.
                stream.budget.consume_rows(len(block.cells))
            yield block
            if not stream.file.closed:
                advance(max(stream.file.tell() - position, 0))
                position = max(stream.file.tell(), position)


def _validate_rejection_rate(reports: list[Report]) -> None:
    read_count, kept_count = sum(report.read for report in reports), sum(report.kept for report in reports)
    lines = [line for report in reports for line in report.format_rejections()]
    # Tracks are often saved with the times removed from some segments.
    exempt_reasons = (
        (*_NO_SIGNAL_REASONS, "no time") if reports[0].format in ("GPX", "TCX", "FIT") else _NO_SIGNAL_REASONS
    )
    invalid_count = sum(
        count
        for report in reports
        for reason, count in report.left_out.items()
        if reason not in exempt_reasons
    )
    if not (read_count or lines):
        raise EmptyTableError("It has no rows to use.")
    if not kept_count or invalid_count > kept_count:
        kept_text = f"Only {kept_count:,}" if kept_count else "None"
        summary = (
            f"{kept_text} of its {read_count:,} rows can be used." if read_count else "It has no rows to use."
        )
        raise (InputError if invalid_count else NothingToReadError)("\n  ".join([summary, *lines]))
