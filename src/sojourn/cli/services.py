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
)
from sojourn.recommenders.next_category.options import ServiceOptions


@expand_option_groups
def recommend_next_categories(
    location: options.WorkspaceOption,
    user: Annotated[str | None, typer.Argument(help="The user's id.")] = None,
    *,
    query_options: ServiceOptions,
    record: Annotated[
        bool, typer.Option("--record", help="Record that the categories were shown to the user.")
    ] = False,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
) -> None:
    """Recommend the categories of a user's next visit, each with its best places."""
    if user is None and query_options["near"] is None:
        raise sojourn.InputError("Pass a user, or only --near for a new user.")
    validate_output_paths(output)
    with sojourn.open(location, create=False) as workspace:
        warn_if_unknown_user(workspace, user)
        categories = workspace.next_services(user, record=record, **query_options)
    if categories.is_empty():
        print_message("No place matches the query.")
    if output or not as_json:
        write_output(categories.explode("places", empty_as_null=False).unnest("places"), False, output)
    if as_json:
        write_output(categories, True, None)


def record_feedback(
    location: options.WorkspaceOption,
    user: options.UserArgument,
    accept: Annotated[str | None, typer.Option(metavar="CATEGORY", help="The accepted category.")] = None,
    dismiss: Annotated[str | None, typer.Option(metavar="CATEGORY", help="The dismissed category.")] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="The time of the feedback. [default: now]")
    ] = None,
) -> None:
    """Record feedback on a recommended category. It affects the user's next recommendations."""
    if (accept is None) == (dismiss is None):
        raise sojourn.InputError("Pass exactly one of --accept or --dismiss.")
    with sojourn.open(location, create=False) as workspace:
        workspace.give_feedback(user, accept or dismiss or "", accepted=dismiss is None, at=at)
    print_message("Accepted." if dismiss is None else "Dismissed.")


def list_similar_users(
    location: options.WorkspaceOption,
    user: options.UserArgument,
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="The number of users, and of patterns.")] = 10,
    as_json: options.JsonOption = False,
) -> None:
    """List a user's most similar users and frequent category patterns. It reveals other users' ids."""
    from sojourn.io.writing import to_json_records

    with sojourn.open(location, create=False) as workspace:
        users, patterns = workspace.congenial_users(user, k=k), workspace.service_patterns(user).head(k)
    if as_json:
        print_json({"users": to_json_records(users), "patterns": to_json_records(patterns)})
    else:
        print_frame(users, "Similar users")
        print_frame(patterns, "Patterns")
