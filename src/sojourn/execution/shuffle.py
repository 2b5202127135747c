"""An external shuffle, which partitions any number of fixes into blocks in bounded memory.

Each fix is hashed to a bucket, and each batch is spilled to disk as a run sorted by bucket. A block is a
range of buckets, read from all runs. Block boundaries do not depend on the executor.
"""

import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core import progress
from sojourn.core.local_time import WEEK_US
from sojourn.core.reports import Report, Reports
from sojourn.execution.executors import Executor, Task, ThreadExecutor
from sojourn.execution.spill import ParquetSpill, RecordFileSpill, RowOrder, RunSlice, Spill
from sojourn.io.options import ReadConfig
from sojourn.io.reading import read_directory_files, read_sources, validate_any_rows_read
from sojourn.io.sources import SourcePath, expand_source_paths, list_directory, wrap_read_errors

BUCKET_COUNT = 1024
FIXES_PER_BLOCK = 1_000_000
BYTES_PER_TASK = 1 << 24

type PartitionKey = Literal["user", "user_week"]


class SpillRun(NamedTuple):
    location: Any  # As returned by `Spill.write_run`.
    bucket_offsets: NDArray[np.int64]  # The first row of each bucket, followed by the row count.


@contextmanager
def open_shuffle(executor: Executor, partition_by: PartitionKey) -> Iterator[Shuffle]:
    """Open an empty shuffle.

    Args:
        executor: Runs the block tasks. For threads, fixes spill to an unnamed temporary file, which the
            operating system deletes even if the process is killed. For a cluster, they spill to the
            executor's shared directory, which is deleted when the executor closes.
        partition_by: Fixes with the same key are in the same block. "user_week" also bounds the block
            size if one user has most of the fixes.
    """
    if executor.transport.directory is None:
        with tempfile.TemporaryFile() as file:
            yield Shuffle(executor, RecordFileSpill(file), partition_by)
    else:
        yield Shuffle(executor, ParquetSpill(executor.transport.directory), partition_by)


class Shuffle:
    def __init__(self, executor: Executor, spill: Spill[Any], partition_by: PartitionKey) -> None:
        self._executor, self._spill, self._partition_by = executor, spill, partition_by
        self._is_distributed = isinstance(spill, ParquetSpill)
        self._runs: list[SpillRun] = []
        self._buffered_fixes: list[pl.DataFrame] = []
        self._user_ids: dict[str, None] = {}
        self.fix_count = 0

    @property
    def users(self) -> list[str]:
        """The users of the fixes passed to `add_fixes`. Excludes files that cluster workers read."""
        self._flush_runs()
        return list(self._user_ids)

    def add_fixes(self, fixes: pl.DataFrame) -> None:
        self._buffered_fixes.append(fixes)
        self.fix_count += len(fixes)
        # A distributed run is a file that every block task opens, so small batches are merged.
        if not self._is_distributed or sum(map(len, self._buffered_fixes)) >= FIXES_PER_BLOCK:
            self._flush_runs()

    def read_fixes(self, sources: Iterable[SourcePath], options: ReadConfig) -> Reports:
        """Add the fixes in `sources`. On a cluster, the workers read directories of Parquet files."""
        if not self._is_distributed:
            return read_sources(self, sources, options).report
        reports = Reports()
        for path in expand_source_paths(sources):
            with wrap_read_errors(str(path)):
                files, skip_reasons = list_directory(path) if path.is_dir() else ([], {})
                file_groups = _group_files_by_size(files) if _is_parquet_dataset(files) else []
            if file_groups:
                reports += self._read_on_workers(path, file_groups, options)
                reports += [Report(str(entry), "", unused=reason) for entry, reason in skip_reasons.items()]
            else:
                reports += read_sources(self, [path], options).report
        return reports

    def iter_block_tasks(self) -> Iterator[Task[pl.DataFrame]]:
        """Yield one task per block. It returns all fixes of the block's keys, each key's in input order."""
        return self._spill.iter_read_tasks(_iter_block_slices(self._flush_runs()))

    def iter_blocks(self) -> Iterator[pl.DataFrame]:
        """Read the blocks in this thread."""
        return (task() for task in self.iter_block_tasks())

    def _flush_runs(self) -> list[SpillRun]:
        """Spill the buffered fixes as one run, and return all runs."""
        if self._buffered_fixes:
            fixes = pl.concat(self._buffered_fixes)
            user_ids, user_indices = _factorise_users(fixes)
            # CRC-32, unlike `hash`, is the same in every process.
            keys = np.array([zlib.crc32(user_id.encode()) for user_id in user_ids], np.int64)[user_indices]
            if self._partition_by == "user_week":
                keys += fixes["time"].to_physical().to_numpy() // WEEK_US
            order, bucket_offsets = _sort_by_bucket(keys)
            location = self._spill.write_run(fixes, order, user_ids, user_indices)
            self._runs.append(SpillRun(location, bucket_offsets))
            self._user_ids |= dict.fromkeys(user_ids)
            self._buffered_fixes.clear()
        return self._runs

    def _read_on_workers(
        self, directory: Path, file_groups: list[list[Path]], options: ReadConfig
    ) -> Reports:
        reports, absolute_directory = Reports(), directory.absolute()
        self._executor.validate_path_access(
            file_groups[0][0], writable=False, display_path=absolute_directory
        )
        tasks = (
            partial(_spill_files, files, options, self._spill, self._partition_by) for files in file_groups
        )
        with progress.track_step("Reading files", len(file_groups)) as advance:
            for runs, task_reports in self._executor.run_tasks(tasks):
                self._flush_runs().extend(runs)
                self.fix_count += sum(int(run.bucket_offsets[-1]) for run in runs)
                for report in task_reports:
                    source = directory / Path(report.source).relative_to(absolute_directory)
                    reports.append(replace(report, source=str(source)))
                advance(1)
        validate_any_rows_read(directory, reports)
        return reports


