from typing import Annotated

import typer

from sojourn.cli import options
from sojourn.cli.activity_source import ActivitySource
from sojourn.cli.option_groups import expand_option_groups
from sojourn.cli.output import validate_output_paths, write_output


@expand_option_groups
def count_activity(
    source: ActivitySource,
    graph: Annotated[
        str | None,
        typer.Option(help="Output the graph of the nodes instead: distance, flow or cooccurrence."),
    ] = None,
    graph_interval: Annotated[
        str | None, typer.Option(metavar="1w", help="Build one graph per interval.")
    ] = None,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
) -> None:
    """Count visits or posts by area, place, category or topic, as a series."""
    validate_output_paths(output, inputs=source.files or ())
    events = source.events
    if graph or graph_interval:
        table = events.edges(
            graph or "flow",
            by=source.by,
            resolution=source.resolution,
            until=source.until,
            interval=graph_interval,
        )
        source.print_notes()
    else:
        table = source.add_node_coordinates(source.load_series(), output)
    write_output(table, as_json, output)
