"""Excel workbooks. Each sheet is converted to CSV and read as such."""

import io
import re
import zipfile
from collections.abc import Iterator

import polars as pl

from sojourn.core.errors import InputError
from sojourn.io.limits import validate_column_count
from sojourn.io.sources import HEAD_SIZE_BYTES, InputStream, wrap_read_errors

CELL_COUNT_ALWAYS_ALLOWED = 10_000_000
BYTES_PER_SCAN = 1 << 22

_EXCEL_EPOCH_DATE_PATTERN = r"^1899-12-3[01] "
# The reference of a cell with content. A cell that has only a style is a self-closing element.
_CELL_REFERENCE = re.compile(rb""" r=["']([A-Z]{1,3})(\d{1,10})["'][^<>/]*>""")


def _validate_sheet_extent(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Reject a wide or sparse sheet, since fastexcel allocates the whole rectangle around its cells."""
    column_labels, row_count, remainder = set[bytes](), 0, b""
    with archive.open(member) as file:
        while chunk := file.read(BYTES_PER_SCAN):
            if references := _CELL_REFERENCE.findall(remainder + chunk):
                column_labels.update(label for label, _ in references)
                row_count = max(row_count, int(references[-1][1]))  # Rows are in ascending order.
            remainder = chunk[-1000:]
    column_count = max(map(_parse_column_label, column_labels), default=0)
    validate_column_count(column_count)
    if row_count * column_count > max(member.file_size // 4, CELL_COUNT_ALWAYS_ALLOWED):
        raise InputError(
            f"The sheet '{member.filename}' spans {row_count:,} rows and {column_count:,} columns, "
            "but is mostly empty. Delete the stray cells outside the table."
        )


def _parse_column_label(label: bytes) -> int:
    """Convert A, B, ..., AA to 1, 2, ..., 27."""
    return sum((letter - ord("A") + 1) * int(26**power) for power, letter in enumerate(reversed(label)))


def iter_sheet_streams(stream: InputStream) -> Iterator[InputStream]:
    import fastexcel

    with wrap_read_errors(stream.name), zipfile.ZipFile(stream.file) as archive:
        for member in archive.infolist():
            if "sheet" in member.filename.lower():
                _validate_sheet_extent(archive, member)
    stream.file.seek(0)
    try:
        workbook = fastexcel.read_excel(stream.file.read())
        for name in workbook.sheet_names:
            cells = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            text = (
                cells.select(pl.all().str.replace(_EXCEL_EPOCH_DATE_PATTERN, ""))
                .write_csv(include_header=False)
                .encode()
            )
            is_explicit = stream.is_explicit and len(workbook.sheet_names) == 1
            yield stream._replace(
                name=f"{stream.name}, sheet {name}",
                file=io.BytesIO(text),
                head=text[:HEAD_SIZE_BYTES],
                size_bytes=len(text),
                path=None,
                is_explicit=is_explicit,
                encoding="UTF-8",
            )
    except fastexcel.FastExcelError as error:
        raise InputError(f"{stream.name}: The workbook cannot be read: {error}") from error
