"""FIT files, from sports watches and bicycle computers."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sojourn.core.errors import InputError
from sojourn.core.reports import Report
from sojourn.io.blocks import RowBlock, create_fix_block_builder
from sojourn.io.options import ReadConfig
from sojourn.io.sources import InputStream

DEGREES_PER_SEMICIRCLE = 180 / 2**31


def _iter_fix_rows(stream: InputStream) -> Iterator[tuple[Any, ...]]:
    import fitdecode

    try:
        reader_options = {
            "check_crc": fitdecode.CrcCheck.RAISE,
            "error_handling": fitdecode.ErrorHandling.IGNORE,
        }
        for frame in fitdecode.FitReader(stream.file, **reader_options):
            if frame.frame_type == fitdecode.FIT_FRAME_DATA and frame.name == "record":
                field_names = ("timestamp", "position_lat", "position_long", "gps_accuracy")
                time, *position, accuracy_m = (frame.get_value(name, fallback=None) for name in field_names)
                degrees = (
                    value * DEGREES_PER_SEMICIRCLE if isinstance(value, int) else None for value in position
                )
                # Until the device has a date, its timestamps are relative integers.
                yield time.isoformat() if isinstance(time, datetime) else None, *degrees, accuracy_m
    except fitdecode.FitError as error:
        raise InputError(f"The FIT file is corrupt or truncated: {error}.") from error


def read_fit(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[RowBlock]:
    return create_fix_block_builder().build_blocks(_iter_fix_rows(stream))
