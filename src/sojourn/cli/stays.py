import re
from pathlib import Path
from typing import Annotated, Any

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.option_groups import expand_option_groups
from sojourn.cli.output import (
    print_message,
    report_written_output,
    validate_output_paths,
    write_partitioned_output,
)


def _parse_detector_parameter(pair: str) -> tuple[str, Any]:
    name, separator, text = (part.strip() for part in pair.partition("="))
    if not separator:
        raise sojourn.InputError(f"--set takes NAME=VALUE, such as max_gap=30min, not '{pair}'.")
    if text.lower() in ("true", "false"):
        return name, text.lower() == "true"
    return name, float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else text


@expand_option_groups
def show_stays(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Files, directories or archives of fixes.")
    ] = None,
    location: options.OptionalWorkspaceOption = None,
    method: Annotated[
        str | None, typer.Option(help="The detector: robust, csp, sliding or speed. [default: robust]")
    ] = None,
    radius_m: Annotated[
        float | None,
        typer.Option("--radius", "--radius-m", metavar="METRES", help="The maximum radius of a stay."),
    ] = None,
    min_duration: Annotated[
        str | None, typer.Option(metavar="5min", help="The minimum duration of a stay.")
    ] = None,
    parameter_pairs: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Another parameter of the detector."),
    ] = None,
    trips: Annotated[
        Path | None, typer.Option(help="Also write the trips between the stays, as for -o.")
    ] = None,
    days: Annotated[Path | None, typer.Option(help="Also write each day's tracked hours, as for -o.")] = None,
    user: Annotated[
        str | None,
        typer.Option(help="The user id for files without a user column, or the workspace user to show."),
    ] = None,
    timezone: options.TimezoneOption = None,
    columns: options.ColumnsOption = None,
    date_order: options.DateOrderOption = None,
    encoding: options.EncodingOption = None,
    as_json: options.JsonOption = False,
    output: options.PartitionedOutputOption = None,
    *,
    cluster_options: options.ClusterOptionGroup,
) -> None:
    """Detect stays in files of fixes. Without files, list a workspace's stays."""
    from sojourn.execution.partitioned_table import Parts
    from sojourn.io.options import ReadConfig
    from sojourn.io.parquet_directory import is_directory_output
    from sojourn.mobility.detection import DetectionConfig, detect_movement_in_files
    from sojourn.mobility.detectors import create_detector

    validate_output_paths(output, trips, days, inputs=files or (), allow_directories=True)
    paths = {name: path for name, path in {"trips": trips, "days": days, "stays": output}.items() if path}
    cluster, written_counts = cluster_options.configure_cluster(), {}
    parameters = dict(map(_parse_detector_parameter, parameter_pairs or ()))
    if radius_m is not None:
        parameters["radius_m"] = radius_m
    if min_duration is not None:
        parameters["min_duration"] = min_duration
    if files:
        read_config = ReadConfig(user, timezone, options.parse_column_options(columns), date_order, encoding)
        detection_config = DetectionConfig(
            create_detector(method or "robust", parameters), stays_only=not (trips or days)
        )
        directories = {name: path for name, path in paths.items() if is_directory_output(path)}
        (movement, row_counts), reports = detect_movement_in_files(
            files, detection_config, read_config, cluster, directories
        )
        written_counts = {name: row_counts[name] for name in directories}
        print_message(f"{reports}\n{movement.report}")
    elif location is None or method or parameters or cluster:
        raise sojourn.InputError(
            "Pass files of fixes, or a workspace (-w) without detector or cluster options. "
            "A workspace always uses the default detector."
        )
    else:
        with sojourn.open(location, create=False) as workspace:
            if not (trips or days):
                return write_partitioned_output(Parts.of(workspace.stays(user)), as_json, output)
            movement = workspace.movement(user)
    for name, path in {**paths, "stays": output}.items():
        print_as_json = as_json and name == "stays"
        if name in written_counts:
            report_written_output(paths[name], written_counts[name], print_as_json)
        else:
            write_partitioned_output(Parts.of(getattr(movement, name)), print_as_json, path)
    return None
