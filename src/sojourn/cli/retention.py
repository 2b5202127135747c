from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_message


def manage_retention(
    location: options.WorkspaceOption,
    age: Annotated[
        str | None, typer.Argument(help="The maximum age, such as 90d or 12w, or off. [default: unchanged]")
    ] = None,
) -> None:
    """Permanently delete the fixes that exceed a maximum age. Their stays and visits are kept."""
    with sojourn.open(location, create=False) as workspace:
        if age is None:
            deleted_count = workspace.retention.apply()
        else:
            deleted_count = workspace.retention.set(None if age.lower() == "off" else age)
        max_age = workspace.retention.age()
    if max_age is None:
        return print_message("Fixes are kept indefinitely.")
    return print_message(
        f"Fixes are kept for {max_age.total_seconds() / 86_400:g} days. Deleted {deleted_count:,} fixes."
    )
