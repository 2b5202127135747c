"""The Dask executor: cluster validation, task submission and translation of Dask's errors."""

import asyncio
import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import distributed
from distributed.comm.core import connect

from sojourn.core import progress
from sojourn.core.errors import ClusterError
from sojourn.execution import worker
from sojourn.execution.settings import Cluster
from sojourn.execution.transport import Transport
from sojourn.io.parquet_directory import open_temporary_directory

CONNECT_TIMEOUT_S = 10.0
RESPONSE_TIMEOUT_S = 60.0
POLL_INTERVAL_S = 2.0
MAX_PENDING_TASKS_PER_THREAD = 4  # Results are ordered, so one slow task must not idle the workers.


@contextmanager
def connect_to_cluster(cluster: Cluster) -> Iterator[DaskExecutor]:
    timeout_s = min(CONNECT_TIMEOUT_S, cluster.wait.total_seconds())
    try:
        with ThreadPoolExecutor(1) as pool:  # This thread may already run an event loop, as in a notebook.
            pool.submit(asyncio.run, _probe_scheduler(cluster.address, timeout_s)).result()
        client: Any = distributed.Client(cluster.address, timeout=timeout_s, set_as_default=False)  # type: ignore[no-untyped-call]
    except Exception as error:  # Another service on that port can fail the handshake with any error.
        cause = f" ({error})" if isinstance(error, TypeError | ImportError) else ""  # TLS or Dask version.
        raise ClusterError(
            f"No Dask scheduler responds at {cluster.address}{cause}. Check the address in `cluster`."
        ) from error
    try:
        with open_temporary_directory(cluster.folder()) as run_directory:
            executor = DaskExecutor(client, cluster, run_directory)
            executor.validate_cluster()
            yield executor
    finally:
        with suppress(Exception):  # A failed cache eviction must not mask the original error.
            client.run(worker.evict_stale_payloads, on_error="ignore", callback_timeout=timeout_s)
        with suppress(OSError):
            client.close(timeout=timeout_s)


async def _probe_scheduler(address: str, timeout_s: float) -> None:
    """Connect with a timeout. Dask's client hangs on a port that accepts but never responds."""
    arguments = distributed.Security().get_connection_args("client")  # type: ignore[no-untyped-call]
    connection = await asyncio.wait_for(connect(address, **arguments), timeout_s)  # type: ignore[no-untyped-call]
    await connection.close()


class DaskExecutor:
    def __init__(self, client: Any, cluster: Cluster, run_directory: Path) -> None:
        self._client, self._cluster, self._run_directory = client, cluster, run_directory
        self.transport = Transport(run_directory)

    def validate_cluster(self) -> None:
        self._wait_for_worker_threads()
        with self._wrap_cluster_errors():
            try:  # The scheduler unpickles task functions, so it needs this module in any version.
                self._client.run_on_scheduler(worker.get_source_digest, callback_timeout=RESPONSE_TIMEOUT_S)
            except (ImportError, AttributeError) as error:
                raise ClusterError(f"The scheduler {worker.VERSION_MISMATCH_MESSAGE}") from error
        for address, digest in self._run_on_all_workers(worker.get_source_digest).items():
            if digest != worker.SOURCE_DIGEST:
                raise ClusterError(f"The worker at {address} {worker.VERSION_MISMATCH_MESSAGE}")
        try:
            self.validate_path_access(self._run_directory, writable=True, display_path=self._cluster.folder())
        except ClusterError as error:
            raise ClusterError(f"{error} Set `shared_folder` to another directory.") from None

    def validate_path_access(self, path: Path, *, writable: bool, display_path: Path) -> None:
        for address, has_access in self._run_on_all_workers(worker.has_path_access, path, writable).items():
            if has_access is not True:
                raise ClusterError(worker.format_access_error(f"The worker at {address}", display_path))

    def run_tasks[Result](self, tasks: Iterable[Callable[[], Result]]) -> Iterator[Result]:
        pending_futures: deque[Any] = deque()
        thread_count, last_poll_time = self._wait_for_worker_threads(), time.monotonic()
        for task in tasks:
            pending_futures.append(self._submit_task(task))
            if time.monotonic() > last_poll_time + POLL_INTERVAL_S:  # Workers may have joined.
                thread_count, last_poll_time = self._wait_for_worker_threads(), time.monotonic()
            while len(pending_futures) >= MAX_PENDING_TASKS_PER_THREAD * thread_count:
                yield self._wait_for_result(pending_futures.popleft())
        while pending_futures:
            yield self._wait_for_result(pending_futures.popleft())

    def _submit_task(self, task: Callable[[], Any]) -> Any:
        """Submit `task` as pickled bytes, so that the scheduler need not import the engine."""
        arguments = worker.SOURCE_DIGEST, self._run_directory, pickle.dumps(task)
        with self._wrap_cluster_errors():
            return self._client.submit(worker.execute_task, *arguments, key=f"sojourn-{uuid.uuid4().hex}")

    def _wait_for_result(self, future: Any) -> Any:
        """Poll `future`. Dask retries a dead worker's tasks, and would hang if no worker remained."""
        while True:
            with self._wrap_cluster_errors(), suppress(TimeoutError):
                return future.result(timeout=POLL_INTERVAL_S)
            self._wait_for_worker_threads()

    def _wait_for_worker_threads(self) -> int:
        """Return the total thread count, waiting up to `Cluster.wait` for it to be positive."""
        deadline = time.monotonic() + (timeout_s := self._cluster.wait.total_seconds())
        if not (thread_count := self._count_worker_threads()):
            with progress.track_step("Waiting for a worker"):
                while not (thread_count := self._count_worker_threads()) and time.monotonic() < deadline:
                    time.sleep(0.2)
        if not thread_count:
            address = self._cluster.address
            raise ClusterError(
                f"The scheduler at {address} has had no workers for {timeout_s:g} s. "
                f"Start one with `dask worker {address}`. If workers have exited, check their logs."
            )
        return thread_count

    def _count_worker_threads(self) -> int:
        with self._wrap_cluster_errors():
            return sum(self._client.nthreads(callback_timeout=RESPONSE_TIMEOUT_S).values())

    def _run_on_all_workers(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Return each worker's result or exception by address, omitting disconnected workers."""
        with self._wrap_cluster_errors():
            results = self._client.run(
                function, *arguments, on_error="return", callback_timeout=RESPONSE_TIMEOUT_S
            )
        return {address: result for address, result in results.items() if not isinstance(result, OSError)}

    @contextmanager
    def _wrap_cluster_errors(self) -> Iterator[None]:
        connection_error = ClusterError(f"The cluster at {self._cluster.address} has stopped responding.")
        if self._client.status != "running":
            raise connection_error
        try:
            yield
        except distributed.KilledWorker as error:
            raise ClusterError(
                f"{error.allowed_failures + 1} workers exited while processing the same partition. "
                "They may need more memory. Check their logs."
            ) from error
        except (OSError, CancelledError) as error:
            raise connection_error from error
