from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_records


def manage_models(
    location: options.WorkspaceOption,
    activate: Annotated[int | None, typer.Option(metavar="VERSION", help="Activate this version.")] = None,
    roll_back: Annotated[
        str | None, typer.Option(metavar="TASK", help="Activate the task's previous version.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """List the model versions, activate one, or roll back."""
    from sojourn.storage.models import ModelVersion

    with sojourn.open(location, create=False) as workspace:
        if activate is not None:
            workspace.activate(activate)
        if roll_back is not None:
            workspace.roll_back(roll_back)
        versions = workspace.models()
    print_records(ModelVersion, versions, as_json)
