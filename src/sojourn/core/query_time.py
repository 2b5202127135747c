"""The time that a recommendation is computed for."""

from datetime import date
from typing import Literal, NamedTuple

AUTO = "auto"  # For `now` or `as_of`: the current time if the workspace is live, otherwise the default.

TimeSource = Literal["request", "clock", "history"]


class QueryTime(NamedTuple):
    """The time that a recommendation was computed for."""

    time: date  # A UTC datetime for next places and next categories, and the `as_of` date for pins.
    source: TimeSource  # Whether `time` came from the request, the system clock or the stored visits.
