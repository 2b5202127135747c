"""Assembles the routes, the middleware and the map page into the FastAPI application."""

import asyncio
import gc
import html
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from threadpoolctl import threadpool_limits

import sojourn
from sojourn.core.error_log import log_exception
from sojourn.core.errors import DatabaseError, InputError, NotTrainedError, TooLittleDataError
from sojourn.server.access_middleware import AccessMiddleware
from sojourn.server.context import ServerContext
from sojourn.server.error_middleware import JsonCorsMiddleware
from sojourn.server.jobs import JobQueue
from sojourn.server.key_command import GENERIC_KEY_COMMAND, build_key_command_for_caller
from sojourn.server.responses import (
    ErrorResponse,
    build_error_response,
    build_unavailable_response,
    get_status_code,
)
from sojourn.server.routes import admin, analytics, health, recommendations, trackers, users, writes
from sojourn.server.settings import ServerSettings
from sojourn.server.temporary_files import remove_orphaned_directories

STATIC_DIRECTORY = Path(__file__).with_name("static")
MAINTENANCE_CHECK_INTERVAL_S = 60
MAINTENANCE_CHECKS_PER_RETENTION_CHECK = 60
ERROR_RESPONSE_TIMEOUT_S = 2

_NO_TELEMETRY: Any = dict.fromkeys(("tracing", "metrics", "logs", "operation_spans", "auto_configure"), False)
_ERROR_DESCRIPTIONS = {
    400: "The request body is malformed",
    401: "The API key is missing or invalid",
    403: "The API key's scope does not allow this request",
    404: "The user, visit or path does not exist",
    409: "No model is trained, or there is too little data",
    413: "The request body is too large",
    422: "A field is invalid",
    429: "Too many requests",
    503: "The service is temporarily unavailable",
}


def create_app() -> FastAPI:
    # Import reports quote input rows, so they must not be logged.
    logging.getLogger("sojourn").addHandler(logging.NullHandler())
    threadpool_limits(1, "blas")  # A query's matrix products are too small to gain from more threads.
    settings = ServerSettings.from_environment()
    context = ServerContext(
        settings, sojourn.open(settings.location, create=False), JobQueue(settings.location)
    )
    context.workspace.maintenance.is_scheduled = True
    app = FastAPI(
        title="Sojourn",
        version=version("sojourn"),
        lifespan=_manage_lifespan,
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry=_NO_TELEMETRY,
        responses={
            status: {"model": ErrorResponse, "description": description}
            for status, description in _ERROR_DESCRIPTIONS.items()
        },
        exception_handlers=dict.fromkeys(
            (RequestValidationError, HTTPException, sojourn.SojournError), _handle_error
        ),
    )
    app.state.context = context
    for module in (health, recommendations, writes, trackers, users, analytics, admin):
        app.include_router(module.router, prefix="/v1")
    app.get("/v1/docs", include_in_schema=False, name="docs")(
        lambda: FileResponse(STATIC_DIRECTORY / "docs.html")
    )
    app.get("/", include_in_schema=False, name="page")(_render_page)
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY), name="static")
    app.add_middleware(AccessMiddleware, context=context)
    if settings.origins:
        app.add_middleware(
            JsonCorsMiddleware, allow_origins=settings.origins, allow_methods=["*"], allow_headers=["*"]
        )

    specification = app.openapi()  # FastAPI caches it, so these changes persist.
    specification["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    specification["security"] = [{"key": []}]
    return app


def _render_page(request: Request) -> Response:
    command = build_key_command_for_caller(request.app.state.context.settings.location, request.scope)
    page = (STATIC_DIRECTORY / "index.html").read_text().replace(GENERIC_KEY_COMMAND, html.escape(command))
    return HTMLResponse(page.encode(errors="replace"))


@asynccontextmanager
async def _manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
    context: ServerContext = app.state.context
    remove_orphaned_directories()
    warm_up_task = asyncio.create_task(context.run_query(lambda: _warm_caches(context)))
    maintenance_task = asyncio.create_task(_schedule_maintenance_jobs(context))
    yield
    maintenance_task.cancel()
    if context.request_tasks:  # Uvicorn has cancelled them, and does not wait for their error responses.
        await asyncio.wait(context.request_tasks, timeout=ERROR_RESPONSE_TIMEOUT_S)
    await context.job_queue.cancel_jobs()
    await warm_up_task
    context.query_executor.shutdown()
    context.write_executor.shutdown()
    context.workspace.close()


async def _schedule_maintenance_jobs(context: ServerContext) -> None:
    """Submit a maintenance job, one at a time, when derivation has stalled or fixes have expired."""
    maintenance, job = context.workspace.maintenance, None
    for check_number in count():
        try:
            is_due = await asyncio.to_thread(maintenance.has_stalled_derivation)
            if not is_due and check_number % MAINTENANCE_CHECKS_PER_RETENTION_CHECK == 0:
                is_due = await asyncio.to_thread(maintenance.retention.is_due)
            if is_due and (job is None or job.is_finished):
                job = context.job_queue.submit_job("run_maintenance", {})
        except Exception as error:  # A later iteration retries.
            log_exception("The maintenance check", error)
        await asyncio.sleep(MAINTENANCE_CHECK_INTERVAL_S)


def _warm_caches(context: ServerContext) -> None:
    """Load the index, the models and their kernels, so that the first request does not wait for them."""
    workspace = context.workspace
    for query in (workspace.next_places, workspace.next_services, workspace.pins):
        try:
            with suppress(NotTrainedError, TooLittleDataError, InputError):
                query(next(iter(workspace.users()["user"]), "nobody"))
        except Exception as error:  # The other models can still serve requests.
            log_exception("The warm-up", error)
    gc.freeze()  # These objects are long-lived, so the garbage collector can skip them.
    context.is_ready = True


async def _handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        location = (
            first_error["loc"][:1]
            if first_error["type"] == "json_invalid"
            else first_error["loc"][1:] or first_error["loc"]
        )
        field = ".".join(map(str, location))
        return build_error_response(422, f"`{field}`: {first_error['msg']}.", field)
    if isinstance(error, HTTPException):
        return build_error_response(error.status_code, error.detail, headers=error.headers)
    assert isinstance(error, sojourn.SojournError)
    if isinstance(error, DatabaseError):
        return build_unavailable_response(error)
    return build_error_response(get_status_code(error), str(error), getattr(error, "field", None))
