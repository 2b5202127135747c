from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_message, validate_output_paths, write_output
from sojourn.core.durations import parse_duration

if TYPE_CHECKING:
    from sojourn.io.options import ReadOptions


def run_stay_evaluation(
    files: Annotated[list[Path], typer.Argument(help="Files of fixes, or a GeoLife directory.")],
    stops: Annotated[Path, typer.Option(help="A file of the labelled stops: user, start, end.")],
    min_duration: Annotated[str, typer.Option(help="Shorter stops do not count towards recall.")] = "5min",
    user: options.FileUserOption = None,
    timezone: options.TimezoneOption = None,
    columns: options.ColumnsOption = None,
    date_order: options.DateOrderOption = None,
    encoding: options.EncodingOption = None,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
) -> None:
    """Evaluate the stay detectors against labelled stops."""
    validate_output_paths(output, inputs=[*files, stops])
    duration = parse_duration(min_duration, "--min-duration", allow_zero=True)
    read_options: ReadOptions = {
        "user": user,
        "timezone": timezone,
        "date_order": date_order,
        "encoding": encoding,
        "columns": options.parse_column_options(columns),
    }
    fix_data = sojourn.read(files, **read_options | {"table": "fixes"})
    stop_data = sojourn.read(stops, **read_options | {"table": "stops"})
    print_message(f"{fix_data.report}\n{stop_data.report}")
    write_output(
        sojourn.evaluate_stays(fix_data.fixes, stop_data.stops, min_duration=duration), as_json, output
    )
