"""Parsing of columns of any type to text, numbers and booleans. Unparsable values become null."""

import re

import polars as pl

from sojourn.core.errors import InputError

MAX_EXACT_FLOAT = 2.0**53
_BOOLEAN_VALUES = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "x"), True)
_BOOLEAN_VALUES |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False)
# These can be real ids or names, so they mean null only in other columns.
_MISSING_VALUE_TOKENS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "-", "\\n"]


def normalise_missing_values(column: pl.Series) -> pl.Series:
    """Replace NaN and missing-value tokens with null, and trim text."""
    if column.dtype.is_float():
        return column.fill_nan(None)
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        column = column.cast(pl.String).str.strip_chars()
        if not (column.str.len_bytes() <= max(map(len, _MISSING_VALUE_TOKENS))).any():
            return column
        return column.set(column.str.to_lowercase().is_in(_MISSING_VALUE_TOKENS).fill_null(False), None)
    return column


def to_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():  # pandas stores integers with missing values as floats.
        column = column.fill_nan(None)
        max_exact_integer = MAX_EXACT_FLOAT if column.dtype == pl.Float64 else 2.0**24
        if (column.abs() > max_exact_integer).any():
            raise InputError(
                f"The column '{column.name}' has float ids that have lost digits. Provide it as text."
            )
        integer_part = column.cast(pl.Int64).cast(pl.String)
        return integer_part.zip_with((column == column.round()).fill_null(True), column.cast(pl.String))
    column = column.cast(pl.String)
    return column.set((column == "").fill_null(False), None) if column.str.len_bytes().min() == 0 else column


def to_number(column: pl.Series) -> pl.Series:
    """Parse numbers, reading a comma as the decimal mark."""
    numbers = column.cast(pl.Float64, strict=False)
    if column.dtype == pl.String and numbers.null_count() > column.null_count():
        normalised_text = column.str.replace_many([",", "\N{MINUS SIGN}", "°"], [".", "-", ""])
        numbers = normalised_text.cast(pl.Float64, strict=False)
    return numbers.fill_nan(None)


def to_grouped_number(column: pl.Series) -> pl.Series:
    """Parse numbers that may have thousands separators."""
    if column.dtype != pl.String:
        return to_number(column)
    text = column.str.replace_all(r"(\d)[\s'](\d{3})", "$1$2").str.replace_all(r"(\d)[\s'](\d{3})", "$1$2")
    for group_separator, decimal_mark in ((",", "."), (".", ",")):
        grouped_values = text.filter(text.str.contains(group_separator, literal=True).fill_null(False))
        if (
            len(grouped_values)
            and grouped_values.str.contains(
                rf"^-?[1-9]\d{{0,2}}(\{group_separator}\d{{3}})+(\{decimal_mark}\d+)?$"
            ).all()
        ):
            if (
                text.str.contains(decimal_mark, literal=True).any()
                or (grouped_values.str.count_matches(group_separator, literal=True) > 1).any()
            ):
                return to_number(text.str.replace_all(group_separator, "", literal=True))
            if group_separator == ",":
                raise InputError(
                    f"The comma in {grouped_values[0]} in the column '{column.name}' could be a decimal mark "
                    "or a thousands separator. Use a decimal point and no thousands separators."
                )
    return to_number(text)


def to_degrees(column: pl.Series, hemispheres: str) -> pl.Series:
    """Parse decimal degrees, and forms such as 52.52N, W 13.4 and 52°31'12"N."""
    degrees = to_number(column)
    if column.dtype != pl.String or degrees.null_count() == column.null_count():
        return degrees
    number, letter = r"(\d+(?:[.,]\d+)?)", f"([{hemispheres}]?)"
    fractions = rf"""(?:{number}\s*['\u2032]\s*(?:{number}\s*["\u2033]?)?)?"""
    pattern = rf"^{letter}\s*{number}\s*(?:°\s*{fractions})?\s*{letter}$"
    prefix, *parts, suffix = column.str.to_uppercase().str.extract_groups(pattern).struct.unnest()
    integer_part, minutes, seconds = map(to_number, parts)
    sign = 1 - 2 * ((prefix + suffix) == hemispheres[1]).cast(pl.Int8)
    return degrees.fill_null((integer_part + minutes.fill_null(0) / 60 + seconds.fill_null(0) / 3600) * sign)


def is_e7_encoded(lat: pl.Series, lon: pl.Series) -> bool:
    """Detect degrees times 1e7, by the column names or by integers too large to be degrees times 1e6."""
    if all(re.search(r"e7\W*$", column.name.lower()) for column in (lat, lon)):
        return True
    is_large = (lat.abs() > 90e6) | (lon.abs() > 180e6)
    return bool(
        is_large.sum() > lat.count() / 2 and (lat == lat.round()).all() and (lon == lon.round()).all()
    )


def to_boolean(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Boolean:
        return column
    return (
        column.cast(pl.String)
        .str.to_lowercase()
        .replace_strict(_BOOLEAN_VALUES, default=None, return_dtype=pl.Boolean)
    )


def to_duration(column: pl.Series) -> pl.Series:
    """Parse durations, numbers of seconds, or text of the form hours:minutes:seconds."""
    if column.dtype == pl.Duration:
        microseconds = column.dt.total_microseconds()
    else:
        if column.dtype == pl.String:
            column = column.str.replace_all(r"\s(\d{3})\b", "$1")
            has_separator = column.str.contains(r"[.,]").fill_null(False)
            if column.filter(has_separator).str.contains(r"^[1-9]\d{0,2}([.,]\d{3})+$").all():
                column = column.set(has_separator, None)  # 1,200 could be 1.2 or 1200.
        time_parts = (
            column.cast(pl.String).str.extract_groups(r"^(\d+):(\d\d):(\d\d(?:\.\d+)?)$").struct.unnest()
        )
        hours, minutes, seconds = time_parts.cast(pl.Float64)
        microseconds = (to_number(column).fill_null(hours * 3600 + minutes * 60 + seconds) * 1e6).round()
    microseconds = microseconds.cast(pl.Int64, strict=False)
    return microseconds.set((microseconds < 0).fill_null(False), None).cast(pl.Duration("us"))
