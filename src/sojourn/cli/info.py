import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_json, print_table


def show_info(location: options.WorkspaceOption, as_json: options.JsonOption = False) -> None:
    """Show the row counts and the date range of a workspace."""
    with sojourn.open(location, create=False) as workspace:
        name, info = workspace.name, workspace.info()
    if as_json:
        print_json(info)
    else:
        print_table(["workspace", name], ((key.replace("_", " "), value) for key, value in info.items()))
