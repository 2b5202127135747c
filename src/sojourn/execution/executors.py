"""Executors. A job creates the same tasks for either executor, so its results are identical."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol, runtime_checkable

from sojourn.core.errors import ClusterError
from sojourn.core.thread_pools import count_usable_cores, create_thread_pool
from sojourn.execution.settings import Cluster
from sojourn.execution.transport import Transport

# A `partial` of a module-level function over options and data handles. It may run more than once.
type Task[Result] = Callable[[], Result]


@runtime_checkable
class Executor(Protocol):
    transport: Transport

    def run_tasks[Result](self, tasks: Iterable[Task[Result]]) -> Iterator[Result]:
        """Yield results in task order. `tasks` is consumed lazily, which bounds memory and disk use."""

    def validate_path_access(self, path: Path, *, writable: bool, display_path: Path) -> None:
        """Raise `ClusterError`, naming `display_path`, if tasks cannot access `path`."""


type ClusterTarget = str | Cluster | Executor | None  # The type of `cluster=`. None runs locally.


class ThreadExecutor:
    def __init__(self, max_threads: int | None = None) -> None:
        self.transport = Transport()
        self._thread_count = count_usable_cores(max_threads)

    def run_tasks[Result](self, tasks: Iterable[Task[Result]]) -> Iterator[Result]:
        if self._thread_count == 1:
            yield from (task() for task in tasks)
            return
        pending_futures: deque[Future[Result]] = deque()
        with create_thread_pool(self._thread_count) as pool:
            for task in tasks:
                pending_futures.append(pool.submit(task))
                if len(pending_futures) > self._thread_count:
                    yield pending_futures.popleft().result()
            while pending_futures:
                yield pending_futures.popleft().result()

    def validate_path_access(self, path: Path, *, writable: bool, display_path: Path) -> None:
        """Do nothing, since threads have the same access as their process."""


def open_executor(
    target: ClusterTarget, *, most_threads: int | None = None
) -> AbstractContextManager[Executor]:
    """Open the executor for `target`. An open executor is returned unchanged, and is not closed.

    `most_threads` limits local threads, for work that holds the GIL too long to benefit from more.
    """
    if target is None:
        return nullcontext(ThreadExecutor(most_threads))
    if isinstance(target, Executor):
        return nullcontext(target)
    cluster = target if isinstance(target, Cluster) else Cluster(target)
    if find_spec("distributed") is None:
        raise ClusterError(
            "`cluster` requires Dask. In Sojourn's source directory, run: pip install '.[cluster]'"
        )
    from sojourn.execution.dask_executor import connect_to_cluster

    return connect_to_cluster(cluster)
