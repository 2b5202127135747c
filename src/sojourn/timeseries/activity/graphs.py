"""Graphs over areas, places, categories or topics."""

from datetime import timedelta

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from sojourn.core import geo
from sojourn.core.errors import InputError
from sojourn.timeseries.activity.counting import compute_step_boundaries
from sojourn.timeseries.activity.frequency import parse_frequency
from sojourn.timeseries.activity.nodes import summarise_nodes
from sojourn.timeseries.activity.user_thresholds import (
    MIN_USERS_PER_NODE,
    count_distinct_users,
    has_users,
    is_common_column,
)

GRAPH_KINDS = ("distance", "flow", "cooccurrence")
NEIGHBOUR_COUNT = 6
MAX_TRANSITION_GAP = timedelta(hours=6)
MAX_COOCCURRING_NODES = 50  # Per user and day. Later nodes are ignored.


def build_edges(
    rows: pl.DataFrame, kind: str | None, by: str, interval: str | timedelta | None, zone: str
) -> pl.DataFrame:
    """Build a graph. The default `kind` is distance for nodes with coordinates, or else cooccurrence."""
    kind = kind or (
        "distance" if by in ("area", "place") and is_common_column(rows, "lat") else "cooccurrence"
    )
    if kind not in GRAPH_KINDS:
        raise InputError(
            f"The graph type `kind` must be one of {', '.join(GRAPH_KINDS)}, not '{kind}'.", field="kind"
        )
    if kind == "distance":
        if interval is not None:
            raise InputError(
                "`interval` requires a flow or cooccurrence graph, because distances are constant.",
                field="interval",
            )
        return _build_distance_edges(summarise_nodes(rows, by).drop_nulls("lat"))
    pairs = _find_transitions(rows) if kind == "flow" else _find_cooccurrences(rows, zone)
    pairs = pairs.filter(pl.col("source") != pl.col("target"))
    keys = ["source", "target"]
    if interval is not None:
        frequency, times = parse_frequency(interval, "interval", zone), rows["time"].to_physical().to_numpy()
        boundaries = compute_step_boundaries(frequency, int(times.min()), int(times.max()))
        step_indices = np.searchsorted(boundaries, pairs["time"].to_physical().to_numpy(), "right") - 1
        pairs, keys = pairs.with_columns(frequency.to_time_column(boundaries[step_indices])), [*keys, "time"]
    # An edge with few users would reveal their movements.
    anonymous_pairs = pairs.filter(count_distinct_users(rows).over("source", "target") >= MIN_USERS_PER_NODE)
    return anonymous_pairs.group_by(keys).agg(weight=pl.len().cast(pl.Float64)).sort(keys)


def _build_distance_edges(nodes: pl.DataFrame) -> pl.DataFrame:
    """Link nearest neighbours with Gaussian weights. The bandwidth is the median neighbourhood radius."""
    if nodes.is_empty():
        raise InputError(
            "A distance graph requires coordinates. Set `by` to area, or use places with coordinates.",
            field="by",
        )
    points = geo.to_cartesian(nodes["lat"].to_numpy(), nodes["lon"].to_numpy())
    neighbour_count = min(NEIGHBOUR_COUNT + 1, len(nodes))
    distances, neighbour_indices = KDTree(points).query(points, list(range(1, neighbour_count + 1)))
    weights = np.exp(-0.5 * (distances / max(np.median(distances[:, -1]), 1)) ** 2)
    endpoints = {
        "source": np.repeat(np.arange(len(nodes)), neighbour_count),
        "target": neighbour_indices.ravel(),
    }
    edges = pl.DataFrame(
        {column: nodes["node"].gather(node_indices) for column, node_indices in endpoints.items()}
        | {"weight": weights.ravel()}
    )
    return edges.filter(pl.col("source") != pl.col("target"), pl.col("weight") > 0.01).sort(
        "source", "target"
    )


def _find_transitions(rows: pl.DataFrame) -> pl.DataFrame:
    if not rows["user"].count():
        raise InputError("A flow graph requires user ids, but the events have no user column.")
    sorted_rows = rows.drop_nulls("user").sort("user", "time", "node")
    time_gap = pl.col("time").diff()
    is_transition = (pl.col("user") == pl.col("user").shift()) & time_gap.is_between(
        timedelta(), MAX_TRANSITION_GAP, "right"
    )
    return sorted_rows.with_columns(source=pl.col("node").shift(), target="node").filter(is_transition)


def _find_cooccurrences(rows: pl.DataFrame, zone: str) -> pl.DataFrame:
    """Pair the nodes of one user on one local day, or of one post if `rows` has no users."""
    day = pl.col("time").dt.convert_time_zone(zone).dt.date()
    group_key = pl.struct("user", day) if has_users(rows) else pl.struct("time", "topic")
    members = rows.select("user", "time", "node", group=group_key.rank("dense")).sort("time", "node")
    members = members.unique(["group", "node"], keep="first", maintain_order=True)
    members = members.filter(pl.int_range(pl.len()).over("group") < MAX_COOCCURRING_NODES)
    return members.rename({"node": "source"}).join(members.select("group", target="node"), on="group")
