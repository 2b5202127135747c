"""Routes for user search, timelines, exports and erasure."""

import asyncio
import io
import zipfile
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from sojourn.core.api_keys import APP_SCOPE, OPERATOR_SCOPE, SCOPES
from sojourn.server import response_models
from sojourn.server.context import require_scope, run_in_write_executor
from sojourn.server.limits import MAX_K, MAX_PLACES
from sojourn.server.parameters import UserPathParameter
from sojourn.server.request_models import BoundedText
from sojourn.server.responses import build_json_response
from sojourn.server.routing import SingleSegmentRoute
from sojourn.server.temporary_files import create_temporary_directory
from sojourn.workspace.exports import EXPORT_TABLE_NAMES
from sojourn.workspace.facade import Workspace

router = APIRouter(tags=["Users"], route_class=SingleSegmentRoute)


@router.get("/users", response_model=list[dict[str, Any]])
def find_users(
    request: Request,
    search: Annotated[BoundedText, Query(description="A substring of the user id.")] = "",
    limit: Annotated[int, Query(ge=1, le=MAX_K, description="Maximum number of users.")] = 20,
) -> Response:
    """Find the users whose id contains `search`."""
    return build_json_response(require_scope(request, OPERATOR_SCOPE).workspace.users(search).head(limit))


@router.get("/users/{user:path}/timeline", name="timeline", response_model=response_models.TimelineResponse)
def get_timeline(request: Request, user: UserPathParameter, day: date | None = None) -> Response:
    """Get one local day of the user, by default the latest. With an app key, `track` is empty."""
    timeline = require_scope(request, *SCOPES, user=user).workspace.day(user, day)
    # The tracks of all days would amount to an export, which requires an operator key.
    return build_json_response(
        timeline._asdict() | ({"track": []} if request.auth.scope == APP_SCOPE else {})
    )


@router.get(
    "/users/{user:path}/places", name="visited_places", response_model=list[response_models.VisitedPlace]
)
def list_visited_places(
    request: Request,
    user: UserPathParameter,
    limit: Annotated[int, Query(ge=1, le=MAX_PLACES, description="Maximum number of places.")] = 1000,
) -> Response:
    """List the places that the user has visited, including private ones, the most visited first."""
    visits = require_scope(request, *SCOPES, user=user).workspace.visits(user).filter(kind="visit")
    places = visits.group_by(*response_models.Place.model_fields).len("visits")
    return build_json_response(places.sort("visits", "place", descending=[True, False]).head(limit))


@router.get(
    "/users/{user:path}/export",
    response_class=Response,
    responses={200: {"content": {"application/zip": {}}}},
)
async def export_user(request: Request, user: UserPathParameter) -> Response:
    """Export all of the user's stored data, as CSV files in a ZIP archive."""
    workspace = require_scope(request, OPERATOR_SCOPE).workspace
    with create_temporary_directory() as directory:
        archive = await asyncio.to_thread(_build_archive, workspace, user, directory)
    headers = {"Content-Disposition": 'attachment; filename="export.zip"'}
    return Response(archive, headers=headers, media_type="application/zip")


def _build_archive(workspace: Workspace, user: str, temporary_directory: Path) -> bytes:
    """Build the ZIP archive in memory, so that no file exists while the client downloads it."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for table in EXPORT_TABLE_NAMES:
            if workspace.export(table, path := temporary_directory / f"{table}.csv", user=user):
                archive.write(path, path.name)
    return buffer.getvalue()


@router.delete("/users/{user:path}", name="forget_user", response_model=dict[str, bool])
@run_in_write_executor
def erase_user(request: Request, user: UserPathParameter) -> Response:
    """Erase the user permanently. An unknown id gets 404, and `known` is false for a repeated request."""
    context = require_scope(request, OPERATOR_SCOPE)
    was_known = context.workspace.forget(user)
    context.job_queue.clear_cached_results()
    return build_json_response({"known": was_known})


@router.delete("/tombstones/{user:path}", response_model=response_models.OkResponse)
@run_in_write_executor
def lift_tombstone(request: Request, user: UserPathParameter) -> Response:
    """Remove the tombstone of an erased user, so that their earlier data can be imported again."""
    require_scope(request, OPERATOR_SCOPE).workspace.lift_tombstone(user)
    return build_json_response({"ok": True})
