"""The explanation of each pin, such as "6 visits over 7 weeks, the last on Tuesday"."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.local_time import EPOCH_DATE

# Independent of the system locale, so that the output is deterministic.
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def build_explanations(statistics: NDArray[Any], cutoff_day: int, note: str | None) -> pl.Series:
    """Build the column `reason` from the records of `compute_window_statistics`."""
    counts = statistics["visit_count"].astype(np.int64) << 32 | statistics["view_count"]
    parts = pl.DataFrame(
        {
            "counts": _format_distinct_values(
                counts, lambda packed_counts: _format_counts(packed_counts >> 32, packed_counts & 0xFFFFFFFF)
            ),
            "span": _format_distinct_values(statistics["span_days"], _format_span),
            "last": _format_distinct_values(
                statistics["days_since_last"],
                lambda age: _format_day(cutoff_day, age) + (f" ({note})" if note else ""),
            ),
        }
    )
    return parts.select(reason=pl.concat_str(pl.all())).to_series()


def _format_distinct_values(values: NDArray[Any], format_value: Callable[[int], str]) -> pl.Series:
    """Format each distinct value once, since millions of pins share a few hundred values."""
    column = pl.Series(np.ascontiguousarray(values))
    distinct = column.unique().sort()
    return pl.Series(list(map(format_value, distinct)), dtype=pl.String).gather(
        distinct.search_sorted(column)
    )


def _format_counts(visit_count: int, view_count: int) -> str:
    counts = (("visit", visit_count), ("view", view_count))
    return " and ".join(f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts if count)


def _format_span(days_apart: int) -> str:
    days = days_apart + 1
    if days == 1:
        return " "
    return f" over {days} days, the last " if days < 14 else f" over {round(days / 7)} weeks, the last "


def _format_day(cutoff_day: int, age: int) -> str:
    day = EPOCH_DATE + timedelta(cutoff_day - age)
    return f"on {_WEEKDAYS[day.weekday()]}" if age < 7 else f"on {day.day} {_MONTHS[day.month - 1]}"
