"""Import reports, which count the accepted, rejected and adjusted rows of each input."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

MAX_EXAMPLE_ROWS = 3
MAX_LISTED_FILES = 20


@dataclass
class Report:
    """The row counts of one table in one file or data frame."""

    source: str
    table: str
    read: int = 0
    left_out: dict[str, int] = field(default_factory=dict)  # Rejected row counts by reason.
    # By reason, the first rejected line numbers of a text file, or row numbers of other input.
    first_left_out: dict[str, list[int]] = field(default_factory=dict)
    adjusted: dict[str, int] = field(default_factory=dict)  # Counts of adjusted rows by rule.
    passed_over: dict[str, int] = field(default_factory=dict)  # Counts of skipped non-row content.
    columns: dict[str, str] = field(default_factory=dict)  # Maps schema columns to source columns.
    format: str = ""
    assumed_user: str | None = None
    unused: str | None = None  # The reason why a file in a directory or archive was not used.
    # The rejected rows, or None unless the caller requested them.
    rejected: list[pl.DataFrame] | None = field(default=None, repr=False, compare=False)

    @property
    def kept(self) -> int:
        return self.read - sum(self.left_out.values())

    def create_sibling(self) -> Report:
        """Create an empty report for another table of the same file."""
        return Report(self.source, "", format=self.format, rejected=None if self.rejected is None else [])

    def record_rejection(
        self, reason: str, count: int, line_numbers: Iterable[int] = (), example: str | None = None
    ) -> None:
        """Count rejected rows.

        Args:
            reason: The key in `left_out`.
            count: Number of rows.
            line_numbers: Their line numbers, of which the first `MAX_EXAMPLE_ROWS` are stored.
            example: An invalid value. The first example of each reason is appended to its key.
        """
        if example is not None:
            reason += ", such as "
            reason = next(
                (existing_reason for existing_reason in self.left_out if existing_reason.startswith(reason)),
                f"{reason}'{example[:50]}'",
            )
        if count:
            self.left_out[reason] = self.left_out.get(reason, 0) + count
            self.first_left_out[reason] = [*self.first_left_out.get(reason, []), *line_numbers][
                :MAX_EXAMPLE_ROWS
            ]

    def merge_rejection_counts(self, other: Report) -> None:
        """Add the rejection counts of `other`, but not its line numbers, which refer to another input."""
        for reason, count in other.left_out.items():
            self.record_rejection(reason, count)

    def reject_rows(
        self, reason: str, lines: pl.Series, cells: pl.DataFrame | None, example: str | None = None
    ) -> None:
        """Count the rows at `lines` as rejected, and store their `cells` if rejected rows are collected."""
        self.record_rejection(reason, len(lines), lines.head(MAX_EXAMPLE_ROWS), example)
        if self.rejected is not None and cells is not None and len(lines):
            text_cells = cells.select((~pl.selectors.nested() & ~pl.selectors.binary()).cast(pl.String))
            rejection_columns: dict[str, Any] = {
                "rejected_from": pl.lit(self.source),
                "rejected_line": lines.cast(pl.Int64),
                "rejected_for": pl.lit(reason),
            }
            self.rejected.append(text_cells.with_columns(**rejection_columns))

    def record_adjustment(self, rule: str, count: int) -> None:
        if count:
            self.adjusted[rule] = self.adjusted.get(rule, 0) + count

    def record_skipped(self, description: str, count: int) -> None:
        if count:
            self.passed_over[description] = self.passed_over.get(description, 0) + count

    def format_rejections(self) -> list[str]:
        first_lines = {reason: ", ".join(map(str, rows)) for reason, rows in self.first_left_out.items()}
        return [
            f"{count:,} rejected: {reason}"
            + (f" (first at {first_lines[reason]})" if first_lines.get(reason) else "")
            for reason, count in self.left_out.items()
        ] + [f"{count:,} skipped: {description}" for description, count in self.passed_over.items()]

    def __str__(self) -> str:
        source = f"{self.source} ({self.format})" if self.format else self.source
        if self.unused:
            return f"{source}: not used. {self.unused}"
        lines = [
            f"{source}: {self.read:,} rows of {self.table} read, {self.kept:,} accepted",
            *self.format_rejections(),
        ]
        lines += [f"{count:,} adjusted: {rule}" for rule, count in self.adjusted.items()]
        if renamed_columns := [
            f"{column}={source_column}"
            for column, source_column in self.columns.items()
            if column != source_column.lower()
        ]:
            lines.append(f"columns: {', '.join(renamed_columns)}")
        if self.assumed_user:
            lines.append(
                f"the input has no user id, so '{self.assumed_user}' is used: set `user` to change it"
            )
        return "\n  ".join(lines)


class Reports(list[Report]):
    """The reports of all inputs of one read or import."""

    def rejected(self) -> pl.DataFrame:
        """Return the collected rejected rows, with the source, line number and reason of each."""
        empty_frame = pl.DataFrame(
            schema={"rejected_from": pl.String, "rejected_line": pl.Int64, "rejected_for": pl.String}
        )
        rows = pl.concat(
            [empty_frame, *(frame for report in self for frame in report.rejected or ())], how="diagonal"
        )
        return rows.sort("rejected_from", "rejected_line")

    def __str__(self) -> str:
        """Format the reports. Above `MAX_LISTED_FILES`, used files are summed by format and table."""
        if len(self) <= MAX_LISTED_FILES:
            return "\n".join(map(str, self))
        groups: dict[tuple[str, str], list[Report]] = {}
        for report in self:
            if not report.unused:
                groups.setdefault((report.format, report.table), []).append(report)
        return "\n".join(
            [*(str(report) for report in self if report.unused), *map(_format_summary, groups.values())]
        )


def _format_summary(reports: list[Report]) -> str:
    first_report = reports[0]
    summary = Report(
        f"{len(reports):,} files",
        first_report.table,
        sum(report.read for report in reports),
        format=first_report.format,
    )
    for name in ("left_out", "adjusted", "passed_over"):
        setattr(
            summary, name, dict(sum((Counter(getattr(report, name)) for report in reports), Counter[str]()))
        )
    summary.assumed_user = next((report.assumed_user for report in reports if report.assumed_user), None)
    return str(summary)
