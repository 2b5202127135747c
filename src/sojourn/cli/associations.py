from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.activity_source import ActivitySource
from sojourn.cli.option_groups import expand_option_groups
from sojourn.cli.output import print_message, validate_output_paths, write_output
from sojourn.core.durations import parse_duration

ASSOCIATION_KINDS = ("links", "rules", "peaks", "surges")


@expand_option_groups
def show_associations(
    source: ActivitySource,
    find: Annotated[
        str, typer.Option(help="The result: links (lagged dependencies), rules, peaks or surges.")
    ] = "links",
    max_lag: Annotated[int, typer.Option(help="The maximum lag of a link, in steps.")] = 3,
    fdr: Annotated[float, typer.Option(help="The false discovery rate of the links.")] = 0.05,
    within: Annotated[
        str, typer.Option(metavar="2h", help="The maximum time between a rule's two events.")
    ] = "2h",
    min_count: Annotated[int, typer.Option(help="The minimum count of a rule.")] = 5,
    min_lift: Annotated[float, typer.Option(help="The minimum lift of a rule.")] = 1.0,
    min_score: Annotated[
        float, typer.Option(help="The minimum score of a surge, in standard deviations.")
    ] = 5.0,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
) -> None:
    """Find lagged links between nodes, sequential rules, peak hours or surges."""
    from sojourn.timeseries.activity.series_matrix import build_series_matrix

    if find not in ASSOCIATION_KINDS:
        raise sojourn.InputError(f"--find takes one of {', '.join(ASSOCIATION_KINDS)}, not '{find}'.")
    validate_output_paths(output, inputs=source.files or ())
    if find == "rules":
        table = sojourn.find_rules(
            source.events,
            by=source.by,
            within=parse_duration(within, "--within"),
            min_count=min_count,
            min_lift=min_lift,
            resolution=source.resolution,
        )
        source.print_notes()
    else:
        matrix = build_series_matrix(
            source.load_series(), timezone=source.series_timezone, missing=source.missing
        )
        for note in matrix.notes:
            print_message(note)
        if find == "links":
            table = sojourn.find_associations(matrix, max_lag=max_lag, fdr=fdr)
        else:
            table = (
                sojourn.find_peaks(matrix)
                if find == "peaks"
                else sojourn.find_surges(matrix, min_score=min_score)
            )
            table = source.add_node_coordinates(table, output)
    if table.is_empty():
        print_message(f"No {find} were found.")
    write_output(table, as_json, output)
