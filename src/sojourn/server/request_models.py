"""Pydantic models of request bodies and query parameters."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import polars as pl
from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from sojourn.core.local_time import to_instant
from sojourn.core.tables import TableSchema
from sojourn.io.table_validation import MAX_TEXT_LENGTH
from sojourn.server.limits import MAX_BATCH_ROWS

MAX_VISIT_DURATION_S = 10**9

Identifier = Annotated[
    str,
    StringConstraints(min_length=1, max_length=MAX_TEXT_LENGTH, pattern=r"^[^\x00]*$", strip_whitespace=True),
]
BoundedText = Annotated[str, StringConstraints(max_length=MAX_TEXT_LENGTH, pattern=r"^[^\x00]*$")]
Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]
Instant = Annotated[AwareDatetime, Field(description="ISO 8601 with a UTC offset, or Unix time in seconds.")]


_EXAMPLE_USER, _EXAMPLE_PLACE, _EXAMPLE_TIME = "example-user", "example-cafe", "2025-01-08T08:30:00+01:00"


def _build_example_config(**example: Any) -> ConfigDict:
    """Set an example. Without one, Swagger UI fills in every optional field and sets booleans to true."""
    return ConfigDict(json_schema_extra={"examples": [example]})


class RequestModel(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class RequestParameters(RequestModel):
    """Base class of options. Unknown fields are rejected, so that a misspelled option is an error."""

    model_config = ConfigDict(extra="forbid")


class UserScopedBody(RequestModel):
    user: Identifier | None = Field(None, description="The user id. Optional with a user key.")


class PlaceAttributesBody(RequestModel):
    place: Identifier = Field(description="Your id for the place.")
    lat: Latitude | None = None
    lon: Longitude | None = None
    name: BoundedText | None = None
    category: BoundedText | None = None
    private: bool | None = Field(None, description="Recommend the place only to users who have visited it.")


class FixBody(UserScopedBody):
    model_config = _build_example_config(
        user=_EXAMPLE_USER, time=_EXAMPLE_TIME, lat=39.47, lon=-0.38, accuracy_m=10
    )

    time: Instant
    lat: Latitude
    lon: Longitude
    accuracy_m: Annotated[float, Field(ge=0)] | None = Field(
        None, description="Horizontal accuracy in metres."
    )


class VisitBody(PlaceAttributesBody, UserScopedBody):
    model_config = _build_example_config(user=_EXAMPLE_USER, place=_EXAMPLE_PLACE, time=_EXAMPLE_TIME)

    time: Instant
    kind: Literal["visit", "view"] = Field(
        "visit", description="`view` means that the user only opened the place in an app."
    )
    duration: Annotated[float, Field(ge=0, le=MAX_VISIT_DURATION_S)] | None = Field(
        None, description="Duration of the visit in seconds."
    )


class CataloguePlaceBody(PlaceAttributesBody):
    model_config = _build_example_config(
        place=_EXAMPLE_PLACE, name="Example Cafe", category="Cafe", lat=39.47, lon=-0.38
    )

    closed: bool | None = Field(
        None, description="A closed place keeps its visits, but is no longer recommended."
    )


class FeedbackBody(UserScopedBody):
    model_config = _build_example_config(user=_EXAMPLE_USER, category="Cafe", accepted=True)

    category: Identifier = Field(description="The recommended category.")
    accepted: bool = Field(description="True if the user accepted it, false if they dismissed it.")
    at: Instant | None = Field(None, description="Time of the feedback. Defaults to the current time.")


class CorrectionBody(UserScopedBody):
    model_config = _build_example_config(user=_EXAMPLE_USER, visit="example-visit", place=_EXAMPLE_PLACE)

    visit: Identifier = Field(description="The visit id, from the timeline.")
    place: Identifier | None = Field(
        None, description="The correct place id, or null if the place is not in the catalogue."
    )
    deleted: bool = Field(False, description="Delete the visit instead of changing its place.")


class HiddenPinBody(UserScopedBody):
    model_config = _build_example_config(user=_EXAMPLE_USER, place=_EXAMPLE_PLACE)

    place: Identifier
    hidden: bool = Field(True, description="True hides the pin, and false allows it again.")


def build_batch_type(row_model: type[RequestModel]) -> Any:
    """Build the type of a body that is one `row_model` object or a list of up to `MAX_BATCH_ROWS`."""
    list_type: Any = Annotated[list[row_model], Field(min_length=1, max_length=MAX_BATCH_ROWS)]  # type: ignore[valid-type]
    wrap_in_list = BeforeValidator(
        lambda body: [body] if isinstance(body, dict) else body, json_schema_input_type=row_model | list_type
    )
    return Annotated[list_type, wrap_in_list]


def rows_to_frame(rows: Sequence[RequestModel], table: TableSchema) -> pl.DataFrame:
    """Convert `rows` to a data frame. Columns that are all null are omitted, which skips their validation."""
    columns = []
    for name, dtype in table.columns.items():
        values = [getattr(row, name) for row in rows]
        if name == "time":
            columns.append(pl.Series(name, list(map(to_instant, values))).cast(dtype))
        elif any(value is not None for value in values) or name in ("lat", "lon"):
            columns.append(pl.Series(name, values, pl.Float64 if name == "duration" else dtype))
    return pl.DataFrame(columns)
