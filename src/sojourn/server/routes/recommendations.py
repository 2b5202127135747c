"""Routes for next places, next categories and pins."""

from datetime import date
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from sojourn.core.api_keys import SCOPES
from sojourn.core.query_time import AUTO
from sojourn.recommenders.next_category.options import ServiceOptions
from sojourn.recommenders.next_place.options import NextOptions
from sojourn.recommenders.pins.options import PinOptions
from sojourn.server import response_models
from sojourn.server.context import require_scope
from sojourn.server.parameter_parsing import ParameterParser
from sojourn.server.parameters import GEOJSON_RESPONSES, ResponseFormat
from sojourn.server.responses import build_geojson_response, build_json_response
from sojourn.workspace.facade import Workspace

router = APIRouter(tags=["Recommendations"])

_NEXT_PLACE_PARSER = ParameterParser(NextOptions)
_NEXT_CATEGORY_PARSER = ParameterParser(
    ServiceOptions,
    record=(
        bool,
        Field(False, description="Record that the categories were shown, except for a repeat in 30 minutes."),
    ),
)
_PIN_PARSER = ParameterParser(
    PinOptions,
    as_of=(
        date | None,
        Field(
            None,
            description="Use the local days before this date. "
            "The default is tomorrow if the workspace is live, and otherwise the day after its data ends.",
        ),
    ),
    pinned_only=(
        bool,
        Field(True, description="If false, return all candidates, without `limit` or `zoom`."),
    ),
)


def _apply_default_time(options: dict[str, Any]) -> dict[str, Any]:
    return options | {"now": AUTO} if options["at"] is None and options["now"] is None else options


def _build_recommendation_response(
    workspace: Workspace,
    rows_field: str,
    rows: list[dict[str, Any]],
    response_format: ResponseFormat,
    time_field: str = "computed_for",
) -> Response:
    model, (time, source) = workspace.last_model(), workspace.last_query_time()
    metadata = {"model": model.model, "version": model.version, time_field: time, "time_source": source}
    if response_format == "geojson":
        return build_geojson_response(rows, **metadata)
    return build_json_response(metadata | {rows_field: rows})


@router.get(
    "/users/{user:path}/next-places",
    name="next_places",
    response_model=response_models.NextPlacesResponse,
    responses=GEOJSON_RESPONSES,
    openapi_extra=_NEXT_PLACE_PARSER.build_openapi_extra(),
)
async def get_next_places(request: Request) -> Any:
    """Recommend the user's next places, each with a reason.

    An unknown user gets recommendations around `near`. Without `at` and `now`, the query uses the current
    time if the workspace is live, and otherwise the time of the user's last visit.
    """
    options = _apply_default_time(_NEXT_PLACE_PARSER.parse_request(request))
    context = require_scope(request, *SCOPES, user=options["user"])
    workspace, response_format = context.workspace, options.pop("format")

    def build_response(wait: bool = True) -> Response | None:
        if (rows := workspace.next_place_rows(wait=wait, **options)) is None:
            return None
        return _build_recommendation_response(workspace, "places", rows, response_format)

    # Switching to a thread costs as much as the query, so only a query that would block uses one.
    can_run_inline = context.is_ready and not workspace.is_remote
    return (build_response(wait=False) if can_run_inline else None) or await context.run_query(build_response)


@router.get(
    "/users/{user:path}/next-services",
    name="next_services",
    response_model=response_models.NextServicesResponse,
    responses=GEOJSON_RESPONSES,
    openapi_extra=_NEXT_CATEGORY_PARSER.build_openapi_extra(),
)
def get_next_services(request: Request) -> Response:
    """Recommend the categories of the user's next visit, each with its best places.

    The default time is the same as for next places.
    """
    options = _apply_default_time(_NEXT_CATEGORY_PARSER.parse_request(request))
    workspace = require_scope(request, *SCOPES, user=options["user"]).workspace
    response_format = options.pop("format")
    table = workspace.next_services(**options)
    if response_format == "geojson":
        table = table.explode("places", empty_as_null=False).unnest("places")
    return _build_recommendation_response(workspace, "services", table.to_dicts(), response_format)


@router.get(
    "/users/{user:path}/pins",
    name="pins",
    response_model=response_models.PinsResponse,
    responses=GEOJSON_RESPONSES,
    openapi_extra=_PIN_PARSER.build_openapi_extra(),
)
def get_pins(request: Request) -> Response:
    """Recommend the places to pin on the user's map."""
    options = _PIN_PARSER.parse_request(request)
    workspace = require_scope(request, *SCOPES, user=options["user"]).workspace
    response_format, as_of = options.pop("format"), options.pop("as_of") or AUTO
    rows = workspace.pins(as_of=as_of, **options).drop("user").to_dicts()
    return _build_recommendation_response(workspace, "pins", rows, response_format, "as_of")
