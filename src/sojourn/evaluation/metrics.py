"""Ranking metrics, bootstrap confidence intervals and calibration."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

RANK_CUTOFFS = (1, 5, 10, 20)
BOOTSTRAP_SAMPLE_COUNT = 1000
MIN_BOOTSTRAP_USERS = 10
PROBABILITY_BIN_EDGES = (0, 0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1)

METRIC_NAMES = (*(f"hit@{k}" for k in RANK_CUTOFFS), *(f"map@{k}" for k in RANK_CUTOFFS[1:]), "mrr")

Float64Array = NDArray[np.float64]


def compute_ranking_metrics(ranks: Float64Array) -> Float64Array:
    """Compute the ranking metrics of each target.

    Args:
        ranks: One-based rank of each target; infinity for a miss.

    Returns:
        One row per target and one column per name in `METRIC_NAMES`. With a single relevant item,
        average precision is 1 / rank.
    """
    hits = [ranks <= k for k in RANK_CUTOFFS]
    return np.column_stack([*hits, *(hit / ranks for hit in hits[1:]), 1 / ranks])


class UserBootstrap:
    """95% confidence intervals from resampling users, because one user's targets are not independent."""

    def __init__(self, user_id_hashes: NDArray[np.int64], seed: int) -> None:
        users, self._target_user_indices = np.unique(user_id_hashes, return_inverse=True)
        warning = (
            "The confidence intervals are unreliable: they resample users, "
            f"and the test set has {len(users)}."
        )
        self.notes = [warning] if len(users) < MIN_BOOTSTRAP_USERS else []
        probabilities = np.full(len(users), 1 / len(users))
        self._resample_counts = (
            np.random.default_rng(seed)
            .multinomial(len(users), probabilities, BOOTSTRAP_SAMPLE_COUNT)
            .astype(np.float64)
        )

    def estimate_means(
        self, values: Float64Array, target_mask: NDArray[np.bool_]
    ) -> Iterator[tuple[float, float, float]]:
        """Return the mean and the interval bounds of each column of `values` over the masked targets."""
        user_count = self._resample_counts.shape[1]
        columns = (np.ones(target_mask.sum()), *values[target_mask].T)
        user_sums = np.column_stack(
            [np.bincount(self._target_user_indices[target_mask], column, user_count) for column in columns]
        )
        sums = self._resample_counts @ user_sums
        sums = sums[sums[:, 0] > 0]
        low, high = np.quantile(sums[:, 1:] / sums[:, :1], [0.025, 0.975], axis=0).tolist()
        return zip(values[target_mask].mean(axis=0).tolist(), low, high, strict=True)


def compute_calibration(probabilities: Float64Array, ranks: Float64Array) -> pl.DataFrame:
    """Compare predicted probabilities with observed hit rates, by probability bin.

    Args:
        probabilities: Shape (targets, ranks), padded with NaN.
        ranks: One-based rank of each target.
    """
    is_correct = ranks[:, None] == np.arange(1, probabilities.shape[1] + 1)
    groups = {
        f"{low:g} to {high:g}": (probabilities[in_bin], is_correct[in_bin])
        for low, high in pairwise(PROBABILITY_BIN_EDGES)
        for in_bin in [(probabilities > low) & (probabilities <= high)]
    }
    has_recommendation = ~np.isnan(probabilities[:, 0])
    groups["first place"] = probabilities[has_recommendation, 0], is_correct[has_recommendation, 0]
    groups["somewhere else"] = 1 - np.nansum(probabilities, axis=1), ~is_correct.any(axis=1)
    rows = [
        (name, len(predicted), predicted.mean(), observed.mean())
        for name, (predicted, observed) in groups.items()
        if len(predicted)
    ]
    return pl.DataFrame(rows, ["offers", "count", "predicted", "observed"], orient="row")
