"""Builders of JSON, GeoJSON and error responses."""

import logging
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.responses import Response

from sojourn.core.errors import InputError, NotFoundError, NotTrainedError, SojournError, TooLittleDataError
from sojourn.io.writing import to_geojson_feature, to_json_records

DATABASE_UNAVAILABLE_MESSAGE = "The database is temporarily unavailable. Retry the request."

_STATUS_CODES_BY_ERROR = (
    (NotFoundError, 404),
    (InputError, 422),
    (NotTrainedError, 409),
    (TooLittleDataError, 409),
)


class ErrorResponse(BaseModel):
    error: str
    field: str | None = None


def encode_json(content: Any) -> bytes:
    return to_json(content, inf_nan_mode="null", fallback=to_json_records)


def build_json_response(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Serialize `content` as JSON, with each data frame as a list of objects."""
    return Response(encode_json(content), status, headers, "application/json")


def build_error_response(status: int, error: str, field: str | None = None, headers: Any = None) -> Response:
    return build_json_response(
        {"error": error.encode(errors="replace").decode(), "field": field}, status, headers
    )


def get_status_code(error: SojournError) -> int:
    """Map `error` to an HTTP status. Workspace failures, such as a full disk, get the retryable 503."""
    return next(
        (status for error_type, status in _STATUS_CODES_BY_ERROR if isinstance(error, error_type)), 503
    )


def build_unavailable_response(error: SojournError) -> Response:
    """Log `error` for the operator, and build a 503 response that omits its details."""
    logging.getLogger("uvicorn.error").error("%s", error)
    return build_error_response(503, DATABASE_UNAVAILABLE_MESSAGE, None, {"Retry-After": "1"})


def build_geojson_response(rows: list[dict[str, Any]], **members: Any) -> Response:
    collection = {"type": "FeatureCollection", **members, "features": list(map(to_geojson_feature, rows))}
    return Response(encode_json(collection), media_type="application/geo+json")
