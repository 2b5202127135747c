"""Adjacency matrices for the models, from the caller's edges or from correlations between nodes."""

from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from sojourn.core.errors import InputError
from sojourn.core.reports import Report
from sojourn.core.tables import EDGES
from sojourn.io.options import ReadConfig
from sojourn.io.table_validation import validate_table
from sojourn.timeseries.activity.frequency import IntArray
from sojourn.timeseries.activity.seasonality import compute_observed_mean
from sojourn.timeseries.activity.series_matrix import FloatArray, SeriesMatrix
from sojourn.timeseries.forecast.covariates import parse_series_times
from sojourn.timeseries.forecast.wavelets import NODES_PER_BLOCK, SparseMatrix, keep_top_k_per_row

RECENT_INTERVAL_COUNT = 3
CORRELATED_NEIGHBOUR_COUNT = 8
MAX_CORRELATION_STEPS = 2000


def build_graphs(edges: Any, matrix: SeriesMatrix) -> tuple[list[SparseMatrix], list[str]]:
    """Return one adjacency matrix per recent interval and one for all other edges, and notes."""
    if edges is None:
        return [_build_correlation_graph(matrix.values)], []
    report = Report("edges", EDGES.name)
    rows = validate_table(edges, EDGES, ReadConfig(), report).with_columns(pl.col("weight").fill_null(1))
    if not (rows["weight"].is_finite() & (rows["weight"] >= 0)).all():
        raise InputError(
            "Each weight in `edges` is a similarity, and must be finite and non-negative.", field="edges"
        )
    matched_edges = rows.filter(pl.col("source").is_in(matrix.nodes), pl.col("target").is_in(matrix.nodes))
    if len(rows) and matched_edges.is_empty():
        raise InputError(
            f"No row of `edges` connects two nodes of the series. The first source is '{rows['source'][0]}', "
            f"and the first node of the series is '{matrix.nodes[0]}'.",
            field="edges",
        )
    report.record_rejection("an end is not in the series", len(rows) - len(matched_edges))
    intervals = np.zeros(len(matched_edges), np.int64)
    if matched_edges["time"].count():
        times = parse_series_times(matched_edges["time"], matrix.frequency, "edges")
        is_in_period = (times <= matrix.times[-1]).fill_null(True)
        report.record_rejection("dated after the series", int((~is_in_period).sum()))
        matched_edges, times = matched_edges.filter(is_in_period), times.filter(is_in_period)
        age = times.rank("dense", descending=True).fill_null(RECENT_INTERVAL_COUNT + 1)
        intervals = age.clip(upper_bound=RECENT_INTERVAL_COUNT + 1).cast(pl.Int64).to_numpy()
    graphs = [
        _build_adjacency_matrix(matched_edges.filter(intervals == age), matrix.nodes)
        for age in np.unique(intervals)
    ]
    notes = [f"Edges: {line}" for line in report.format_rejections()]
    return graphs or [_build_adjacency_matrix(matched_edges, matrix.nodes)], notes


def _build_adjacency_matrix(edges: pl.DataFrame, nodes: list[str]) -> SparseMatrix:
    edges = edges.filter(pl.col("source") != pl.col("target"), pl.col("weight") > 0)
    endpoints = [
        edges[column].cast(pl.Enum(nodes)).to_physical().cast(pl.Int64).to_numpy()
        for column in ("source", "target")
    ]
    return sparse.csr_array((edges["weight"].to_numpy(), tuple(endpoints)), shape=(len(nodes), len(nodes)))


def standardise_columns(values: FloatArray) -> FloatArray:
    """Scale columns to mean 0 and norm 1, so that their dot products are correlations."""
    centred = np.nan_to_num(values - compute_observed_mean(values))
    scaled: FloatArray = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-12)
    return scaled


def _build_correlation_graph(values: FloatArray) -> SparseMatrix:
    """Link each node to the nodes whose changes correlate most with its own."""
    recent_values = values[-MAX_CORRELATION_STEPS:]
    lag = min(3, len(recent_values) - 1)
    changes = standardise_columns(recent_values[lag:] - recent_values[:-lag])
    blocks = []
    for start in range(0, values.shape[1], NODES_PER_BLOCK):
        correlations = changes[:, start : start + NODES_PER_BLOCK].T @ changes
        np.fill_diagonal(correlations[:, start:], 0)
        correlations[correlations < 2 / np.sqrt(len(changes))] = 0
        blocks.append(keep_top_k_per_row(correlations.astype(float), CORRELATED_NEIGHBOUR_COUNT))
    return sparse.vstack(blocks, format="csr")


def find_leading_series(
    values: FloatArray, candidate_graph: SparseMatrix, series_count: int, lag: int
) -> IntArray:
    """Select the neighbours whose levels best predict each node's change over the next `lag` steps.

    Returns:
        Node indices as nodes by `series_count`, padded with the node's own index.
    """
    recent_values = values[-MAX_CORRELATION_STEPS:]
    levels = standardise_columns(recent_values[:-lag]).T
    changes = standardise_columns(recent_values[lag:] - recent_values[:-lag]).T
    leading_indices = np.repeat(np.arange(values.shape[1])[:, None], series_count, axis=1)
    for node_index in range(len(leading_indices)):
        start, end = candidate_graph.indptr[node_index : node_index + 2]
        candidate_indices = candidate_graph.indices[start:end]
        residuals, direction = levels[candidate_indices], levels[node_index]
        for rank in range(min(series_count, len(candidate_indices))):
            residuals = residuals - np.outer(residuals @ direction, direction)  # Orthogonalise.
            norms = np.maximum(np.linalg.norm(residuals, axis=1), 1e-3)
            best_index = np.argmax(np.abs(residuals @ changes[node_index]) / norms)
            leading_indices[node_index, rank] = candidate_indices[best_index]
            direction = residuals[best_index] / norms[best_index]
    return leading_indices
