"""Rejects an unknown keyword argument of the public API with an `InputError`, before the call starts."""

from collections.abc import Callable, Collection, Iterable
from functools import cache, wraps
from types import FunctionType
from typing import Any, cast, get_args
lazy import annotationlib
lazy import difflib
lazy import inspect

from sojourn.core.errors import InputError


def format_suggestion(name: str, valid_names: Collection[str]) -> str:
    """Build the end of an error message: the valid name closest to `name`, if any, and all valid names."""
    matches = difflib.get_close_matches(name.lower(), valid_names, n=1, cutoff=0.5)
    suggestion = f"Did you mean '{matches[0]}'? " if matches else ""
    return suggestion + (f"Choose from: {', '.join(valid_names)}." if valid_names else "It takes none.")


def get_keyword_names(function: Callable[..., Any]) -> list[str]:
    """List the keywords in a signature, with the keys of `**options: Unpack[SomeTypedDict]`."""
    names = []
    # Other annotations stay unevaluated, since they may name lazy or type-checking-only imports.
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            for typed_dict in get_args(eval(parameter.annotation, inspect.unwrap(function).__globals__)):
                names += sorted(typed_dict.__required_keys__ | typed_dict.__optional_keys__)
        elif parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            names.append(name)
    return [name for name in names if name not in ("self", "cls")]


def validate_keywords[Target: Callable[..., Any]](target: Target) -> Target:
    """Decorate a function, or a class's constructor and public methods, to reject unknown keywords."""
    if not isinstance(target, type):
        return _wrap_function(target, tuple)
    for name, member in list(vars(target).items()):
        if name.startswith("_") and name != "__init__":
            continue
        if isinstance(member, classmethod | staticmethod):
            setattr(target, name, type(member)(_wrap_function(member.__func__, tuple)))
        elif isinstance(member, FunctionType) and not hasattr(member, "_validates_keywords"):
            setattr(target, name, _wrap_function(member, tuple))
    return cast(Target, target)


def validate_keywords_with[Function: Callable[..., Any]](
    get_extra_names: Callable[[], Iterable[str]],
) -> Callable[[Function], Function]:
    """`validate_keywords` for a function with `**options: Any`, whose valid keys `get_extra_names` lists."""
    return lambda function: _wrap_function(function, get_extra_names)


def _wrap_function[Function: Callable[..., Any]](
    function: Function, get_extra_names: Callable[[], Iterable[str]]
) -> Function:
    @cache
    def get_valid_names() -> dict[str, None]:
        """Return the valid keywords as an ordered set, built on first use so that importing stays fast."""
        return dict.fromkeys([*get_keyword_names(function), *get_extra_names()])

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        for name in kwargs:
            if name not in get_valid_names():
                label = function.__qualname__.removesuffix(".__init__")
                suggestion = format_suggestion(name, get_valid_names())
                raise InputError(f"{label}() has no parameter '{name}'. {suggestion}", name)
        return function(*args, **kwargs)

    vars(wrapper)["_validates_keywords"] = True
    return cast(Function, wrapper)
