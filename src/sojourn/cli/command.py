"""The class of all commands, which names parameters by their flags in help texts, notes and errors."""

from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from sojourn.cli.output import ACTIVE_FLAGS, print_message, replace_parameter_names
from sojourn.core.errors import SojournError

ERROR_EXIT_STATUS = 2


class Command(TyperCommand):
    """A command function names each parameter as the Python API does, so that the engine's messages match."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        options = [parameter for parameter in self.params if isinstance(parameter, TyperOption)]
        self._flags = {
            str(option.name): next(flag for flag in option.opts if flag.startswith("--"))
            for option in options
        }
        for option in options:
            option.help = option.help and replace_parameter_names(option.help, self._flags)

    def invoke(self, ctx: Any) -> Any:
        with ACTIVE_FLAGS.set(self._flags):
            try:
                return super().invoke(ctx)
            except SojournError as error:
                print_message(f"Error: {error}")
                raise typer.Exit(ERROR_EXIT_STATUS) from None
