"""The input of the activity commands: a workspace, a series file or an event file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_message

if TYPE_CHECKING:
    import polars as pl

    from sojourn.io.reading import Data
    from sojourn.timeseries.activity.events import Events


@dataclass
class ActivitySource:
    files: Annotated[
        list[Path] | None, typer.Argument(help="Files of a series, posts or visits. [default: the workspace]")
    ] = None
    location: options.OptionalWorkspaceOption = None
    by: Annotated[str | None, typer.Option(help="Count events by area, place, category or topic.")] = None
    every: Annotated[
        str | None, typer.Option(help="The step, such as 15min, 1h, 1d, 1w or 1mo. [default: 1h]")
    ] = None
    resolution: Annotated[
        int, typer.Option(help="The H3 resolution of areas: about 5 square km at 7, and 0.7 at 8.")
    ] = 8
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Count events from this time on.")] = None
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Count events before this time.")] = None
    missing: Annotated[str, typer.Option(help="The meaning of an absent row of a series: gap or zero.")] = (
        "gap"
    )
    timezone: Annotated[
        str | None,
        typer.Option(help="The local zone, such as Europe/Paris. It also applies to times without a zone."),
    ] = None
    table: Annotated[
        str | None, typer.Option(help="The table in the files: series, posts or visits. [default: detected]")
    ] = None
    columns: options.ColumnsOption = None
    date_order: options.DateOrderOption = None
    encoding: options.EncodingOption = None

    @property
    def series_timezone(self) -> str | None:
        """Return the zone of a series file. A series that is counted from events has its own zone."""
        return self.timezone if self.is_series else None

    @property
    def is_series(self) -> bool:
        return bool(self.files) and len(self._input_data.series) > 0

    @cached_property
    def events(self) -> Events:
        if self.is_series:
            raise sojourn.InputError("This operation needs visits or posts, but the file contains a series.")
        if self.files:
            events = sojourn.events_of(self._input_data, timezone=self.timezone)
        elif self.location is None:
            raise sojourn.InputError("Pass a series file, an event file, or a workspace with -w.")
        else:
            with sojourn.open(self.location, create=False) as workspace:
                events = workspace.events().in_zone(self.timezone)
        return events.during(self.since, self.until)

    def load_series(self) -> pl.DataFrame:
        if not self.is_series:
            series = self.events.activity(
                by=self.by,
                every=self.every or "1h",
                resolution=self.resolution,
                since=self.since,
                until=self.until,
            )
            self.print_notes()
            return series
        if self.by or self.every or self.since or self.until:
            raise sojourn.InputError(
                "--by, --every, --since and --until apply to events, but the file contains a series."
            )
        if self.timezone is None and getattr(self._input_data.series["time"].dtype, "time_zone", None):
            print_message("Days and weeks are in UTC. Pass --timezone if the series has a local zone.")
        return self._input_data.series

    def is_geospatial_output(self, output: Path | None) -> bool:
        is_geospatial = output is not None and output.suffix.lower().startswith(".geo")
        if is_geospatial and self.is_series:
            raise sojourn.InputError("A series file has no coordinates. Write to .csv or .parquet.")
        return is_geospatial

    def add_node_coordinates(self, table: pl.DataFrame, output: Path | None) -> pl.DataFrame:
        """Add each node's name and position, if `output` has a geospatial format."""
        if not self.is_geospatial_output(output):
            return table
        nodes = self.events.nodes(by=self.by, resolution=self.resolution).select("node", "name", "lat", "lon")
        return table.join(nodes, on="node", how="left", maintain_order="left")

    def print_notes(self) -> None:
        for note in self.events.notes:
            print_message(note)

    @cached_property
    def _input_data(self) -> Data:
        data = sojourn.read(
            self.files or (),
            timezone=self.timezone,
            columns=options.parse_column_options(self.columns),
            date_order=self.date_order,
            encoding=self.encoding,
            table=self.table,
        )
        print_message(data.report)
        if len(data.edges) or (len(data.series) and len(data.visits) + len(data.posts) + len(data.fixes)):
            raise sojourn.InputError("Pass either a series or events, and an edge file only with --edges.")
        if any(report.assumed_user for report in data.report):
            raise sojourn.InputError(
                "The file has no user column, and the rows of a single user are not counted. "
                "Pass --column user=NAME, or --table posts if the rows belong to many users."
            )
        return data