def _factorise_users(fixes: pl.DataFrame) -> tuple[list[str], NDArray[np.int32]]:
    """Return the distinct user ids, and each fix's index into them."""
    user_ids = fixes["user"].unique(maintain_order=True)
    indices = pl.int_range(len(user_ids), dtype=pl.Int32, eager=True)
    user_indices = fixes["user"].replace_strict(user_ids, indices, return_dtype=pl.Int32)
    return user_ids.to_list(), user_indices.to_numpy()


def _sort_by_bucket(keys: NDArray[np.int64]) -> tuple[RowOrder, NDArray[np.int64]]:
    """Return the stable row order that sorts `keys` by bucket, and the resulting bucket offsets."""
    buckets = (keys % BUCKET_COUNT).astype(np.uint16)
    order = np.argsort(buckets, kind="stable") if (buckets[1:] < buckets[:-1]).any() else slice(None)
    return order, np.searchsorted(buckets[order], np.arange(BUCKET_COUNT + 1, dtype=np.uint16))


def _iter_block_slices(runs: list[SpillRun]) -> Iterator[list[RunSlice[Any]]]:
    """Split the buckets into ranges of about `FIXES_PER_BLOCK` fixes, and yield each range's run slices."""
    offsets = np.array([run.bucket_offsets for run in runs], np.int64).reshape(-1, BUCKET_COUNT + 1)
    block_indices = offsets.sum(axis=0)[:-1] // FIXES_PER_BLOCK
    boundaries = [0, *(np.flatnonzero(np.diff(block_indices)) + 1).tolist(), BUCKET_COUNT]
    for first_bucket, stop_bucket in pairwise(boundaries):
        row_ranges = zip(runs, offsets[:, [first_bucket, stop_bucket]].tolist(), strict=True)
        if slices := [(run.location, start, end - start) for run, (start, end) in row_ranges if end > start]:
            yield slices


def _is_parquet_dataset(files: list[Path]) -> bool:
    """Check that all files are Parquet, except for markers such as Spark's `_SUCCESS`."""
    return {file.suffix.lower() for file in files if not file.name.startswith("_")} == {".parquet"}


def _group_files_by_size(files: list[Path]) -> list[list[Path]]:
    """Split `files` into groups of about `BYTES_PER_TASK`. Paths are made absolute for the workers."""
    sizes = np.array([file.stat().st_size for file in files])
    pairs = zip((np.cumsum(sizes) - sizes) // BYTES_PER_TASK, files, strict=True)
    return [[file.absolute() for _, file in group] for _, group in groupby(pairs, lambda pair: pair[0])]


def _spill_files(
    files: list[Path], options: ReadConfig, spill: Spill[Any], partition_by: PartitionKey
) -> tuple[list[SpillRun], Reports]:
    shuffle = Shuffle(ThreadExecutor(), spill, partition_by)
    reports = read_directory_files(shuffle, files, options)
    return shuffle._flush_runs(), reports
