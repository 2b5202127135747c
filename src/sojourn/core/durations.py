"""The parser for every duration parameter, in Python, on the command line and in model settings."""

import re
from datetime import timedelta

from sojourn.core.errors import InputError

_UNIT_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
# With 7 digits, the longest duration fits in 64 bits of microseconds.
_DURATION_PATTERN = re.compile(r"\s*(?P<count>\d{1,7}(?:\.\d+)?)\s*(?P<unit>[a-z]*)\s*")


def parse_duration(
    value: object, name: str, *, allow_zero: bool = False, default_unit: str = ""
) -> timedelta:
    """Convert a `timedelta`, or text such as `30s`, `5min`, `6h`, `1d` or `12w`, to a `timedelta`.

    Args:
        value: The argument to convert.
        name: The parameter's name, for the error message.
        allow_zero: Whether a duration of zero is valid.
        default_unit: The unit of a number that has none. By default, such a number is invalid.

    Raises:
        InputError: `value` is not a duration, is negative, or is zero without `allow_zero`.
    """
    match = _DURATION_PATTERN.fullmatch(str(value).lower())
    if isinstance(value, timedelta):
        duration = value
    elif match and (unit_seconds := _UNIT_SECONDS.get(match["unit"] or default_unit)):
        duration = timedelta(seconds=float(match["count"]) * unit_seconds)
    else:
        raise InputError(
            f"`{name}` must be a duration such as 30s, 5min, 6h, 1d or 12w, or a timedelta, not {value!r}.",
            field=name,
        )
    if duration < timedelta() or not (duration or allow_zero):
        bound = "at least zero" if allow_zero else "above zero"
        raise InputError(f"`{name}` must be a duration {bound}, not {value!r}.", field=name)
    return duration


def parse_day_count(value: object, name: str) -> int:
    """Convert a number of days, or a duration of whole days, to an `int` of at least zero."""
    day_count, remainder = divmod(
        parse_duration(value, name, allow_zero=True, default_unit="d"), timedelta(days=1)
    )
    if remainder:
        raise InputError(f"`{name}` must be a whole number of days, not {value!r}.", field=name)
    return day_count
