"""Routes for liveness, readiness and metrics."""

from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from sojourn.core.api_keys import APP_SCOPE, OPERATOR_SCOPE
from sojourn.server import metrics, response_models
from sojourn.server.context import require_scope
from sojourn.server.responses import build_error_response, build_json_response

router = APIRouter(tags=["Health"])

_NO_AUTHENTICATION: dict[str, Any] = {"security": []}


@router.get(
    "/health", name="health", response_model=response_models.OkResponse, openapi_extra=_NO_AUTHENTICATION
)
async def get_health() -> Response:
    """Check that the server process is running."""
    return build_json_response({"ok": True})


@router.get(
    "/ready", name="ready", response_model=response_models.OkResponse, openapi_extra=_NO_AUTHENTICATION
)
def get_readiness(request: Request) -> Response:
    """Check that the models are loaded and the database is reachable. Otherwise the status is 503."""
    context = request.app.state.context
    context.workspace.version()
    return (
        build_json_response({"ok": True})
        if context.is_ready
        else build_error_response(503, "The models are still loading.")
    )


@router.get(
    "/metrics",
    name="prometheus_metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
)
def get_metrics(request: Request) -> Response:
    """Get request counts and latencies in Prometheus's text format."""
    require_scope(request, OPERATOR_SCOPE, APP_SCOPE)
    return Response(metrics.render_metrics(), media_type=CONTENT_TYPE_LATEST)
