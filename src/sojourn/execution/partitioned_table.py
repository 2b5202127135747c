"""A table that is computed one partition at a time, locally or on a cluster."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Self

import polars as pl
from threadpoolctl import threadpool_limits

from sojourn.core import progress
from sojourn.core.keywords import validate_keywords
from sojourn.execution.executors import ClusterTarget, Executor, Task, open_executor
from sojourn.execution.transport import TABLES_CODEC, DataHandle, Transport, consume_handle
from sojourn.io import parquet_directory, writing


@validate_keywords
@dataclass(frozen=True)
class Parts:
    """A lazily computed table. Iterate over it to get its partitions, or call `write`.

    Each iteration or write repeats the computation, and keeps only a few partitions in memory.
    """

    label: str  # The progress label.
    plan: Callable[[Transport], Sequence[Task[pl.DataFrame]]]  # Creates at least one task.
    cluster: ClusterTarget = None  # Where the tasks run. None runs them locally.
    most_threads: int | None = None  # The maximum number of local threads.

    @classmethod
    def of(cls, table: pl.DataFrame) -> Self:
        """Wrap a table that is already in memory.

        Args:
            table: The only partition.

        Returns:
            A `Parts` that yields `table`.

        Example:
            >>> Parts.of(workspace.stays()).write("stays.csv")
        """
        return cls("", lambda _: [lambda: table], most_threads=1)

    def __iter__(self) -> Generator[pl.DataFrame]:
        with open_executor(self.cluster, most_threads=self.most_threads) as executor:
            tasks = [
                partial(_run_and_send, task, executor.transport) for task in self.plan(executor.transport)
            ]
            for handle in self._run_with_progress(executor, tasks):
                yield consume_handle(handle)["table"]

    def write(self, path: str | PathLike[str]) -> int:
        """Compute the table and write it. A failed computation leaves an existing output unchanged.

        Args:
            path: A file ending in .csv, .parquet, .geojson or .geoparquet. An existing directory, or a
                path without a suffix, receives one Parquet file per partition.

        Returns:
            The number of rows written.

        Raises:
            InputError: `path` has an unsupported suffix, is not writable, or is a directory with other
                files than an earlier result.
            ClusterError: The cluster is unreachable, or its workers cannot access the directory.

        Example:
            >>> workspace.pins_in_parts().write("pins")
        """
        path = Path(path)
        if not parquet_directory.is_directory_output(path):
            with closing(iter(self)) as tables:
                return writing.write_table(tables, path)
        with (
            open_executor(self.cluster, most_threads=self.most_threads) as executor,
            open_task_output_directory(executor, path) as staging_directory,
        ):
            indexed_tasks = enumerate(self.plan(executor.transport))
            return sum(
                self._run_with_progress(
                    executor,
                    [
                        partial(_run_and_write, task, staging_directory, index)
                        for index, task in indexed_tasks
                    ],
                )
            )

    def _run_with_progress[Result](
        self, executor: Executor, tasks: Sequence[Task[Result]]
    ) -> Iterable[Result]:
        if len(tasks) == 1:
            yield from executor.run_tasks(tasks)
            return
        # A query's matrix products are so small that BLAS threads only add overhead.
        with progress.track_step(self.label, len(tasks)) as advance, threadpool_limits(1, "blas"):
            for result in executor.run_tasks(tasks):
                advance(1)
                yield result


@contextmanager
def open_task_output_directory(executor: Executor, path: Path) -> Iterator[Path]:
    """Open an atomic output directory, and check that the tasks of `executor` can write to it."""
    with parquet_directory.open_atomic_directory(path) as staging_directory:
        executor.validate_path_access(staging_directory, writable=True, display_path=path.absolute())
        yield staging_directory


def _run_and_send(task: Task[pl.DataFrame], transport: Transport) -> DataHandle[Mapping[str, pl.DataFrame]]:
    return transport.send_value({"table": task()}, TABLES_CODEC)


def _run_and_write(task: Task[pl.DataFrame], staging_directory: Path, part_index: int) -> int:
    return parquet_directory.write_part(task(), staging_directory, part_index)
