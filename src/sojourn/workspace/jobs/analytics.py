"""Forecast and association jobs over all users, with results formatted for the map page."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

import h3
import polars as pl
lazy from scipy.stats import poisson

from sojourn.core.local_time import parse_timestamp, to_instant
from sojourn.io.writing import to_json_records
from sojourn.timeseries.activity.anonymization import count_anonymously
from sojourn.timeseries.activity.events import Events
from sojourn.timeseries.activity.frequency import parse_frequency
from sojourn.timeseries.associations.links import find_associations
from sojourn.timeseries.forecast.training import fit_forecaster
from sojourn.workspace.facade import Workspace

MIN_NONZERO_STEPS = 25  # With suppressed counts, a node needs this many to be tested for links.


def compute_forecast(
    workspace: Workspace,
    horizon: int,
    model: str,
    loss: str,
    seed: int,
    budget_s: float,
    past: int,
    anonymize: bool,
    **count_options: Any,
) -> dict[str, Any]:
    events, series, notes = _count_events(workspace, anonymize, **count_options)
    by, resolution = count_options["by"], count_options["resolution"]
    edges, nodes = events.edges(by=by, resolution=resolution), events.nodes(by=by, resolution=resolution)
    inputs = series.select("node", "time", value="imputed_value" if anonymize else "value")
    forecaster = fit_forecaster(
        inputs, horizon, edges=edges, model=model, loss=loss, seed=seed, budget=timedelta(seconds=budget_s)
    )
    forecasts = forecaster.predict(inputs)
    if anonymize:
        forecasts = _add_count_noise(forecasts, loss)
        totals = inputs.group_by("node").agg(events=pl.col("value").sum().round().cast(pl.Int64))
        nodes = nodes.drop("events").join(totals, on="node").with_columns(users=None)
    # Gaps at the end of the series are the first forecast steps, so they are not part of the history.
    past_times = series.filter(pl.col("time") < forecasts["time"].min())["time"].unique().sort().tail(past)
    past_values = (
        series.filter(pl.col("time").is_in(past_times.implode()))
        .sort("time")
        .group_by("node")
        .agg(past="value")
    )
    future_values = forecasts.sort("time").group_by("node").agg(pl.col("value", "low", "high").round(3))
    nodes = nodes.join(past_values, on="node", how="left").join(future_values, on="node")
    return {
        "models": forecaster.weights,
        "notes": [*notes, *forecaster.notes],
        "past_times": _format_times(past_times),
        "times": _format_times(forecasts["time"].unique().sort()),
        "nodes": [
            node | {"outline": _compute_cell_boundary(node["node"]) if by == "area" else None}
            for node in to_json_records(nodes.sort("node"))
        ],
    }


def compute_associations(
    workspace: Workspace, max_lag: int, fdr: float, anonymize: bool, **count_options: Any
) -> dict[str, Any]:
    _, series, notes = _count_events(workspace, anonymize, **count_options)
    if anonymize:
        # Imputed values would create false links, since all nodes share one level. So would the few counts
        # of a sparse node that exceed the suppression threshold. A constant node is not tested.
        is_testable = (pl.col("value") > 0).sum().over("node") >= MIN_NONZERO_STEPS
        series = series.select("node", "time", pl.col("value") * is_testable)
        notes.append(f"Only nodes with {MIN_NONZERO_STEPS} or more non-zero counts are tested for links.")
    return {"links": find_associations(series, max_lag=max_lag, fdr=fdr), "notes": notes}


def _count_events(
    workspace: Workspace,
    anonymize: bool,
    by: str,
    every: str,
    resolution: int,
    since: str | None,
    until: str | None,
) -> tuple[Events, pl.DataFrame, list[str]]:
    """Return the events that define the nodes and edges, the series, and the notes for the caller."""
    events = workspace.events()
    if not anonymize:
        events = events.during(since, until)
        series = events.activity(by=by, every=every, resolution=resolution, since=since, until=until)
        return events, series, events.notes
    events = replace(events, notes=[]).during(None, None)  # Error messages quote the notes' exact counts.
    start, end = (
        None if bound is None else to_instant(parse_timestamp(bound), events.zone) for bound in (since, until)
    )
    rows = events.labelled(by, resolution)
    return events, *count_anonymously(rows, parse_frequency(every, "every", events.zone), start, end)


def _add_count_noise(forecasts: pl.DataFrame, loss: str) -> pl.DataFrame:
    """Widen intervals to those of a Poisson count, since imputed values are means without that variance."""
    low, median, high = map(pl.Series, poisson.ppf([[0.05], [0.5], [0.95]], forecasts["value"].to_numpy()))
    return forecasts.with_columns(
        value=median if loss == "absolute" else "value",
        low=pl.min_horizontal("low", low),
        high=pl.max_horizontal("high", high),
    )


def _format_times(times: pl.Series) -> list[str]:
    return [row["time"] for row in to_json_records(times.to_frame())]


def _compute_cell_boundary(cell: str) -> list[tuple[float, float]]:
    """Compute a closed ring of (longitude, latitude) pairs that is continuous at the antimeridian."""
    corners = h3.cell_to_boundary(cell)
    origin = corners[0][1]
    return [
        (round((lon - origin + 180) % 360 - 180 + origin, 6), round(lat, 6))
        for lat, lon in (*corners, corners[0])
    ]
