"""Lead-lag links between series, with false discovery rate control across all pairs."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import special

from sojourn.core import progress
from sojourn.core.errors import InputError, TooLittleDataError
from sojourn.core.keywords import validate_keywords
from sojourn.timeseries.activity.frequency import IntArray
from sojourn.timeseries.activity.series_matrix import FloatArray, SeriesMatrix, build_series_matrix
from sojourn.timeseries.associations.regression import Float64Array, estimate_effects, select_leading_series
from sojourn.timeseries.associations.residuals import Residuals

MAX_LAG = 48
MAX_OPERATION_COUNT = 3e10  # Pairs by lags by steps.
MAX_LAGGED_VALUES = 1e8
HOLDOUT_FRACTION = 0.25
CONFIRMATION_P_VALUE = 0.05


class _PairStatistics(NamedTuple):
    """Arrays of targets by sources, with each pair at its strongest lag."""

    lags: IntArray
    coefficients: Float64Array
    z_scores: Float64Array
    leading_series: list[IntArray]  # Per target: row indices of the candidates.


@validate_keywords
def find_associations(
    series: Any, *, max_lag: int = 3, fdr: float = 0.05, timezone: str | None = None, missing: str = "gap"
) -> pl.DataFrame:
    """Find nodes whose past values predict another node.

    Each test controls for the target's own past values, its seasonality, overall activity and its other
    leading series.

    Args:
        series: A table of `node`, `time` and `value`.
        max_lag: The longest lag to test, from 1 to 48 steps.
        fdr: The false discovery rate across all pairs, between 0 and 1.
        timezone: The local time zone of a series of instants.
        missing: Whether an absent row is a "gap" or a "zero".

    Returns:
        One row per link, sorted by `q_value`, with `source`, `target`, the strongest `lag` and the regression
        coefficient `effect`. `holds` is true if the link is significant in the first 75% of the steps and is
        confirmed in the last 25%.

    Raises:
        InputError: An argument is invalid, or the search exceeds the size limit.
        TooLittleDataError: There are fewer than two nodes, or fewer than `40 + 10 * max_lag` steps.

    Example:
        >>> series = sojourn.events_of(sojourn.simulate_city()).activity(by="category")
        >>> links = sojourn.find_associations(series, max_lag=2)
    """
    matrix = build_series_matrix(series, timezone=timezone, missing=missing)
    _validate_link_search(matrix, max_lag, fdr)
    residuals = Residuals(matrix, max_lag)
    candidates = residuals.build_lagged_predictors()
    pairs = _test_pairs(residuals, candidates, max_lag, fdr)
    is_tested = np.outer(residuals.has_variance, residuals.has_variance)
    np.fill_diagonal(is_tested, False)
    q_values = np.ones(is_tested.shape)
    q_values[is_tested] = compute_q_values(_compute_p_values(pairs.z_scores[is_tested], max_lag))
    targets, sources = np.nonzero(q_values <= fdr)
    candidate_indices = sources * max_lag + pairs.lags[targets, sources] - 1
    holds = np.zeros(len(targets), bool)
    max_p_value = fdr * len(targets) / max(int(is_tested.sum()), 1)  # The Benjamini-Hochberg threshold.
    for target in np.unique(targets):
        is_target = targets == target
        training_z_scores, holdout_z_scores = _compute_split_z_scores(
            residuals, target, candidates, pairs.leading_series[target], candidate_indices[is_target]
        )
        sign = np.sign(pairs.z_scores[target, sources[is_target]])
        is_significant = (training_z_scores * sign > 0) & (
            _compute_p_values(training_z_scores, max_lag) <= max_p_value
        )
        holds[is_target] = is_significant & (special.ndtr(-holdout_z_scores * sign) <= CONFIRMATION_P_VALUE)
    names = pl.Series(matrix.nodes)
    links = {"source": names[sources], "target": names[targets], "lag": pairs.lags[targets, sources]}
    effects = pairs.coefficients[targets, sources] * residuals.scales[targets] / residuals.scales[sources]
    table = pl.DataFrame(links | {"effect": effects, "q_value": q_values[targets, sources], "holds": holds})
    return table.sort("q_value", "source", "target")


def compute_q_values(p_values: Float64Array) -> Float64Array:
    """Apply the Benjamini-Hochberg adjustment."""
    order = np.argsort(p_values)[::-1]
    q_values = np.empty(len(order))
    q_values[order] = np.minimum.accumulate(p_values[order] * len(order) / np.arange(len(order), 0, -1))
    return q_values


def _compute_p_values(z_scores: Float64Array, max_lag: int) -> Float64Array:
    """Return two-sided p-values, with a Bonferroni correction for the choice of lag."""
    p_values: Float64Array = np.minimum(2 * max_lag * special.ndtr(-np.abs(z_scores)), 1)
    return p_values


def _validate_link_search(matrix: SeriesMatrix, max_lag: int, fdr: float) -> None:
    if not isinstance(max_lag, int | np.integer) or not 1 <= max_lag <= MAX_LAG:
        raise InputError(
            f"`max_lag` must be an integer from 1 to {MAX_LAG}, not {max_lag!r}.", field="max_lag"
        )
    if not 0 < fdr < 1:
        raise InputError(f"`fdr` must be between 0 and 1, such as 0.05, not {fdr}.", field="fdr")
    (step_count, node_count), min_step_count = matrix.values.shape, 40 + 10 * max_lag
    if node_count < 2 or step_count < min_step_count:
        raise TooLittleDataError(
            f"A `max_lag` of {max_lag} requires two nodes and {min_step_count} steps, "
            f"but the series has {node_count} nodes and {step_count} steps."
        )
    if (
        node_count**2 * max_lag * step_count > MAX_OPERATION_COUNT
        or node_count * max_lag * step_count > MAX_LAGGED_VALUES
    ):
        raise InputError(
            f"{node_count:,} nodes over {step_count:,} steps at {max_lag} lags exceed the size limit of the "
            "link search. Use fewer nodes, a lower `max_lag` or a longer step."
        )


def _test_pairs(residuals: Residuals, candidates: FloatArray, max_lag: int, fdr: float) -> _PairStatistics:
    node_count = len(residuals.has_variance)
    squared_candidates, source_indices = candidates**2, np.arange(len(candidates)) // max_lag
    shape = (node_count, node_count)
    pairs = _PairStatistics(
        np.ones(shape, np.int64), np.zeros(shape), np.zeros(shape), [source_indices[:0]] * node_count
    )
    with progress.track_step("Testing links", int(residuals.has_variance.sum())) as advance:
        for node_index in np.flatnonzero(residuals.has_variance).tolist():
            target = residuals.build_regression_target(node_index)
            leading_indices, z_scores = select_leading_series(
                target, candidates, squared_candidates, source_indices != node_index
            )
            # The robust test never raises a z-score, so it runs only for candidates that may be significant.
            other_indices = np.flatnonzero(_compute_p_values(z_scores, max_lag) <= fdr)
            candidate_indices = np.concatenate([leading_indices, other_indices])
            coefficients = np.zeros(len(z_scores))
            coefficients[candidate_indices], z_scores[candidate_indices] = estimate_effects(
                target, candidates[leading_indices], candidates[other_indices]
            )
            lags = np.abs(z_scores).reshape(node_count, max_lag).argmax(1)
            best_indices = np.arange(node_count) * max_lag + lags
            pairs.lags[node_index] = lags + 1
            pairs.coefficients[node_index] = coefficients[best_indices]
            pairs.z_scores[node_index] = z_scores[best_indices]
            pairs.leading_series[node_index] = leading_indices
            advance(1)
    return pairs


def _compute_split_z_scores(
    residuals: Residuals,
    node_index: int,
    candidates: FloatArray,
    leading_indices: IntArray,
    candidate_indices: IntArray,
) -> list[Float64Array]:
    """Return the z-scores of `candidate_indices` on the training steps and on the held-out steps."""
    target = residuals.build_regression_target(node_index)
    predictor_indices = np.union1d(leading_indices, candidate_indices)
    holdout_start = round((1 - HOLDOUT_FRACTION) * candidates.shape[1])
    predictors = candidates[predictor_indices]
    return [
        estimate_effects(target.slice_steps(steps), predictors[:, steps], predictors[:0, steps])[1][
            np.searchsorted(predictor_indices, candidate_indices)
        ]
        for steps in (slice(holdout_start), slice(holdout_start, None))
    ]
