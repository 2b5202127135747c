"""Routes for the operator: information, evaluations, training and imports."""

from contextlib import ExitStack
from datetime import date
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

import anyio
from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import ConfigDict, Field

from sojourn.core.api_keys import OPERATOR_SCOPE
from sojourn.io.options import parse_column_mapping
from sojourn.server import jobs, response_models
from sojourn.server.context import require_scope
from sojourn.server.request_models import Identifier, RequestParameters
from sojourn.server.responses import build_json_response
from sojourn.server.temporary_files import create_temporary_directory
from sojourn.workspace.training import TASK_NAMES, format_model_names

router = APIRouter(tags=["Administration"])

TaskName: Any = Literal[TASK_NAMES]
_BINARY_REQUEST_BODY = {
    "requestBody": {
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    }
}


class ImportParameters(RequestParameters):
    filename: Annotated[Identifier, Field(max_length=60)] = Field(
        "upload", description="The file's name, for the report and for its suffix."
    )
    user: Identifier | None = Field(None, description="The user id for a file without a user column.")
    timezone: Identifier | None = Field(
        None, description="The zone of times without one: UTC, local, or a zone name."
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        None, description="The order of dates such as 01/02/2024."
    )
    encoding: Identifier | None = Field(
        None, description="The encoding of a text file that is not UTF-8, such as cp1252."
    )
    table: (
        Literal["fixes", "visits", "places", "friends", "corrections", "feedback", "hidden_pins"] | None
    ) = Field(None, description="The table in the file. By default, it is detected from the columns.")
    column: list[Identifier] = Field(
        [], description="Map a column to its name in the file, such as `user=device`. May be repeated."
    )
    close_missing: bool = Field(False, description="Close the catalogue places that the file does not list.")


class TrainingParameters(RequestParameters):
    model_config = ConfigDict(json_schema_extra={"examples": [{"task": "next"}]})

    task: TaskName | None = Field(None, description="The task. By default, all tasks that the data supports.")
    model: Identifier | None = Field(
        None, description=f"The model ({format_model_names()}). By default, the task's first."
    )
    activate: bool = Field(
        False, description="Activate the version even if it is a different model, a fallback or backdated."
    )
    as_of: date | None = Field(None, description="Train on the local days before this date.")
    seed: int = Field(0, ge=0, lt=2**31, description="The random seed.")
    settings: dict[Identifier, Identifier | int | float | bool] = Field(
        {}, description="The model's settings, such as `window` for pins."
    )


@router.get("/info", name="info", response_model=dict[str, Any])
def get_info(request: Request) -> Response:
    """Return the workspace's row counts, its model versions, and the map's tile settings."""
    context = require_scope(request, OPERATOR_SCOPE)
    workspace, tiles = context.workspace, context.settings.model_dump(include={"tiles", "attribution"})
    return build_json_response(workspace.info() | {"models": workspace.models()} | tiles)


@router.get("/key", response_model=dict[str, str | None])
async def get_key(request: Request) -> Response:
    """Return the scope and the user of the request's key. The status is 401 once the key is revoked."""
    return build_json_response({"scope": request.auth.scope, "user": request.auth.user})


@router.get(
    "/evaluations/{task}",
    name="evaluation",
    response_model=dict[str, Any],
    responses=jobs.STREAMING_RESPONSES,
)
async def get_evaluation(request: Request, task: TaskName) -> Response:
    """Train the task's default model and its baselines without storing them, and score them on test data."""
    return await require_scope(request, OPERATOR_SCOPE).run_cached_job(
        request, "evaluate_task", {"task": task}
    )


@router.post("/trainings", name="train", response_model=dict[str, Any], responses=jobs.STREAMING_RESPONSES)
async def train_models(request: Request, training: TrainingParameters) -> Response:
    """Train a model for one task, or for all tasks that the data supports."""
    job = require_scope(request, OPERATOR_SCOPE).job_queue.submit_job(
        "train_models", training.model_dump(mode="json")
    )
    return await job.build_response(request)


@router.post(
    "/imports",
    response_model=response_models.ImportReceipt,
    responses=jobs.STREAMING_RESPONSES,
    openapi_extra=_BINARY_REQUEST_BODY,
)
async def import_file(request: Request, upload: Annotated[ImportParameters, Query()]) -> Response:
    """Import the request body atomically. It is a file in any supported format."""
    job_queue = require_scope(request, OPERATOR_SCOPE).job_queue
    options = upload.model_dump(exclude={"filename", "column"})
    options["columns"] = parse_column_mapping(upload.column)
    job_queue.check_capacity()
    name = PureWindowsPath(upload.filename).name.lstrip(".-") or "upload"
    try:
        with ExitStack() as cleanup:
            path = cleanup.enter_context(create_temporary_directory()) / name
            async with await anyio.open_file(path, "wb") as file:
                async for chunk in request.stream():
                    await file.write(chunk)
            job_queue.check_capacity()  # The queue may have filled during the upload.
            job = job_queue.submit_job(
                "import_file", options | {"path": str(path)}, on_finish=cleanup.pop_all().close
            )
    except OSError as error:
        raise HTTPException(503, f"The upload cannot be saved: {error.strerror}.") from error
    return await job.build_response(request)
