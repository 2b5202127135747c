from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.option_groups import expand_option_groups
from sojourn.cli.output import (
    print_frame,
    print_json,
    print_message,
    validate_output_paths,
    warn_if_unknown_user,
    write_output,
    write_partitioned_output,
)
from sojourn.recommenders.pins.options import PinOptions

AsOfOption = Annotated[
    str | None, typer.Option(metavar="DATE", help="Use the local days before this date. [default: all days]")
]


@expand_option_groups
def recommend_pins(
    location: options.WorkspaceOption,
    user: options.OptionalUserArgument = None,
    as_of: AsOfOption = None,
    *,
    query_options: PinOptions,
    candidates: Annotated[
        bool, typer.Option("--candidates", help="List all candidates, pinned or not.")
    ] = False,
    hide: Annotated[
        str | None, typer.Option(metavar="PLACE", help="Never pin this place for the user.")
    ] = None,
    unhide: Annotated[str | None, typer.Option(metavar="PLACE", help="Undo --hide.")] = None,
    as_json: options.JsonOption = False,
    output: options.PartitionedOutputOption = None,
    cluster_options: options.ClusterOptionGroup,
) -> None:
    """Recommend the places to pin on a user's map, each with a reason."""
    validate_output_paths(output, allow_directories=True)
    with sojourn.open(location, create=False) as workspace:
        if hide is not None or unhide is not None:
            if user is None or None not in (hide, unhide):
                raise sojourn.InputError("Pass a user and exactly one of --hide or --unhide.")
            workspace.hide_pin(user, str(unhide if hide is None else hide), hidden=hide is not None)
            print_message("No longer hidden." if hide is None else "Hidden.")
            return
        warn_if_unknown_user(workspace, user)
        parts = workspace.pins_in_parts(
            user, as_of, not candidates, cluster=cluster_options.configure_cluster(), **query_options
        )
    hint = "" if candidates else " --candidates lists the places that were scored."
    write_partitioned_output(parts, as_json, output, f"There are no pins.{hint}")


def show_profile(
    location: options.WorkspaceOption,
    user: options.OptionalUserArgument = None,
    as_of: AsOfOption = None,
    resolution: Annotated[int, typer.Option(help="The H3 resolution of the home area.")] = 6,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
) -> None:
    """Show a user's home area, and their short-term and long-term interests."""
    from sojourn.io.writing import to_json_records

    validate_output_paths(output)
    with sojourn.open(location, create=False) as workspace:
        warn_if_unknown_user(workspace, user)
        homes, interests = workspace.profile(user, as_of, resolution=resolution)
    if output:
        write_output(
            homes.join(interests, on="user", how="full", coalesce=True, maintain_order="left_right"),
            False,
            output,
        )
    if as_json:
        print_json({"homes": to_json_records(homes), "interests": to_json_records(interests)})
    elif not output:
        print_frame(homes, "Home area")
        print_frame(interests, "Interests, as shares")
