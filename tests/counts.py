"""Simulated series and posts that the time series tests share."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

START = datetime(2024, 1, 1)  # A Monday.
HOUR = timedelta(hours=1)
SHORT_BUDGET = timedelta(seconds=0.7)


def build_series(values, times=None, node_names=None):
    """Build a series table from an array of steps by nodes."""
    times = [START + HOUR * step for step in range(len(values))] if times is None else times
    wide_table = pl.DataFrame(
        np.asarray(values, float), node_names or [f"n{node}" for node in range(values.shape[1])], orient="row"
    )
    return (
        wide_table.with_columns(time=pl.Series(times))
        .unpivot(index="time", variable_name="node")
        .fill_nan(None)
    )


def compute_daily_rates(hour_count, node_count, level=20):
    return level * np.exp(np.sin(np.arange(hour_count)[:, None] * np.pi / 12 + np.linspace(0, 2, node_count)))


def sample_daily_counts(hour_count=24 * 21, node_count=4, level=20, seed=0):
    return (
        np.random.default_rng(seed).poisson(compute_daily_rates(hour_count, node_count, level)).astype(float)
    )


def build_posts(times, topic="news", user_count=7, **columns):
    rows = pl.DataFrame({"time": times, "user": [f"u{row % user_count}" for row in range(len(times))]})
    return rows.with_columns(**{name: pl.lit(value) for name, value in (columns | {"topic": topic}).items()})


def generate_times(step, count, start=START):
    return [start.replace(tzinfo=UTC) + step * index for index in range(count)]
