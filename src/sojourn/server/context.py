"""The state that routes share (workspace, executors and job queue), and the scope check."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial, wraps
from inspect import signature
from typing import Any

from fastapi import HTTPException, Request, Response

from sojourn.core.api_keys import USER_SCOPE, ApiKey
from sojourn.server.jobs import JobQueue
from sojourn.server.settings import ServerSettings
from sojourn.workspace.facade import Workspace


@dataclass
class ServerContext:
    settings: ServerSettings
    workspace: Workspace
    job_queue: JobQueue
    is_ready: bool = False
    request_tasks: set[asyncio.Task[object]] = field(default_factory=set)
    # For queries that cannot run on the event loop. They all wait for the same index update, model load or
    # status connection, so one thread is enough. It is separate so that they never queue behind other routes.
    query_executor: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "queries"))
    # Writes can wait long for the database lock, and must not exhaust the other routes' thread pool.
    write_executor: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(4, "writes"))

    async def run_lookup[Result](self, read_value: Callable[..., Result], *arguments: Any) -> Result:
        """Run a fast read. A remote database can stall, so its reads run outside the event loop."""
        return (
            await asyncio.to_thread(read_value, *arguments)
            if self.workspace.is_remote
            else read_value(*arguments)
        )

    async def run_cached_job(self, request: Request, name: str, arguments: dict[str, Any]) -> Response:
        version = await self.run_lookup(self.workspace.get_data_version)
        return await self.job_queue.get_or_submit_job(name, arguments, version).build_response(request)

    async def run_query[Result](self, query: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self.query_executor, query)


def run_in_write_executor(route: Callable[..., Response]) -> Callable[..., Awaitable[Response]]:
    """Decorate a synchronous route so that it runs in `ServerContext.write_executor`."""

    @wraps(route)
    async def run_route(request: Request, **arguments: Any) -> Response:
        executor = request.app.state.context.write_executor
        return await asyncio.get_running_loop().run_in_executor(
            executor, partial(route, request, **arguments)
        )

    del run_route.__wrapped__  # Otherwise FastAPI treats it as the synchronous function.
    vars(run_route)["__signature__"] = signature(route)
    return run_route


def require_scope(request: Request, *scopes: str, user: str | None = None) -> ServerContext:
    """Return the context if the request's key has one of `scopes`.

    Raises:
        HTTPException: 403 if the scope differs, or if a user key belongs to a user other than `user`.
    """
    key: ApiKey = request.auth
    if key.scope not in scopes:
        raise HTTPException(
            403, f"The API key has the scope {key.scope}. Use a key with the scope {' or '.join(scopes)}."
        )
    if key.scope == USER_SCOPE and user not in (None, key.user):
        raise HTTPException(403, "The API key belongs to another `user`. Use a key for this user.")
    context: ServerContext = request.app.state.context
    return context
