"""Routes for data that is aggregated over all users: public places, forecasts and associations."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import AfterValidator, Field

from sojourn.core.api_keys import APP_SCOPE, OPERATOR_SCOPE, SCOPES
from sojourn.core.local_time import parse_timestamp
from sojourn.server import jobs, response_models
from sojourn.server.context import require_scope
from sojourn.server.limits import MAX_PLACES
from sojourn.server.parameters import GEOJSON_RESPONSES, BoundingBoxParameter, ResponseFormat
from sojourn.server.request_models import RequestParameters
from sojourn.server.responses import build_geojson_response, build_json_response

router = APIRouter(tags=["Analytics"])


class PlacesParameters(RequestParameters):
    bbox: BoundingBoxParameter = None
    limit: int = Field(1000, ge=1, le=MAX_PLACES, description="Maximum number of places.")
    format: ResponseFormat = "json"


def _validate_timestamp(timestamp: str) -> str:
    """Validate here, so that the error names the field. Return the text: only the job knows the time zone."""
    parse_timestamp(timestamp)
    return timestamp


TimestampText = Annotated[str, AfterValidator(_validate_timestamp)]


class SeriesParameters(RequestParameters):
    by: Literal["area", "place", "category"] = Field(
        "area", description="How visits are grouped for counting."
    )
    every: Literal["15min", "30min", "1h", "2h", "3h", "6h", "12h", "1d", "1w"] = Field(
        "1h", description="Length of a time step."
    )
    resolution: int = Field(8, ge=0, le=15, description="H3 resolution of the areas.")
    since: TimestampText | None = Field(
        None, description="Count visits from this time on. Local time unless it has a UTC offset."
    )
    until: TimestampText | None = Field(None, description="Count visits before this time.")


class ForecastParameters(SeriesParameters):
    horizon: int = Field(6, ge=1, le=1000, description="Number of steps to forecast.")
    past: int = Field(48, ge=0, le=1000, description="Number of past steps to include in the response.")
    model: Literal["auto", "boosted", "seasonal", "last"] = Field("auto", description="The forecast model.")
    loss: Literal["squared", "absolute"] = Field(
        "squared", description="`squared` forecasts the mean, and `absolute` the median."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Random seed. The same seed gives the same forecast.")
    budget_s: float = Field(20, ge=1, le=600, description="Approximate time limit for fitting, in seconds.")


class AssociationsParameters(SeriesParameters):
    max_lag: int = Field(3, ge=1, le=24, description="Maximum lag of a link, in steps.")
    fdr: float = Field(
        0.05, gt=0, lt=1, description="False discovery rate: the expected fraction of false links."
    )


@router.get("/places", name="places", response_model=list[response_models.Place], responses=GEOJSON_RESPONSES)
def list_places(request: Request, parameters: Annotated[PlacesParameters, Query()]) -> Response:
    """List the public places that are not closed, the most visited first."""
    places = require_scope(request, *SCOPES).workspace.places(bbox=parameters.bbox, limit=parameters.limit)
    return (
        build_geojson_response(places.to_dicts())
        if parameters.format == "geojson"
        else build_json_response(places)
    )


async def _run_aggregate_job(request: Request, job_name: str, parameters: SeriesParameters) -> Response:
    """Run or reuse a job. `anonymize` is part of the cache key, so only the operator gets exact results."""
    arguments = parameters.model_dump() | {"anonymize": request.auth.scope != OPERATOR_SCOPE}
    return await require_scope(request, OPERATOR_SCOPE, APP_SCOPE).run_cached_job(
        request, job_name, arguments
    )


@router.get(
    "/forecasts",
    name="forecasts",
    response_model=response_models.ForecastResponse,
    responses=jobs.STREAMING_RESPONSES,
)
async def get_forecasts(request: Request, parameters: Annotated[ForecastParameters, Query()]) -> Response:
    """Forecast visit counts per area, place or category. The first request fits a model and is slow."""
    return await _run_aggregate_job(request, "compute_forecast", parameters)


@router.get(
    "/associations",
    name="associations",
    response_model=response_models.AssociationsResponse,
    responses=jobs.STREAMING_RESPONSES,
)
async def get_associations(
    request: Request, parameters: Annotated[AssociationsParameters, Query()]
) -> Response:
    """Find the areas, places or categories whose visit counts predict later counts of others."""
    return await _run_aggregate_job(request, "compute_associations", parameters)
