from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_json, print_message, print_records


def manage_keys(
    location: options.WorkspaceOption,
    new: Annotated[
        str | None, typer.Option(metavar="SCOPE", help="Create a key with this scope: operator, app or user.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="The user of a new key with the scope user.")] = None,
    name: Annotated[str | None, typer.Option(help="A label for the new key.")] = None,
    revoke: Annotated[int | None, typer.Option(metavar="ID", help="Revoke this key.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """List, create or revoke the API keys of the HTTP server."""
    from sojourn.core.api_keys import ApiKey

    if new is None and (user or name):
        raise sojourn.InputError("--user and --name require --new.")
    with sojourn.open(location, create=False) as workspace:
        if revoke is not None:
            workspace.keys.revoke(revoke)
        if new is not None:
            key = workspace.keys.make(new, user=user, name=name)
            print_message("Save this key: it cannot be shown again.")
            return print_json({"key": key}) if as_json else print(key)
        api_keys = workspace.keys.all()
    return print_records(ApiKey, api_keys, as_json)
