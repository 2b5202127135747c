"""Time all users' pins on simulated data: `decay` against a Polars group-by, `boosted` against LightGBM.

Usage: python benchmarks/pins.py [MILLIONS_OF_PAIRS]

All implementations start from data in memory. Sojourn returns a ranked table of ids, attributes and reasons.
"""

import sys
import time

import numpy as np
import polars as pl
from harness import measure_best_time, print_comparison
from simulated import build_index_from_frame

from sojourn.core.local_time import DAY_US
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.pins import boosted
from sojourn.recommenders.pins.batch_inference import recommend_pins
from sojourn.recommenders.pins.labels import build_training_examples
from sojourn.recommenders.pins.recommender import PinRecommender
from sojourn.recommenders.pins.request import PinRequest
from sojourn.workspace import pin_serving

PLACE_COUNT, PLACES_PER_USER, DAY_COUNT, CUTOFF_DAY = 200_000, 100, 150, 20_000


def simulate_pair_visits(pair_count: int, day_count: int, rng: np.random.Generator) -> pl.DataFrame:
    """Simulate at least one visit per user-place pair in the last `day_count` days, and many for a few."""
    users = np.arange(pair_count) // PLACES_PER_USER
    places = (users * 7919 + np.arange(pair_count) % PLACES_PER_USER * 1999) % PLACE_COUNT
    visit_counts = 1 + rng.poisson(rng.gamma(0.08, day_count / 10, pair_count))
    timestamps = CUTOFF_DAY * DAY_US - 1 - rng.integers(day_count * DAY_US, size=visit_counts.sum())
    return pl.DataFrame(
        {"user": np.repeat(users, visit_counts), "place": np.repeat(places, visit_counts), "time": timestamps}
    )


def compute_pins(recommender: PinRecommender, visit_index: VisitIndex, **options: bool) -> pl.DataFrame:
    request = PinRequest(limit=None, **options)
    return pl.concat(
        recommend_pins(recommender, pin_serving.build_pin_inputs(visit_index, None, None, []), request)
    )


def compute_pins_with_polars(visits: pl.DataFrame, decay_days: float, min_sum: float) -> pl.DataFrame:
    """Compute the `decay` pins with a group-by on integer ids, the fastest key type for Polars."""
    age = CUTOFF_DAY - pl.col("time") // DAY_US
    visit_days = (
        visits.lazy().select("user", "place", age=age).filter(pl.col("age").is_between(1, 60)).unique()
    )
    sums = visit_days.group_by("user", "place").agg(sum=(-pl.col("age") / decay_days).exp().sum())
    return sums.filter(pl.col("sum") >= min_sum).collect()


def main(pair_count: int) -> None:
    rng = np.random.default_rng(0)
    interactions = pin_serving.build_pin_inputs(
        build_index_from_frame(simulate_pair_visits(100_000, DAY_COUNT, rng), PLACE_COUNT), None, None, []
    ).interactions
    decay_recommender, boosted_recommender = (
        PinRecommender.fit(name, interactions, CUTOFF_DAY, TrainingConfig()) for name in ("decay", "boosted")
    )
    examples = build_training_examples(interactions, boosted_recommender.label_config, CUTOFF_DAY, rng)
    booster = boosted.train_booster(
        boosted.build_training_matrix(interactions, examples, boosted_recommender.label_config),
        examples.labels,
        0,
    )

    visits = simulate_pair_visits(pair_count, 60, rng)
    visit_index = build_index_from_frame(visits, PLACE_COUNT)
    polars_seconds, polars_pins = measure_best_time(
        lambda: compute_pins_with_polars(visits, *decay_recommender.model[:2])
    )
    decay_seconds, decay_pins = measure_best_time(
        lambda: compute_pins(decay_recommender, visit_index, damped=False)
    )
    damped_seconds, _ = measure_best_time(lambda: compute_pins(decay_recommender, visit_index))
    assert len(decay_pins) == len(polars_pins)

    compute_pins(boosted_recommender, build_index_from_frame(visits.head(1000), PLACE_COUNT))
    start_time = time.perf_counter()
    compute_pins(boosted_recommender, visit_index)
    boosted_seconds, lightgbm_seconds = time.perf_counter() - start_time, 0.0
    for partition in pin_serving.build_pin_inputs(visit_index, None, None, []).interactions.iter_partitions(
        500_000
    ):
        features = boosted.build_feature_matrix(
            partition,
            partition.select_candidates(CUTOFF_DAY, 60),
            boosted_recommender.label_config,
            boosted_recommender.model.revisit_statistics,
        )
        start_time = time.perf_counter()
        booster.predict(features)
        lightgbm_seconds += time.perf_counter() - start_time

    print(f"{pair_count:,} pairs, {len(visits):,} visits, {len(decay_pins):,} pins by decay")
    print_comparison(
        {
            "Sojourn": {
                "decay_s": decay_seconds,
                "decay_damped_s": damped_seconds,
                "boosted_s": boosted_seconds,
            },
            "peer": {"decay_s": polars_seconds, "boosted_s": lightgbm_seconds},
        }
    )
    print(
        f"decay: {polars_seconds / decay_seconds:.1f} times as fast as Polars "
        f"({polars_seconds / damped_seconds:.1f} when damped)"
    )
    print(f"boosted: {boosted_seconds / lightgbm_seconds:.2f} of the time of LightGBM's prediction alone")


if __name__ == "__main__":
    main(int(float(sys.argv[1] if sys.argv[1:] else 10) * 1e6))
