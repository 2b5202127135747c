"""Parsing of time columns. Unparsable values become null, and ambiguous ones raise `InputError`."""

import re
from dataclasses import replace
from datetime import timedelta

import polars as pl

from sojourn.core.errors import InputError
from sojourn.core.local_time import MINUTE_US, SECOND_US, find_timezone_name
from sojourn.core.reports import Report
from sojourn.core.tables import INSTANT_DTYPE
from sojourn.io.date_parsing import parse_dates
from sojourn.io.options import LOCAL_TIMEZONE, ReadConfig
from sojourn.io.value_parsing import to_number

AMBIGUOUS_TIME_ADJUSTMENT = "the clocks went back, so the time came twice: read as the first"
NONEXISTENT_TIME_ADJUSTMENT = "the clocks went forward past the time: read as if they had not yet"

_NAIVE_DATETIME = pl.Datetime("us")
_TIME_OF_DAY_PATTERN = (
    r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\s*(?:(?P<meridiem>[AP])\.?M\b\.?)?\s*(?P<utc>Z\b|UTC|GMT)?"
    r"\s*(?:(?P<sign>[+-])(?P<zone_hours>\d\d?)(?::?(?P<zone_minutes>\d\d))?\b(?:\s*UTC)?)?"
)
_COMPACT_TIME_PATTERN = r"^((?:19|20)\d{6})T?(\d\d)(\d\d)(\d\d)?(Z|[+-]\d{4})?$"
_TIME_RANGE_PATTERN = r"(^|\s)\d\d?:\d\d\s*-\s*\d\d?:\d\d$"  # 10:30-11:30 is not a UTC offset.
_ISO_PREFIX_PATTERN = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d(\.\d+)?"
_UNIFORM_ISO_PATTERN = r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.(\d{3}|\d{6}))?(Z|\+00:00)?"
_UNIX_EPOCH_SERIAL_DAY = 25_569
_DST_TRANSITION_MARGIN = timedelta(days=2)


class MissingTimezoneError(InputError):
    """Times have no zone, and the `timezone` option is not set."""


def combine_date_and_time(times: pl.Series, dates: pl.Series) -> pl.Series:
    """Prefix times of day with `dates`. Values that already include a date are unchanged."""
    if times.dtype not in (pl.String, pl.Time):
        return times
    text = times.cast(pl.String)
    days = dates.cast(pl.String).str.replace(r"[T ]0?0:00(:00(\.0+)?)?$", "")
    return (
        (days + " " + text)
        .zip_with(text.str.contains(r"^\d\d?:\d\d").fill_null(False), text)
        .alias(times.name)
    )


def to_instants(
    column: pl.Series, lat: pl.Series, lon: pl.Series, options: ReadConfig, report: Report
) -> pl.Series:
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        return column.dt.convert_time_zone("UTC").cast(INSTANT_DTYPE)
    if column.dtype in (pl.Datetime, pl.Date):
        return _localise_times(column.cast(_NAIVE_DATETIME), lat, lon, options, report)
    if column.dtype.is_numeric() and not _is_compact_datetime(column):
        serial_times = (
            _parse_serial_days(column).alias(column.name) if column.dtype.is_float() else column.clear()
        )
        return (
            _localise_times(serial_times, lat, lon, options, report)
            if serial_times.count()
            else _parse_epoch_times(column)
        )
    instants, wall_clock = _parse_text_times(column.cast(pl.String), options)
    return instants.fill_null(_localise_times(wall_clock.alias(column.name), lat, lon, options, report))


def to_steps(column: pl.Series, options: ReadConfig, report: Report) -> pl.Series:
    """Parse a series' times. Small integers stay integers, and naive times stay naive without `timezone`."""
    if (
        options.timezone is None
        and column.dtype in (pl.Datetime, pl.Date)
        and not getattr(column.dtype, "time_zone", None)
    ):
        return column.cast(_NAIVE_DATETIME)
    numbers = None if column.dtype.is_temporal() else to_number(column)
    if (
        numbers is not None
        and numbers.count() > column.count() / 2
        and ((numbers.abs() < 1e7) & (numbers == numbers.round())).all()
    ):
        return numbers.cast(pl.Int64)
    null_coordinates = pl.Series(dtype=pl.Float64).clear(len(column))
    try:
        return to_instants(column, null_coordinates, null_coordinates, options, report)
    except MissingTimezoneError:
        utc_times, shifted_times = (
            to_instants(
                column, null_coordinates, null_coordinates, replace(options, timezone=zone), Report("", "")
            )
            for zone in ("UTC", "Etc/GMT-1")
        )
        if (utc_times == shifted_times).any():  # The column mixes times with and without a zone.
            raise
        return utc_times.dt.replace_time_zone(None)


