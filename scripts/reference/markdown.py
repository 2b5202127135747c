"""Markdown formatting that the references share."""

from collections.abc import Iterable


def format_table(header: str, rows: Iterable[Iterable[str]]) -> str:
    """Format `rows` below the comma-separated titles in `header`. Empty columns and tables are omitted."""
    titled_columns = zip(header.split(", "), *rows, strict=True)
    columns = [(title, "---", *cells) for title, *cells in titled_columns if any(cells)]
    lines = zip(*columns, strict=True)
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def format_code(value: object) -> str:
    return "" if value in (None, "", [], {}) else f"`{value}`"
