from pathlib import Path
from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.option_groups import expand_option_groups
from sojourn.cli.output import (
    print_message,
    validate_output_paths,
    warn_if_unknown_user,
    write_partitioned_output,
)
from sojourn.recommenders.next_place.options import NextOptions


@expand_option_groups
def recommend_next_places(
    location: options.WorkspaceOption,
    user: Annotated[str | None, typer.Argument(help="The user's id.")] = None,
    *,
    query_options: NextOptions,
    history: Annotated[
        Path | None, typer.Option(help="A file with the visits of an anonymous user. They are not stored.")
    ] = None,
    all_users: Annotated[bool, typer.Option("--all", help="Recommend places for every user.")] = False,
    timezone: options.TimezoneOption = None,
    columns: options.ColumnsOption = None,
    date_order: options.DateOrderOption = None,
    as_json: options.JsonOption = False,
    output: options.PartitionedOutputOption = None,
    cluster_options: options.ClusterOptionGroup,
) -> None:
    """Recommend a user's next places, each with a reason."""
    from sojourn.execution.partitioned_table import Parts

    selector_count = (user is not None) + (history is not None) + all_users
    if selector_count > 1 or not (selector_count or query_options["near"]):
        raise sojourn.InputError("Pass one of a user, --history or --all, or only --near for a new user.")
    if history is None and (timezone or columns or date_order):
        raise sojourn.InputError("--timezone, --column and --date-order require --history.")
    if (cluster := cluster_options.configure_cluster()) and not all_users:
        raise sojourn.InputError("--cluster requires --all.")
    validate_output_paths(output, inputs=[history], allow_directories=True)
    visits = None
    if history is not None:
        column_mapping = options.parse_column_options(columns)
        data = sojourn.read(
            history,
            user="guest",
            timezone=timezone,
            columns=column_mapping,
            date_order=date_order,
            table="visits",
        )
        visits = data.visits
        print_message(data.report)
    with sojourn.open(location, create=False) as workspace:
        warn_if_unknown_user(workspace, user)
        parts = (
            workspace.next_places_in_parts(cluster=cluster, **query_options)
            if all_users
            else Parts.of(workspace.next_places(user, history=visits, **query_options))
        )
    write_partitioned_output(parts, as_json, output, "No place matches the query.")
