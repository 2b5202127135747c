"""Weighted regression tests of many candidate predictors, conditional on controls and leading series."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from sojourn.timeseries.activity.frequency import IntArray
from sojourn.timeseries.activity.series_matrix import FloatArray

Float64Array = NDArray[np.float64]

MAX_LEADING_SERIES = 24
MIN_STEPS_PER_PREDICTOR = 20
EXPECTED_FALSE_SELECTIONS = 0.2  # Per target.
MIN_UNEXPLAINED_FRACTION = 1e-3  # A candidate with less unexplained variance is collinear.


class RegressionTarget(NamedTuple):
    """Arrays with one value per step. A weight is the inverse standard deviation, or 0 in a gap."""

    values: FloatArray
    controls: FloatArray  # Controls by steps.
    weights: FloatArray
    fitted_dof_fraction: float

    def slice_steps(self, steps: slice) -> RegressionTarget:
        return RegressionTarget(
            self.values[steps], self.controls[:, steps], self.weights[steps], self.fitted_dof_fraction
        )


def compute_orthonormal_basis(rows: FloatArray) -> FloatArray:
    """Return orthonormal rows that span the same space as `rows`."""
    unit_rows = rows.astype(float)
    unit_rows /= np.linalg.norm(unit_rows, axis=1, keepdims=True).clip(1e-30)
    eigenvalues, eigenvectors = np.linalg.eigh(unit_rows @ unit_rows.T)
    is_nonzero = eigenvalues > 1e-7
    basis: FloatArray = (
        (eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero])).T @ unit_rows
    ).astype(np.float32)
    return basis


def remove_projection(rows: FloatArray, basis: FloatArray) -> FloatArray:
    return rows - (rows @ basis.T) @ basis


def select_leading_series(
    target: RegressionTarget,
    candidates: FloatArray,
    squared_candidates: FloatArray,
    is_eligible: NDArray[np.bool_],
) -> tuple[IntArray, Float64Array]:
    """Select leading series by forward stepwise regression.

    Args:
        target: The series to predict.
        candidates: The predictors, as candidates by steps.
        squared_candidates: `candidates**2`, which the caller reuses for all targets.
        is_eligible: The mask of candidates that may be selected.

    Returns:
        The selected row indices, and the classical z-score of each other candidate conditional on them.
    """
    weights = target.weights
    basis = compute_orthonormal_basis(target.controls * weights)
    residuals = remove_projection(target.values * weights, basis)
    total_squares = (squared_candidates @ weights**2).astype(float)
    unexplained_squares = total_squares - ((candidates @ (basis * weights).T) ** 2).sum(1)
    products = (candidates @ (residuals * weights)).astype(float)
    min_z_score = -special.ndtri(EXPECTED_FALSE_SELECTIONS / 2 / max(int(is_eligible.sum()), 1))
    step_count = int(np.count_nonzero(weights))
    leading_indices: list[int] = []
    while True:
        variance = float(residuals @ residuals) / max(
            step_count * (1 - target.fitted_dof_fraction) - len(basis), 1
        )
        is_usable = is_eligible & (unexplained_squares > MIN_UNEXPLAINED_FRACTION * total_squares)
        z_scores = np.where(is_usable, products / np.sqrt((unexplained_squares * variance).clip(1e-30)), 0)
        best_index = int(np.abs(z_scores).argmax())
        if abs(z_scores[best_index]) < min_z_score or len(leading_indices) >= min(
            MAX_LEADING_SERIES, step_count // MIN_STEPS_PER_PREDICTOR
        ):
            return np.array(leading_indices, np.int64), z_scores
        direction = remove_projection(candidates[best_index] * weights, basis)
        direction /= np.linalg.norm(direction)
        candidate_projections, residual_projection = candidates @ (direction * weights), residuals @ direction
        unexplained_squares = unexplained_squares - candidate_projections**2
        products = products - candidate_projections * residual_projection
        residuals = residuals - residual_projection * direction
        basis = np.vstack([basis, direction])
        leading_indices.append(best_index)


def estimate_effects(
    target: RegressionTarget, leading_series: FloatArray, other_series: FloatArray
) -> tuple[Float64Array, Float64Array]:
    """Estimate the coefficient and z-score of each predictor, conditional on the (other) leading series.

    The variance is the larger of the classical and the heteroscedasticity-robust estimate. The first is too
    small when outliers coincide by chance, and the second when they do not.

    Returns:
        The coefficients and z-scores: first those of `leading_series`, then those of `other_series`.
    """
    weights = target.weights
    basis = compute_orthonormal_basis(target.controls * weights)
    values, leading_rows, other_rows = (
        remove_projection(rows * weights, basis) for rows in (target.values, leading_series, other_series)
    )
    residuals = values
    residual_dof = (
        np.count_nonzero(weights) * (1 - target.fitted_dof_fraction) - len(basis) - len(leading_series)
    )
    if len(leading_series):
        leading_basis = compute_orthonormal_basis(leading_rows)
        residuals = remove_projection(values, leading_basis)
        other_rows = remove_projection(other_rows, leading_basis)
        # Each row of the pseudo-inverse is the component of one leading series orthogonal to the others.
        leading_rows = (
            linalg.pinvh(leading_rows.astype(float) @ leading_rows.T, rtol=1e-12) @ leading_rows
        ).astype(np.float32)
        leading_rows /= (leading_rows**2).sum(1, keepdims=True).clip(1e-30)
    partial_rows = np.vstack([leading_rows, other_rows]).astype(float)
    squared_norms, products = (partial_rows**2).sum(1).clip(1e-30), partial_rows @ values
    coefficients = products / squared_norms
    classical_variances = squared_norms * float(residuals @ residuals) / max(residual_dof, 1)
    errors = np.vstack(
        [
            np.broadcast_to(residuals, leading_rows.shape),
            residuals - coefficients[len(leading_series) :, None] * other_rows,
        ]
    )
    robust_variances = (
        ((partial_rows * errors) ** 2).sum(1) * np.count_nonzero(weights) / max(residual_dof, 1)
    )
    return coefficients, products / np.sqrt(np.maximum(classical_variances, robust_variances).clip(1e-30)) * (
        residual_dof > 0
    )
