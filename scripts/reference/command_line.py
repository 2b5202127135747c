"""Renders the command-line reference from the Typer application."""

from collections.abc import Iterator
from typing import Any

import typer

from reference.markdown import format_code, format_table
from sojourn.cli import app


def _format_parameter(parameter: Any) -> tuple[str, str, str]:
    description, _, stated_default = (parameter.help or "").partition(" [default: ")
    if parameter.param_type_name == "argument":
        usage = parameter.name.upper() + "..." * (parameter.nargs == -1)
    else:
        usage = ", ".join([*parameter.opts, *parameter.secondary_opts])
        usage += "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
        description += " May be repeated." * (parameter.multiple and "repeated" not in description)
    default = stated_default.rstrip("]") or (
        "" if parameter.default is False else format_code(parameter.default)
    )
    return format_code(usage), "required" if parameter.required else default, description


def _list_commands(prefix: str, group: Any) -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _list_commands(f"{prefix} {name}", command)
        elif not command.hidden:
            yield f"{prefix} {name}", command


def render_command_line_reference() -> Iterator[str]:
    yield "# Command-line reference"
    yield (
        "`SOJOURN_WORKSPACE` is the default for `-w`. "
        "Durations are written as `30s`, `5min`, `6h`, `1d` or `12w`. "
        "[Workspaces](workspace.md) describes the behaviour that all commands share."
    )
    commands = dict(_list_commands("sojourn", typer.main.get_command(app)))
    summaries = (
        (f"[{name}](#{name.replace(' ', '-')})", command.help.splitlines()[0])
        for name, command in commands.items()
    )
    yield format_table("Command, Purpose", summaries)
    for name, command in commands.items():
        yield f"## {name}\n\n{command.help}"
        yield format_table("Argument, Default, Meaning", map(_format_parameter, command.params))
