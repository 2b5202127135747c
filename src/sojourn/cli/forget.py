from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_message


def erase_user(
    user: options.UserArgument,
    location: options.WorkspaceOption,
    lift_tombstone: Annotated[
        bool,
        typer.Option(
            "--lift-tombstone", help="Instead of erasing, allow an erased user's past data to be imported."
        ),
    ] = False,
) -> None:
    """Permanently erase all of a user's data."""
    with sojourn.open(location, create=False) as workspace:
        if lift_tombstone:
            workspace.lift_tombstone(user)
            print_message(f"The past data of user '{user}' can be imported again.")
        else:
            print_message(
                f"Erased user '{user}'." if workspace.forget(user) else f"User '{user}' was already erased."
            )
