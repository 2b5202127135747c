"""Background jobs. Each runs in a subprocess, so that it blocks no request and releases its memory."""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from fastapi import HTTPException, Request
from starlette.responses import Response, StreamingResponse

from sojourn.core.data_version import DataVersion
from sojourn.core.error_log import log_future_exception, logger
from sojourn.server.limits import MAX_QUEUED_JOBS
from sojourn.server.responses import build_error_response, encode_json

NDJSON_MEDIA_TYPE = "application/x-ndjson"
MAX_CONCURRENT_JOBS = 2
RESULT_TTL_S = 900  # A result is reused for this long despite small writes, so that they cause no refit.
MAX_CACHED_RESULTS = 16
MAX_MESSAGE_BYTES = 1 << 30
RETRY_AFTER_S = 30

# For OpenAPI: a client that accepts NDJSON gets `progress` lines, then one `result` or `error` line.
STREAMING_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {NDJSON_MEDIA_TYPE: {}}}}


def encode_error_line(status: int, error: str) -> bytes:
    return encode_json({"status": status, "error": error}) + b"\n"


_JOB_TERMINATED_MESSAGE = encode_error_line(
    503, "The job's process ended without a result. The server's log has the cause."
)


class Job:
    def __init__(self, version: DataVersion | None) -> None:
        self.data_version, self.start_time = version, time.monotonic()
        self.last_message = b'{"progress":{"label":"Waiting to start","done":0,"total":null}}\n'
        self.update_event = asyncio.Event()
        self.task: asyncio.Task[None] | None = None

    @property
    def is_finished(self) -> bool:
        return not self.last_message.startswith(b'{"progress"')

    @property
    def has_failed(self) -> bool:
        return self.is_finished and not self.last_message.startswith(b'{"result"')

    def is_reusable(self, version: DataVersion) -> bool:
        """Return whether this job's result can serve a request that sees the data at `version`."""
        if self.has_failed or self.data_version is None or version.has_large_change_since(self.data_version):
            return False
        return (
            not self.is_finished
            or self.data_version == version
            or time.monotonic() - self.start_time < RESULT_TTL_S
        )

    def publish_message(self, line: bytes) -> None:
        self.last_message = line
        self.update_event.set()
        self.update_event = asyncio.Event()

    async def stream_messages(self) -> AsyncIterator[bytes]:
        """Yield progress messages and then the final message. A slow reader misses some progress."""
        while not self.is_finished:
            update_event = self.update_event
            yield self.last_message
            await update_event.wait()
        yield self.last_message

    async def build_response(self, request: Request) -> Response:
        """Stream the job's messages if `request` accepts NDJSON. Otherwise wait for its result."""
        if NDJSON_MEDIA_TYPE in request.headers.get("accept", ""):
            return StreamingResponse(self.stream_messages(), media_type=NDJSON_MEDIA_TYPE)
        while not self.is_finished:
            await self.update_event.wait()
        if self.last_message.startswith(result_prefix := b'{"result":'):
            return Response(
                self.last_message.rstrip()[len(result_prefix) : -1], media_type="application/json"
            )
        return build_error_response(**json.loads(self.last_message))


class JobQueue:
    def __init__(self, location: str) -> None:
        self._location, self._semaphore = location, asyncio.Semaphore(MAX_CONCURRENT_JOBS)
        self._active_jobs: set[Job] = set()
        self._cached_jobs: dict[str, Job] = {}

    def submit_job(
        self,
        name: str,
        arguments: dict[str, Any],
        *,
        version: DataVersion | None = None,
        on_finish: Callable[[], None] = lambda: None,
    ) -> Job:
        """Queue a job, which continues even if the client disconnects.

        Args:
            name: A key of `JOB_HANDLERS`.
            arguments: JSON-serializable keyword arguments for the handler.
            version: The current data version, if the result may be reused.
            on_finish: Called when the job has ended for any reason.

        Raises:
            HTTPException: The queue is full (429).
        """
        self.check_capacity()
        job = Job(version)
        self._active_jobs.add(job)
        job.task = asyncio.create_task(
            self._run_job(job, name, json.dumps([self._location, name, arguments]))
        )
        job.task.add_done_callback(partial(log_future_exception, f"The job {name}"))
        # A callback, unlike a `finally` block, also runs for a task that is cancelled before it starts.
        job.task.add_done_callback(lambda _: self._finish_job(job, on_finish))
        return job

    def check_capacity(self) -> None:
        if (job_count := len(self._active_jobs)) >= MAX_CONCURRENT_JOBS + MAX_QUEUED_JOBS:
            message = f"The job queue is full: job_count={job_count}. Retry after {RETRY_AFTER_S} s."
            raise HTTPException(429, message, {"Retry-After": str(RETRY_AFTER_S)})

    def get_or_submit_job(self, name: str, arguments: dict[str, Any], version: DataVersion) -> Job:
        """Reuse or submit a read-only job. `version` is the workspace's current data version."""
        cache_key = json.dumps([name, arguments])
        job = self._cached_jobs.get(cache_key)
        if not (job and job.is_reusable(version)):
            job = self._cached_jobs[cache_key] = self.submit_job(name, arguments, version=version)
            self._cached_jobs = dict(list(self._cached_jobs.items())[-MAX_CACHED_RESULTS:])
        return job

    def clear_cached_results(self) -> None:
        self._cached_jobs.clear()

    async def cancel_jobs(self) -> None:
        tasks = [job.task for job in self._active_jobs if job.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run_job(self, job: Job, name: str, job_request: str) -> None:
        async with self._semaphore:
            exit_code = await _run_job_process(job, job_request)
        if not job.is_finished:
            logger.error("The job %s ended without a result: exit_code=%d.", name, exit_code)
        elif job.has_failed and job.data_version is None:
            # The job may have no client. Its error message is omitted, since it can contain user data.
            logger.warning("The job %s failed: status=%d.", name, json.loads(job.last_message)["status"])

    def _finish_job(self, job: Job, on_finish: Callable[[], None]) -> None:
        self._active_jobs.discard(job)
        if not job.is_finished:
            job.publish_message(_JOB_TERMINATED_MESSAGE)
        on_finish()


async def _run_job_process(job: Job, job_request: str) -> int:
    """Run the job's subprocess, publish its messages, and return its exit code."""
    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, "-P", "-m", "sojourn.server.job_process")
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, limit=MAX_MESSAGE_BYTES)
    assert process.stdin and process.stdout
    try:
        process.stdin.write(job_request.encode())
        process.stdin.close()
        async for line in process.stdout:
            if line.endswith(b"\n"):
                job.publish_message(line)
        return await process.wait()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
