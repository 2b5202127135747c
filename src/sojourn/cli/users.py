from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import validate_output_paths, write_output


def list_users(
    location: options.WorkspaceOption,
    search: Annotated[str, typer.Argument(help="List only users whose id contains this text.")] = "",
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
) -> None:
    """List the users, the most active first."""
    validate_output_paths(output)
    with sojourn.open(location, create=False) as workspace:
        write_output(workspace.users(search), as_json, output)
