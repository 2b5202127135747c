"""Escaping of spreadsheet formulas: writing adds a leading apostrophe, and reading removes it."""

import polars as pl

_FORMULA_PREFIX_PATTERN = r"'*[=+\-@\s]"  # Includes leading whitespace, which reading would trim.


def escape_formulas(text: pl.Expr) -> pl.Expr:
    return text.str.replace(f"^({_FORMULA_PREFIX_PATTERN})", "'$1")


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    return text.str.replace(f"^'({_FORMULA_PREFIX_PATTERN})", "$1")
