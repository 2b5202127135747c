"""Limits that keep a small file from expanding into a table that exhausts memory."""

from sojourn.core.errors import InputError

MAX_COLUMN_COUNT = 10_000
MAX_CELLS_PER_BLOCK = 5_000_000  # An empty cell takes 16 bytes too.
MAX_TOKEN_BYTES = 1 << 24  # The maximum size of a JSON string or number, or an XML tag with its text.
ROW_COUNT_ALWAYS_ALLOWED = 2_000_000


def validate_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise InputError(
            f"The table has more than {MAX_COLUMN_COUNT:,} columns or distinct keys. "
            "Remove the unused ones, or write one record per row with the same keys."
        )


def validate_row_count(row_count: int, file_size: int, max_rows_per_byte: int) -> None:
    """Reject more rows than real data compresses into `file_size` bytes."""
    if row_count > (max_row_count := max(file_size * max_rows_per_byte, ROW_COUNT_ALWAYS_ALLOWED)):
        raise InputError(
            f"The file expands to more than {max_row_count:,} rows from {file_size:,} bytes. "
            "Remove its repeated rows, or import it as uncompressed CSV."
        )
