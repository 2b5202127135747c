from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_message, validate_output_paths, write_output


def list_visits(
    location: options.WorkspaceOption,
    user: options.OptionalUserArgument = None,
    resolution: Annotated[int, typer.Option(help="The H3 resolution of each visit's region.")] = 8,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
) -> None:
    """List visits, with the id, confidence and alternatives of those derived from fixes."""
    validate_output_paths(output)
    with sojourn.open(location, create=False) as workspace:
        visits = workspace.visits(user, resolution=resolution)
    if visits.is_empty():
        print_message(
            "The workspace has no visits." if user is None else f"The workspace has no visits of '{user}'."
        )
    write_output(visits, as_json, output)


def correct_visit(
    visit: Annotated[str, typer.Argument(help="The visit's id, from `sojourn visits`.")],
    location: options.WorkspaceOption,
    place: Annotated[str | None, typer.Option(help="The id of the correct place.")] = None,
    unlisted: Annotated[
        bool, typer.Option("--unlisted", help="Assign the visit to no catalogue place.")
    ] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the visit.")] = False,
) -> None:
    """Correct or delete a visit that was derived from fixes. Later imports keep the correction."""
    if (place is not None) + unlisted + delete != 1:
        raise sojourn.InputError("Pass exactly one of --place, --unlisted or --delete.")
    with sojourn.open(location, create=False) as workspace:
        if delete:
            workspace.delete_visit(visit)
        else:
            workspace.correct_visit(visit, place)
    print_message("Deleted." if delete else "Corrected.")
