"""Conversions between timestamps, instants and local time.

An instant is an integer count of microseconds since 1970-01-01 UTC. Local time always comes from an explicit
time zone, never from the system's.
"""

import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

from sojourn.core.errors import InputError

SECOND_US = 1_000_000
MINUTE_US = 60 * SECOND_US
HOUR_US = 60 * MINUTE_US
DAY_US = 24 * HOUR_US
WEEK_US = 7 * DAY_US
MINUTES_PER_DAY = 24 * 60
MINUTES_PER_WEEK = 7 * MINUTES_PER_DAY

EPOCH_DATE = date(1970, 1, 1)  # Day 0.

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EPOCH_WEEK_MINUTE = 3 * MINUTES_PER_DAY  # 1970-01-01 was a Thursday.
_MICROSECOND = timedelta(microseconds=1)
_OFFSET_TRANSITION_STEP_US = 15 * MINUTE_US  # UTC offsets change only on a quarter hour.


def get_current_time() -> int:
    """Return the current time as an instant."""
    return time.time_ns() // 1000


def get_timezone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo("UTC" if name.upper() == "UTC" else name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise InputError(
            f"`timezone`: '{name}' is not a time zone. Use UTC or an IANA name such as Europe/Paris.",
            field="timezone",
        ) from None


def find_timezone_name(lat: float, lon: float) -> str:
    import tzfpy

    return str(tzfpy.get_tz(lon, lat) or "UTC")


def parse_timestamp(value: date | str, field: str | None = None) -> datetime:
    """Convert a datetime, a date, ISO 8601 text or the text `now` to a datetime, which may be naive.

    Args:
        value: The argument to convert.
        field: The parameter's name, for the error.
    """
    if isinstance(value, str) and value.strip().lower() == "now":
        return to_datetime(get_current_time())
    subject = f"`{field}`: '{value}'" if field else f"'{value}'"
    try:
        timestamp = value if isinstance(value, datetime) else datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise InputError(
            f"{subject} is not a time. Use ISO 8601, such as 2027-01-04 08:30, with an optional UTC offset.",
            field,
        ) from None
    if not 1900 < timestamp.year < 9000:
        raise InputError(f"{subject} is not a time between the years 1900 and 9000.", field)
    return timestamp


def to_instant(timestamp: datetime, zone: str = "UTC") -> int:
    """Convert `timestamp` to an instant.

    A naive `timestamp` is interpreted in `zone`. Within an offset transition, the earlier offset applies.
    """
    aware_timestamp = timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=get_timezone(zone))
    return (aware_timestamp - _EPOCH) // _MICROSECOND


def to_datetime(instant: int, zone: str = "UTC") -> datetime:
    return (_EPOCH + instant * _MICROSECOND).astimezone(get_timezone(zone))


def get_utc_offset_us(instant: int, zone: str) -> int:
    return (to_datetime(instant, zone).utcoffset() or timedelta()) // _MICROSECOND


def compute_local_day(instant: int, zone: str) -> int:
    """Compute the local date of `instant` in `zone`, in days since `EPOCH_DATE`."""
    return (instant + get_utc_offset_us(instant, zone)) // DAY_US


def parse_day(value: date | str, field: str | None = None) -> int:
    """Parse the date of `value` without a time zone conversion, in days since `EPOCH_DATE`."""
    return (parse_timestamp(value, field).date() - EPOCH_DATE).days


def to_date(day: int) -> date:
    return EPOCH_DATE + timedelta(day)


def compute_week_minute(instant: int, zone: str) -> int:
    """Compute the minutes since Monday 00:00 in the local time of `zone`."""
    return ((instant + get_utc_offset_us(instant, zone)) // MINUTE_US + EPOCH_WEEK_MINUTE) % MINUTES_PER_WEEK


def compute_week_minutes(instants: NDArray[np.int64], zone: str) -> NDArray[np.int64]:
    """Apply `compute_week_minute` to an array, with one offset lookup per distinct quarter hour."""
    steps, step_indices = np.unique(instants // _OFFSET_TRANSITION_STEP_US, return_inverse=True)
    start_minutes = np.array(
        [compute_week_minute(step * _OFFSET_TRANSITION_STEP_US, zone) for step in steps.tolist()], np.int64
    )
    return (
        start_minutes[step_indices] + instants % _OFFSET_TRANSITION_STEP_US // MINUTE_US
    ) % MINUTES_PER_WEEK
