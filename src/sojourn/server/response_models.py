"""Response schemas for OpenAPI. Routes serialize JSON directly, and tests validate it against these."""

from datetime import date, datetime
from typing import Any

from pydantic import BaseModel, Field

from sojourn.core.query_time import TimeSource


class OkResponse(BaseModel):
    ok: bool


class ImportSummary(BaseModel):
    """The number of new rows per table, and the number of rejected rows per reason."""

    fixes: int
    visits: int
    places: int
    left_out: dict[str, int]


class ImportReceipt(ImportSummary):
    report: str


class RecommendationResponse(BaseModel):
    model: str
    version: int
    time_source: TimeSource = Field(description="The source of the time that the result was computed for.")


class NextVisitResponse(RecommendationResponse):
    computed_for: datetime = Field(description="In UTC. Never earlier than the user's last visit.")


class PlaceLocation(BaseModel):
    place: str
    name: str | None
    lat: float | None
    lon: float | None


class Place(PlaceLocation):
    category: str | None


class VisitedPlace(Place):
    visits: int


class NextPlace(Place):
    probability: float
    reason: str


class NextPlacesResponse(NextVisitResponse):
    places: list[NextPlace]


class NearbyPlace(PlaceLocation):
    distance_m: float | None


class CategoryRecommendation(BaseModel):
    category: str
    probability: float
    reason: str
    places: list[NearbyPlace]
    grade: float | None = Field(None, description="Only from the models `ranker` and `congenial`.")


class NextServicesResponse(NextVisitResponse):
    services: list[CategoryRecommendation]


class Pin(NextPlace):
    rank: int
    pinned: bool


class PinsResponse(RecommendationResponse):
    as_of: date = Field(description="The pins are based on the local days before this date.")
    pins: list[Pin]


class Alternative(BaseModel):
    place: str
    confidence: float


class Visit(Place):
    user: str
    time: str
    local_time: str
    kind: str
    duration: float | None
    region: str | None
    visit: str | None
    source: str | None
    confidence: float | None
    alternatives: list[Alternative] | None
    label: str | None


class TimelineResponse(BaseModel):
    day: date | None
    days: list[date]
    visits: list[Visit]
    stays: list[dict[str, Any]]
    track: list[dict[str, Any]]


class ForecastNode(BaseModel):
    node: str
    name: str | None
    lat: float | None
    lon: float | None
    events: int
    users: int | None
    outline: list[tuple[float, float]] | None
    past: list[float | None] | None
    value: list[float]
    low: list[float]
    high: list[float]


class ForecastResponse(BaseModel):
    """Per node, `past` is aligned with `past_times`, and `value` and its 90% interval with `times`."""

    models: dict[str, float]
    notes: list[str]
    past_times: list[str]
    times: list[str]
    nodes: list[ForecastNode]


class AssociationLink(BaseModel):
    source: str
    target: str
    lag: int
    effect: float
    q_value: float
    holds: bool | None


class AssociationsResponse(BaseModel):
    links: list[AssociationLink]
    notes: list[str]
