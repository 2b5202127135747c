from pathlib import Path
from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_message


def export_table(
    table: Annotated[
        str,
        typer.Argument(
            help="visits, fixes, places, friends, corrections, stays, trips, days, feedback or hidden_pins."
        ),
    ],
    location: options.WorkspaceOption,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .parquet, .csv, .geojson or .geoparquet file.")
    ],
    user: Annotated[str | None, typer.Option(help="Export only this user's rows.")] = None,
) -> None:
    """Write one of a workspace's tables to a file."""
    with sojourn.open(location, create=False) as workspace:
        print_message(f"Wrote {workspace.export(table, output, user=user):,} rows to {output}.")
