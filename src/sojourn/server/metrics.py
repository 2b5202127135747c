"""Prometheus metrics. Labels contain route names, never user ids."""

import os

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from starlette.types import Scope

from sojourn.server.settings import METRICS_DIRECTORY_VARIABLE

_REQUEST_COUNTER = Counter("sojourn_requests", "Requests by route and status.", ["route", "status"])
REJECTED_FIX_COUNTER = Counter("sojourn_phone_fixes_left_out", "Rejected fixes from OwnTracks and Overland.")
_LATENCY_HISTOGRAM = Histogram(
    "sojourn_request_seconds",
    "Request latency in seconds.",
    ["route"],
    buckets=(0.001, 0.0025, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 60),
)


def record_request(scope: Scope, status: int, duration_s: float) -> None:
    route = getattr(scope.get("route"), "name", None) or "none"
    _REQUEST_COUNTER.labels(route, status).inc()
    _LATENCY_HISTOGRAM.labels(route).observe(duration_s)


def render_metrics() -> bytes:
    """Render the combined metrics of all worker processes in Prometheus's text format."""
    if METRICS_DIRECTORY_VARIABLE not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
