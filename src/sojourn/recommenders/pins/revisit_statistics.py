"""Retention, revisit and trend statistics of each place and category, over all users."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.core.artifacts import ModelArtifact, declare_ids, declare_rows
from sojourn.core.jit import jit_kernel
from sojourn.index.index_arrays import NO_CATEGORY
from sojourn.index.visibility import MIN_PUBLIC_VISITORS
from sojourn.index.vocabulary import find_one_based_indices
from sojourn.recommenders.pins.daily_interactions import (
    MAX_LOOKBACK_DAYS,
    MIN_RETAINED_SPAN_DAYS,
    DailyInteractions,
    slice_days,
)
from sojourn.recommenders.pins.decay import compute_decay_weights

(
    USER_COUNT_COLUMN,
    EVENT_COUNT_COLUMN,
    USER_DAYS_COLUMN,
    DISTINCT_DATES_COLUMN,
    RETAINED_USERS_COLUMN,
    REVISIT_DAYS_COLUMN,
    SHORT_DECAY_COLUMN,
    LONG_DECAY_COLUMN,
    AGE_COLUMN,
) = STATISTIC_COLUMNS = tuple(range(9))
MAX_REVISIT_DAYS = 6  # Limits the influence of one user on a place.
PRIOR_USER_COUNT = 4.0
_RATE_NAMES = ("retention", "revisit_days", "trend")
REVISIT_FEATURE_NAMES = (
    *(f"place_{name}" for name in ("user_count", "event_count", "age", "date_dispersion", *_RATE_NAMES)),
    *(f"category_{name}" for name in _RATE_NAMES),
)

StatisticSums = NDArray[np.float64]


class RevisitStatistics(NamedTuple):
    """Sums in id hash order, after a zero row for unknown ids. Places with under 3 users are omitted."""

    place_id_hashes: NDArray[np.int64]
    place_sums: StatisticSums
    category_id_hashes: NDArray[np.int64]
    category_sums: StatisticSums
    totals: StatisticSums
    cutoff_day: NDArray[np.int64]  # One element. Erasure recomputes the sums for this cutoff.

    @classmethod
    def from_interactions(cls, interactions: DailyInteractions, cutoff_day: int) -> Self:
        weights = np.column_stack([compute_decay_weights(days, MAX_LOOKBACK_DAYS) for days in (14, 120)])
        place_sums = _compute_place_sums(
            interactions.pairs, interactions.days, cutoff_day, weights, len(interactions.places)
        )
        place_sums[:, AGE_COLUMN] /= place_sums[:, AGE_COLUMN].max(initial=1)
        categories = interactions.places["category"]
        category_sums: StatisticSums = np.column_stack(
            [np.bincount(categories, sums, len(interactions.category_id_hashes)) for sums in place_sums.T]
        )
        category_sums[NO_CATEGORY] = 0
        indexed_sums = (
            *_index_by_id_hash(interactions.places["id_hash"], place_sums),
            *_index_by_id_hash(interactions.category_id_hashes, category_sums),
        )
        return cls(*indexed_sums, place_sums.sum(axis=0) + 1, np.array([cutoff_day]))

    def export_artifact(self) -> ModelArtifact:
        arrays = self._asdict()
        place_ids = declare_ids("place", "place_id_hashes", arrays.pop("place_id_hashes"))
        place_rows = declare_rows("place", {"place_sums": arrays.pop("place_sums")})
        return ModelArtifact.create(place_ids | place_rows | declare_rows(None, arrays))

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        return cls(*(artifact.arrays[name].values for name in cls._fields))

    def compute_features(
        self, interactions: DailyInteractions, place_indices: NDArray[np.int32]
    ) -> NDArray[np.float32]:
        """Compute `REVISIT_FEATURE_NAMES`, shrinking place rates to category rates, and those to 1."""
        places = interactions.places.take(place_indices)
        place_sums = self.place_sums[find_one_based_indices(self.place_id_hashes, places["id_hash"])]
        category_sums = self.category_sums[
            find_one_based_indices(self.category_id_hashes, interactions.category_id_hashes)
        ]
        category_rates = self._compute_smoothed_rates(category_sums, np.ones(len(_RATE_NAMES)))[
            places["category"]
        ]
        # Low if the place's events are concentrated on a few dates.
        date_dispersion = (place_sums[:, [DISTINCT_DATES_COLUMN]] + 1) / (
            place_sums[:, [USER_DAYS_COLUMN]] + 1
        )
        return np.hstack(
            [
                place_sums[:, [USER_COUNT_COLUMN, EVENT_COUNT_COLUMN, AGE_COLUMN]],
                date_dispersion,
                self._compute_smoothed_rates(place_sums, category_rates),
                category_rates,
            ],
            dtype=np.float32,
        )

    def _compute_smoothed_rates(self, sums: StatisticSums, prior: StatisticSums) -> StatisticSums:
        """Compute rates relative to the global rates, which drift as data accumulates."""
        numerator_columns = [RETAINED_USERS_COLUMN, REVISIT_DAYS_COLUMN, SHORT_DECAY_COLUMN]
        denominator_columns = [USER_COUNT_COLUMN, USER_COUNT_COLUMN, LONG_DECAY_COLUMN]
        global_rates = self.totals[numerator_columns] / self.totals[denominator_columns]
        rates: StatisticSums = (sums[:, numerator_columns] / global_rates + PRIOR_USER_COUNT * prior) / (
            sums[:, denominator_columns] + PRIOR_USER_COUNT
        )
        return rates


def _index_by_id_hash(
    id_hashes: NDArray[np.int64], sums: StatisticSums
) -> tuple[NDArray[np.int64], StatisticSums]:
    rows = np.flatnonzero(sums[:, USER_COUNT_COLUMN] >= MIN_PUBLIC_VISITORS)
    rows = rows[np.argsort(id_hashes[rows])]
    return id_hashes[rows], np.vstack([np.zeros(len(STATISTIC_COLUMNS)), sums[rows]])


@jit_kernel
def _compute_place_sums(
    pairs: NDArray[Any], days: NDArray[Any], cutoff_day: int, weights: StatisticSums, place_count: int
) -> StatisticSums:
    sums, date_bitmaps = (
        np.zeros((place_count, len(STATISTIC_COLUMNS))),
        np.zeros((place_count, len(weights) // 8 + 1), np.uint8),
    )
    for pair in pairs:
        pair_days = slice_days(days[pair.start : pair.stop], cutoff_day - len(weights), cutoff_day)
        row = sums[pair.place]
        if len(pair_days):
            row[USER_COUNT_COLUMN] += 1
            row[USER_DAYS_COLUMN] += len(pair_days)
            row[RETAINED_USERS_COLUMN] += pair_days[-1].day - pair_days[0].day >= MIN_RETAINED_SPAN_DAYS
            row[REVISIT_DAYS_COLUMN] += min(len(pair_days) - 1, MAX_REVISIT_DAYS)
            row[AGE_COLUMN] = max(row[AGE_COLUMN], cutoff_day - pair_days[0].day)
            for entry in pair_days:
                age = cutoff_day - entry.day - 1
                row[EVENT_COUNT_COLUMN] += entry.visit_count + entry.view_count
                row[SHORT_DECAY_COLUMN] += weights[age, 0]
                row[LONG_DECAY_COLUMN] += weights[age, 1]
                row[DISTINCT_DATES_COLUMN] += not date_bitmaps[pair.place, age // 8] >> age % 8 & 1
                date_bitmaps[pair.place, age // 8] |= 1 << age % 8
    return sums
