"""Routes that write events and user feedback. Each is idempotent, and durable before it responds."""

from collections.abc import Sequence
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, HTTPException, Request, Response

from sojourn.core import tables
from sojourn.core.api_keys import APP_SCOPE, OPERATOR_SCOPE, SCOPES, USER_SCOPE
from sojourn.server import request_models, response_models
from sojourn.server.context import require_scope, run_in_write_executor
from sojourn.server.import_summary import build_import_summary
from sojourn.server.request_models import UserScopedBody, build_batch_type, rows_to_frame
from sojourn.server.responses import build_json_response
from sojourn.workspace.facade import Workspace

router = APIRouter(tags=["Writes"])

FixBatch: Any = Annotated[build_batch_type(request_models.FixBody), fastapi.Body()]
VisitBatch: Any = Annotated[build_batch_type(request_models.VisitBody), fastapi.Body()]
PlaceBatch: Any = Annotated[build_batch_type(request_models.CataloguePlaceBody), fastapi.Body()]
FeedbackBatch: Any = Annotated[build_batch_type(request_models.FeedbackBody), fastapi.Body()]


def _authorize_rows(request: Request, rows: Sequence[UserScopedBody], *scopes: str) -> Workspace:
    """Default each row's user to that of the API key, and check that the key may write for every user."""
    for row in rows:
        row.user = row.user or request.auth.user
        if row.user is None:
            raise HTTPException(422, "`user` is required in each row, unless the key is a user key.")
        context = require_scope(request, *scopes, user=row.user)
    return context.workspace


@router.post("/fixes", response_model=response_models.ImportSummary)
@run_in_write_executor
def add_fixes(request: Request, fixes: FixBatch) -> Response:
    """Add GPS fixes. Their users' stays and visits are derived before the response is sent."""
    workspace = _authorize_rows(request, fixes, *SCOPES)
    return build_json_response(build_import_summary(workspace.add_fixes(rows_to_frame(fixes, tables.FIXES))))


@router.post("/visits", response_model=response_models.ImportSummary)
@run_in_write_executor
def add_visits(request: Request, visits: VisitBatch) -> Response:
    """Add check-ins and views. With a user key, any id but a public place's creates a private place."""
    workspace = _authorize_rows(request, visits, *SCOPES)
    write_visits = workspace.add_own_visits if request.auth.scope == USER_SCOPE else workspace.add_visits
    return build_json_response(build_import_summary(write_visits(rows_to_frame(visits, tables.VISITS))))


@router.post("/places", response_model=response_models.ImportSummary)
@run_in_write_executor
def add_places(request: Request, places: PlaceBatch) -> Response:
    """Add or update catalogue places. `private: false` is ignored unless the key is an operator key."""
    workspace = require_scope(request, OPERATOR_SCOPE, APP_SCOPE).workspace
    if request.auth.scope != OPERATOR_SCOPE:
        for place in places:
            place.private = place.private or None
    return build_json_response(
        build_import_summary(workspace.add_places(rows_to_frame(places, tables.PLACES)))
    )


@router.post("/feedback", response_model=response_models.OkResponse)
@run_in_write_executor
def give_feedback(request: Request, feedback: FeedbackBatch) -> Response:
    """Record that users accepted or dismissed recommended categories."""
    workspace = _authorize_rows(request, feedback, *SCOPES)
    workspace.add_feedback([(row.user, row.category, row.accepted, row.at) for row in feedback])
    return build_json_response({"ok": True})


@router.post("/corrections", response_model=response_models.OkResponse)
@run_in_write_executor
def correct_visit(request: Request, correction: request_models.CorrectionBody) -> Response:
    """Change the place of a visit that was derived from fixes, or delete the visit (not with an app key)."""
    workspace = _authorize_rows(
        request, [correction], *((OPERATOR_SCOPE, USER_SCOPE) if correction.deleted else SCOPES)
    )
    if correction.deleted:
        workspace.delete_visit(correction.visit, user=correction.user)
    else:
        workspace.correct_visit(correction.visit, correction.place, user=correction.user)
    return build_json_response({"ok": True})


@router.post("/hidden-pins", response_model=response_models.OkResponse)
@run_in_write_executor
def hide_pin(request: Request, pin: request_models.HiddenPinBody) -> Response:
    """Exclude a place from the user's pins, or allow it again."""
    _authorize_rows(request, [pin], *SCOPES).hide_pin(str(pin.user), pin.place, hidden=pin.hidden)
    return build_json_response({"ok": True})
