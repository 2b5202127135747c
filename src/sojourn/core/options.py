"""Declares each option of an operation once, for Python, the command line, HTTP and the reference.

An option model is a `TypedDict` whose fields are `Annotated` with an `Option`. It does not use Pydantic,
whose import would double the start-up time of the command line.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from numbers import Real
from types import NoneType
from typing import Any, NamedTuple, cast, get_args, get_type_hints

from sojourn.core.errors import InputError


class Option(NamedTuple):
    """The metadata of one field of an option model.

    Attributes:
        description: The help text. It names other options in backticks.
        default: The value of an omitted option.
        minimum: The inclusive lower bound of a number.
        exclusive_minimum: The exclusive lower bound of a number.
        maximum: The inclusive upper bound of a number. It requires `minimum`.
        is_result_count: Whether the server's limit on the number of results applies.
        flags: The command-line flags. By default, `new_only` has the flag `--new-only`.
        metavar: The placeholder for the value in the command line's help.
    """

    description: str
    default: Any = None
    minimum: float | None = None
    exclusive_minimum: float | None = None
    maximum: float | None = None
    is_result_count: bool = False
    flags: tuple[str, ...] = ()
    metavar: str | None = None

    def format_range(self) -> str:
        """Describe the bounds, such as `from 1 to 100`. The result is empty if there are none."""
        if self.maximum is not None:
            return f"from {self.minimum} to {self.maximum}"
        if self.minimum is not None:
            return f"of at least {self.minimum}"
        return "" if self.exclusive_minimum is None else f"above {self.exclusive_minimum}"


class OptionField(NamedTuple):
    """One field of an option model.

    Attributes:
        option: The declared metadata.
        value_type: The type on the command line and in a URL: `bool`, `int`, `float`, `list[str]` or `str`.
        is_nullable: Whether None is valid in Python.
    """

    option: Option
    value_type: Any
    is_nullable: bool


@cache
def get_option_fields(model: type) -> dict[str, OptionField]:
    """Return the fields of an option model by name, the inherited ones first."""
    fields = {}
    for name, annotation in get_type_hints(model, include_extras=True).items():
        python_type, option = get_args(annotation)
        members = get_args(python_type) or (python_type,)
        text_type = list[str] if Sequence[str] in members else str
        value_type = next((scalar for scalar in (bool, int, float) if scalar in members), text_type)
        fields[name] = OptionField(option, value_type, NoneType in members)
    return fields


def resolve_options[Options: Mapping[str, Any]](model: type[Options], options: Options) -> Options:
    """Validate the numbers in `options`, and return a copy with the defaults of the omitted options.

    Raises:
        InputError: A number has the wrong type or is out of range. `field` is the option's name.
    """
    resolved_options = {}
    for name, field in get_option_fields(cast(type, model)).items():
        resolved_options[name] = value = options.get(name, field.option.default)
        if field.value_type in (int, float) and not (value is None and field.is_nullable):
            _validate_number(name, field, value)
    return cast(Options, resolved_options)


def _validate_number(name: str, field: OptionField, value: Any) -> None:
    option, is_integer = field.option, field.value_type is int
    if not (
        (hasattr(value, "__index__") if is_integer else isinstance(value, Real))
        and (option.minimum is None or value >= option.minimum)
        and (option.exclusive_minimum is None or value > option.exclusive_minimum)
        and (option.maximum is None or value <= option.maximum)
    ):
        expected = f"{'an integer' if is_integer else 'a number'} {option.format_range()}".strip()
        raise InputError(f"`{name}` must be {expected}, not {value!r}.", name)
