"""Expands a group of options into the separate parameters that Typer reads."""

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, is_typeddict

import typer

from sojourn.core.options import OptionField, get_option_fields


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command that takes an option model, or a dataclass of Typer options, as one parameter."""
    parameters = signature(command).parameters
    groups = {
        name: members
        for name, parameter in parameters.items()
        if (members := _list_group_members(parameter.annotation))
    }
    flat_parameters = [
        member.replace(kind=Parameter.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for member in groups.get(name, [parameter])
    ]

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        group_arguments = {
            name: parameters[name].annotation(
                **{member.name: arguments.pop(member.name) for member in members}
            )
            for name, members in groups.items()
        }
        command(**group_arguments, **arguments)

    vars(run_command)["__signature__"] = Signature(flat_parameters)
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in flat_parameters}
    return run_command


def _list_group_members(annotation: Any) -> list[Parameter]:
    """List the parameters of a group. The result is empty if `annotation` is not a group."""
    if is_typeddict(annotation):
        return [_build_parameter(name, field) for name, field in get_option_fields(annotation).items()]
    if isinstance(annotation, type) and is_dataclass(annotation):
        return list(signature(annotation).parameters.values())
    return []


def _build_parameter(name: str, field: OptionField) -> Parameter:
    option = field.option
    # Typer derives both --name and --no-name, but only an option that is on by default needs the second.
    flags = option.flags or ((f"--{name.replace('_', '-')}",) if option.default is False else ())
    help_text = option.description + " May be repeated." * (field.value_type == list[str])
    annotation = Annotated[field.value_type, typer.Option(*flags, help=help_text, metavar=option.metavar)]  # type: ignore[name-defined]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=option.default, annotation=annotation)
