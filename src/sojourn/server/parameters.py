"""Parameters that several routes share."""

from typing import Annotated, Any, Literal

from fastapi import Path
from pydantic import Field

from sojourn.server.request_models import Identifier

UserPathParameter = Annotated[Identifier, Path()]
ResponseFormat = Literal["json", "geojson"]
BoundingBoxParameter = Annotated[
    str | None,
    Field(description="The bounding box: west, south, east, north.", examples=["-74.1,40.6,-73.9,40.9"]),
]
GEOJSON_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {"application/geo+json": {}}}}
