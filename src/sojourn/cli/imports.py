from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.option_groups import expand_option_groups
from sojourn.cli.output import print_frame, print_json, print_message

if TYPE_CHECKING:
    from sojourn.execution.shuffle import Shuffle
    from sojourn.io.reading import Data

PREVIEW_ROW_COUNT = 5


@expand_option_groups
def import_files(
    files: Annotated[
        list[Path], typer.Argument(help="Files, directories, archives or patterns, or - for standard input.")
    ],
    location: options.OptionalWorkspaceOption = None,
    timezone: options.TimezoneOption = None,
    columns: options.ColumnsOption = None,
    user: options.FileUserOption = None,
    date_order: options.DateOrderOption = None,
    encoding: options.EncodingOption = None,
    table: Annotated[
        str | None, typer.Option(help="The table in the files, such as fixes or visits. [default: detected]")
    ] = None,
    close_missing: Annotated[
        bool,
        typer.Option("--close-missing", help="Close the catalogue places that the files do not list."),
    ] = False,
    rejects: Annotated[Path | None, typer.Option(help="Write the rejected rows to this file.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Preview the rows without storing them.")
    ] = False,
    as_json: options.JsonOption = False,
    *,
    cluster_options: options.ClusterOptionGroup,
) -> None:
    """Import files into a workspace atomically."""
    from sojourn.execution.executors import ThreadExecutor
    from sojourn.execution.shuffle import open_shuffle
    from sojourn.io.options import ReadConfig
    from sojourn.io.reading import read_sources
    from sojourn.timeline import open_timeline_executor
    from sojourn.workspace.import_batch import validate_import_data

    if location is None and not dry_run:
        raise sojourn.InputError("Pass a workspace with -w DIRECTORY, or pass --dry-run.")
    with (
        open_timeline_executor(None if dry_run else cluster_options.configure_cluster()) as executor,
        open_shuffle(ThreadExecutor(), "user_week") as spool,
    ):
        # Read first, so that no workspace is created if a file or the cluster is unusable.
        data = read_sources(
            spool,
            files,
            ReadConfig(
                user, timezone, options.parse_column_options(columns), date_order, encoding, table, rejects
            ),
        )
        if dry_run or location is None:
            return _print_preview(data, spool, as_json)
        validate_import_data(data, close_missing=close_missing)
        with sojourn.open(location) as workspace:
            summary = workspace.add(
                data, spool=spool, close_missing=close_missing, timezone=timezone, cluster=executor
            )
    return (
        print_json(vars(summary) | {"report": _serialise_reports(data)})
        if as_json
        else print_message(summary)
    )


def _serialise_reports(data: Data) -> list[dict[str, Any]]:
    return [
        {name: value for name, value in vars(report).items() if name != "rejected"} | {"kept": report.kept}
        for report in data.report
    ]


def _print_preview(data: Data, spool: Shuffle, as_json: bool) -> None:
    if as_json:
        print_json({"report": _serialise_reports(data)})
        return
    print_message(data.report)
    data.fixes = next(spool.iter_blocks(), data.fixes)
    for name, rows in vars(data).items():
        if name != "report" and len(rows):
            print_frame(rows.head(PREVIEW_ROW_COUNT), f"First rows of {name}")
