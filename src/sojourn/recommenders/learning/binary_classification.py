"""Precision, recall, threshold selection and calibration for binary classifiers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Float64Array = NDArray[np.float64]


class PrecisionRecallCurve(NamedTuple):
    """Precision and recall with each distinct score as an inclusive threshold, in descending order."""

    thresholds: Float64Array
    precision: Float64Array
    recall: Float64Array

    @property
    def average_precision(self) -> float:
        return float(self.precision @ np.diff(self.recall, prepend=0))

    def find_best_threshold(self, beta: float) -> tuple[float, float]:
        """Return the maximum F-beta, and a threshold that attains it despite rounding errors."""
        f_beta = compute_f_beta(self.precision, self.recall, beta)
        best_index = int(f_beta.argmax())
        return float(f_beta[best_index]), float(self.thresholds[best_index : best_index + 2].mean()) - 1e-9


def compute_precision_recall_curve(labels: NDArray[Any], scores: NDArray[Any]) -> PrecisionRecallCurve:
    """Compute the curve. If `labels` holds probabilities, the result is the expected curve."""
    negated_scores, score_indices = np.unique(-scores.round(9), return_inverse=True)
    true_positives = np.bincount(score_indices, labels).cumsum()
    return PrecisionRecallCurve(
        -negated_scores,
        true_positives / np.bincount(score_indices).cumsum(),
        true_positives / max(labels.sum(), 1e-12),
    )


def compute_f_beta(precision: Any, recall: Any, beta: float) -> Any:
    return (1 + beta**2) * precision * recall / np.maximum(beta**2 * precision + recall, 1e-12)


def compute_sigmoid(log_odds: Any) -> Float64Array:
    probabilities: Float64Array = 1 / (1 + np.exp(-np.clip(log_odds, -30, 30)))
    return probabilities


def fit_monotone_logistic_regression(terms: Float64Array, labels: NDArray[np.bool_]) -> Float64Array:
    """Fit the log odds of `labels`. Return the intercept, then a positive weight per row of `terms`."""
    from scipy.optimize import minimize

    terms = np.vstack([np.ones(len(labels)), terms])

    def compute_loss(weights: Float64Array) -> tuple[float, Float64Array]:
        log_odds = weights @ terms
        total_loss = np.logaddexp(0, log_odds).sum() - log_odds @ labels + weights @ weights / 20
        return total_loss / len(labels), (terms @ (compute_sigmoid(log_odds) - labels) + weights / 10) / len(
            labels
        )

    bounds = [(None, None), *[(1e-3, None)] * (len(terms) - 1)]
    weights: Float64Array = minimize(compute_loss, np.ones(len(terms)), jac=True, bounds=bounds).x
    return weights
