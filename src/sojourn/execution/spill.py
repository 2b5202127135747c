"""Disk storage for a shuffle's runs. A run is a batch of fixes that is sorted by bucket."""

import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.errors import SojournError
from sojourn.core.tables import FIXES
from sojourn.execution.executors import Task
from sojourn.io.writing import open_atomic_file

FIXES_PER_ROW_GROUP = 1 << 14  # A block reads a short slice of each run, and Parquet is read by row group.

_FIX_RECORD_DTYPE = np.dtype(
    [("user", "i8"), ("time", "i8"), ("lat", "f8"), ("lon", "f8"), ("accuracy_m", "f8")]
)

type RowOrder = NDArray[np.intp] | slice
type RunSlice[Location] = tuple[Location, int, int]  # Run location, first row, row count.


class Spill[Location](Protocol):
    def write_run(
        self, fixes: pl.DataFrame, order: RowOrder, user_ids: list[str], user_indices: NDArray[np.int32]
    ) -> Location:
        """Write `fixes[order]` and return its location. `user_ids[user_indices]` is `fixes["user"]`."""

    def iter_read_tasks(self, blocks: Iterable[list[RunSlice[Location]]]) -> Iterator[Task[pl.DataFrame]]:
        """Yield one task per block, which returns the concatenation of the block's slices."""


class RecordFileSpill:
    """Fixed-width records in one open file. Only this process can read it, since it holds the user ids."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._user_codes: dict[str, int] = {}

    def write_run(
        self, fixes: pl.DataFrame, order: RowOrder, user_ids: list[str], user_indices: NDArray[np.int32]
    ) -> int:
        codes = [self._user_codes.setdefault(user_id, len(self._user_codes)) for user_id in user_ids]
        records = np.empty(len(fixes), _FIX_RECORD_DTYPE)
        for column in fixes.with_columns(user=np.array(codes, np.int64)[user_indices])[order]:
            records[column.name] = column.to_physical().to_numpy()
        try:
            byte_offset = self._file.seek(0, os.SEEK_END)
            self._file.write(records.data)
            self._file.flush()
        except OSError as error:
            raise SojournError(
                f"Fixes cannot be written to the temporary directory '{tempfile.gettempdir()}': "
                f"{error.strerror}. Free some space, or set TMPDIR to another directory."
            ) from error
        return byte_offset

    def iter_read_tasks(self, blocks: Iterable[list[RunSlice[int]]]) -> Iterator[Task[pl.DataFrame]]:
        user_ids = pl.Series(list(self._user_codes), dtype=pl.String)
        # Read here and not in the tasks, whose threads would share one file position.
        return (self._read_block(slices, user_ids).clone for slices in blocks)

    def _read_block(self, slices: list[RunSlice[int]], user_ids: pl.Series) -> pl.DataFrame:
        records, position = np.empty(sum(row_count for *_, row_count in slices), _FIX_RECORD_DTYPE), 0
        for byte_offset, first_row, row_count in slices:
            self._file.seek(byte_offset + first_row * _FIX_RECORD_DTYPE.itemsize)
            self._file.readinto(records[position : position + row_count].view(np.uint8).data)  # type: ignore[attr-defined]
            position += row_count
        order = np.argsort(records["user"], kind="stable")
        fixes = pl.DataFrame({name: records[name][order] for name in FIXES.columns}, nan_to_null=True)
        return fixes.with_columns(user=user_ids.gather(fixes["user"])).cast(FIXES.columns)


class ParquetSpill:
    """One self-contained Parquet file per run, which any process with access to `directory` can read."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def write_run(
        self, fixes: pl.DataFrame, order: RowOrder, user_ids: list[str], user_indices: NDArray[np.int32]
    ) -> str:
        path = self._directory / f"{uuid.uuid4().hex}.parquet"  # Unique, so that a task can be retried.
        with open_atomic_file(path) as file:
            fixes[order].write_parquet(
                file, compression="lz4", statistics=False, row_group_size=FIXES_PER_ROW_GROUP
            )
        return str(path)

    def iter_read_tasks(self, blocks: Iterable[list[RunSlice[str]]]) -> Iterator[Task[pl.DataFrame]]:
        return (partial(_read_parquet_slices, slices) for slices in blocks)


def _read_parquet_slices(slices: list[RunSlice[str]]) -> pl.DataFrame:
    scans = [
        pl.scan_parquet(path, glob=False).slice(first_row, row_count) for path, first_row, row_count in slices
    ]
    return pl.concat(scans).collect().rechunk()