def from_serial_day(days: pl.Expr) -> pl.Expr:
    """Convert days since 1899-12-30 (spreadsheets, GeoLife) to naive times, rounded to seconds."""
    seconds = ((days - _UNIX_EPOCH_SERIAL_DAY) * 86_400).round().cast(pl.Int64, strict=False)
    return (seconds * SECOND_US).cast(_NAIVE_DATETIME)


def _parse_serial_days(numbers: pl.Series) -> pl.Series:
    """Parse spreadsheet serial days. A column of only integers is too ambiguous, and becomes null."""
    days = pl.select(
        pl.when(numbers.is_between(_UNIX_EPOCH_SERIAL_DAY, 2 * _UNIX_EPOCH_SERIAL_DAY + 20_000)).then(numbers)
    ).to_series()
    if days.count() < numbers.count() or (days == days.round()).all():
        days = days.clear(len(days))
    return pl.select(from_serial_day(pl.lit(days))).to_series()


def _is_compact_datetime(numbers: pl.Series) -> bool:
    """Detect values such as 202407060300 or 20240706030000 (1976 or 2611 if read as milliseconds)."""
    return bool((numbers.is_between(19e10, 21e10) | numbers.is_between(19e12, 21e12)).any())


def _parse_epoch_times(numbers: pl.Series) -> pl.Series:
    """Parse Unix times in s, ms, µs or ns. For dates since 1973 their ranges do not overlap."""
    number, integer_part = pl.col("number"), pl.col("number").cast(pl.Int64, strict=False)

    def scale_number(factor: int) -> pl.Expr:
        return integer_part * factor + ((number - integer_part) * factor).round().cast(pl.Int64, strict=False)

    microseconds = pl.when(number < 1e8).then(None).when(number < 1e11).then(scale_number(1_000_000))
    microseconds = (
        microseconds.when(number < 1e14).then(scale_number(1000)).when(number < 1e17).then(integer_part)
    )
    return (
        numbers.to_frame("number")
        .select(microseconds.otherwise(integer_part // 1000).cast(INSTANT_DTYPE))
        .to_series()
    )


def _parse_uniform_iso_times(text: pl.Series) -> tuple[pl.Series, bool] | None:
    """Parse times that all have the first value's ISO format, eight times faster than the general path.

    Returns:
        The naive times and whether they are in UTC, or None if the formats differ.
    """
    first_match = re.fullmatch(_UNIFORM_ISO_PATTERN, text[0] or "") if len(text) else None
    lengths = text.str.len_bytes()
    if not first_match or lengths.min() != lengths.max():
        return None
    separator, fraction, zone = first_match.groups("")
    pattern = f"%Y-%m-%d{separator}%H:%M:%S{f'.%{len(fraction)}f' if fraction else ''}{zone}"
    times = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    return (times, bool(zone)) if times.null_count() == text.null_count() else None


def _parse_text_times(text: pl.Series, options: ReadConfig) -> tuple[pl.Series, pl.Series]:
    """Return (instants, wall-clock times). A row is in the first if it has a zone, else in the second."""
    instants, wall_clock = (text.clear(len(text)).cast(dtype) for dtype in (INSTANT_DTYPE, _NAIVE_DATETIME))
    if uniform_result := _parse_uniform_iso_times(text):
        times, is_utc = uniform_result
        return (times.cast(INSTANT_DTYPE), wall_clock) if is_utc else (instants, times)
    separator = "T" if text.drop_nulls().head(1).str.contains("T").any() else " "
    pattern = f"%Y-%m-%d{separator}%H:%M:%S%.f"
    if text.str.contains(_ISO_PREFIX_PATTERN + r"(Z|[+-]\d\d:\d\d)$").all():
        instants = text.str.to_datetime(
            pattern + "%#z", time_unit="us", time_zone="UTC", strict=False, cache=False
        )
    elif text.str.contains(_ISO_PREFIX_PATTERN + "$").all():
        wall_clock = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    if instants.count() + wall_clock.count() == text.count():
        return instants, wall_clock
    text = text.str.to_uppercase().str.replace(_TIME_RANGE_PATTERN, " UNCLEAR")
    text = text.str.replace(r"^(\d{12}|\d{14})\.0$", "$1").str.replace(
        _COMPACT_TIME_PATTERN, "${1} ${2}:${3}:${4}${5}"
    )
    text = text.str.replace(r"(\d:\d\d):(Z|[+-]|$)", "${1}${2}")
    instants, wall_clock = _parse_free_form_times(text, options)
    numbers = to_number(text)
    epochs = _parse_epoch_times(text.cast(pl.Int64, strict=False)).fill_null(_parse_epoch_times(numbers))
    return instants.fill_null(epochs), wall_clock.fill_null(_parse_serial_days(numbers))


def _parse_free_form_times(text: pl.Series, options: ReadConfig) -> tuple[pl.Series, pl.Series]:
    """Extract the time of day with a pattern, and parse each distinct remaining date in Python."""
    days = text.str.replace(_TIME_OF_DAY_PATTERN, " ").str.strip_chars()
    days = days.set(days.str.contains(r"^\d{9,}([.,]\d+)?$").fill_null(False), None)
    distinct_days = days.drop_nulls().unique(maintain_order=True)
    dates = pl.Series(parse_dates(distinct_days.to_list(), text.name, options), dtype=pl.Date)
    parts = text.str.extract_groups(_TIME_OF_DAY_PATTERN).struct.unnest()
    parts = parts.with_columns(
        day=days.replace_strict(distinct_days, dates, default=None, return_dtype=pl.Date)
    )

    hour, minute, second, zone_hours, zone_minutes = (
        pl.col(name).cast(pl.Int64, strict=False).fill_null(0)
        for name in ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False).fill_null(0)
    meridiem = pl.col("meridiem")
    hour = pl.when(meridiem.is_null()).then(hour).when(hour <= 12).then(hour % 12 + 12 * (meridiem == "P"))
    time_of_day_us = ((hour * 60 + minute) * 60 + second) * 1_000_000 + fraction
    is_valid = (time_of_day_us <= 24 * 60 * MINUTE_US) & (minute < 60) & (second <= 60) & (zone_hours <= 14)
    wall_clock_us = pl.col("day").cast(_NAIVE_DATETIME).cast(pl.Int64) + time_of_day_us
    offset = (zone_hours * 60 + zone_minutes) * pl.when(pl.col("sign") == "-").then(-MINUTE_US).otherwise(
        MINUTE_US
    )
    has_zone = pl.col("utc").is_not_null() | pl.col("sign").is_not_null()
    instants, wall_clock = parts.select(
        instant=pl.when(is_valid & has_zone).then(wall_clock_us - offset).cast(INSTANT_DTYPE),
        wall_clock=pl.when(is_valid & ~has_zone).then(wall_clock_us).cast(_NAIVE_DATETIME),
    )
    return instants, wall_clock


def _localise_times(
    wall_clock: pl.Series, lat: pl.Series, lon: pl.Series, options: ReadConfig, report: Report
) -> pl.Series:
    instants = wall_clock.clear(len(wall_clock)).cast(INSTANT_DTYPE)
    if not wall_clock.count():
        return instants
    if options.timezone is None:
        raise MissingTimezoneError(
            f"The times in the column '{wall_clock.name}' have no time zone. Set `timezone` to "
            "UTC, local (the zone of each row's coordinates), or a zone name such as America/New_York.",
            field="timezone",
        )
    if (wall_clock == wall_clock.dt.truncate("1d")).all():
        report.record_adjustment("there is no time of day, so it is taken as midnight", wall_clock.count())
    if options.timezone != LOCAL_TIMEZONE:
        return _localise_in_timezone(wall_clock, options.timezone, report)
    rows = pl.DataFrame({"time": wall_clock, "lat": lat, "lon": lon}).with_row_index().drop_nulls()
    if rows.is_empty():
        raise InputError(
            "`timezone` is 'local', which needs coordinates, but the rows have none. Use a zone name.",
            field="timezone",
        )
    zones = pl.Series("zone", map(find_timezone_name, rows["lat"], rows["lon"], strict=False))
    for (zone,), zone_rows in rows.with_columns(zones).group_by("zone"):
        instants.scatter(zone_rows["index"], _localise_in_timezone(zone_rows["time"], str(zone), report))
    return instants


def _localise_in_timezone(wall_clock: pl.Series, zone: str, report: Report) -> pl.Series:
    def convert_to_utc(times: pl.Series, ambiguous: str) -> pl.Series:
        ambiguity_policy = pl.Series([ambiguous])
        return times.dt.replace_time_zone(
            zone, ambiguous=ambiguity_policy, non_existent="null"
        ).dt.convert_time_zone("UTC")

    instants = convert_to_utc(wall_clock, "earliest")
    ambiguous_count, nonexistent_count = (
        int((instants != convert_to_utc(wall_clock, "latest")).sum()),
        instants.null_count() - wall_clock.null_count(),
    )
    for rule, count in (
        (AMBIGUOUS_TIME_ADJUSTMENT, ambiguous_count),
        (NONEXISTENT_TIME_ADJUSTMENT, nonexistent_count),
    ):
        report.record_adjustment(rule, count)
    if not nonexistent_count:
        return instants
    return instants.fill_null(
        convert_to_utc(wall_clock - _DST_TRANSITION_MARGIN, "earliest") + _DST_TRANSITION_MARGIN
    )
