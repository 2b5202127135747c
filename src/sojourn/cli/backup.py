from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_message


def back_up_workspace(
    destination: Annotated[str, typer.Argument(help="A new directory or a postgresql:// URL.")],
    location: options.WorkspaceOption,
) -> None:
    """Create a consistent copy of a workspace, which may be in use. The copy is also a workspace."""
    with sojourn.open(location, create=False) as workspace:
        print_message(f"Copied to {workspace.backup(destination)}.")
