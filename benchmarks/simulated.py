"""Large simulated datasets for the benchmarks."""

from datetime import UTC, datetime
from math import isqrt

import numpy as np
import polars as pl

from sojourn.index.index_arrays import VISIT_DTYPE
from sojourn.index.visit_index import VisitIndex

CATEGORY_COUNT = 200
FAVOURITE_COUNT = 30
FIRST_DAY = datetime(2025, 1, 6, tzinfo=UTC)


def build_index_from_frame(visits: pl.DataFrame, place_count: int) -> VisitIndex:
    """Build a visit index from the integer columns `user`, `place` and `time`, with Zipf categories."""
    visit_index = VisitIndex()
    user_indices = visit_index.get_or_add_user_indices(
        [f"user-{user}" for user in range(visits["user"].max() + 1)]
    )
    place_indices = visit_index.places.get_or_add_indices([f"place-{place}" for place in range(place_count)])
    category_indices = visit_index.places.categories.get_or_add_indices(
        [f"category-{category}" for category in range(CATEGORY_COUNT)]
    )
    visit_index.places.records["category"][place_indices] = category_indices[
        np.random.default_rng(0).zipf(1.3, place_count) % CATEGORY_COUNT
    ]
    records = np.zeros(len(visits), VISIT_DTYPE)
    records["user"], records["place"], records["time"] = (
        user_indices[visits["user"]],
        place_indices[visits["place"]],
        visits["time"],
    )
    visit_index.replace_visits(user_indices[:0], np.zeros(0, np.int64), records)
    return visit_index


def simulate_places(place_count: int) -> pl.DataFrame:
    """Simulate places on a jittered 40 km by 40 km grid, so that density grows with `place_count`."""
    rng, grid_size, place_indices = (
        np.random.default_rng(1),
        isqrt(place_count - 1) + 1,
        np.arange(place_count),
    )
    north, east = (np.array(np.divmod(place_indices, grid_size)) + rng.random((2, place_count))) / grid_size
    return pl.DataFrame(
        {
            "place": pl.select(pl.format("place-{}", pl.lit(place_indices))).to_series(),
            "lat": 40.2 + 0.36 * north,
            "lon": -3.9 + 0.47 * east,
            "name": pl.select(pl.format("Place {}", pl.lit(place_indices))).to_series(),
            "category": [f"category-{category}" for category in rng.zipf(1.3, place_count) % CATEGORY_COUNT],
        }
    )


def simulate_visits(visit_count: int, user_count: int, place_count: int, days: range) -> pl.DataFrame:
    """Simulate visits in time order: to favourites near home, other nearby places and popular places."""
    grid_size, profile_rng = isqrt(place_count - 1) + 1, np.random.default_rng(2)
    homes = profile_rng.integers(0, grid_size, (2, user_count))

    def sample_places(visitors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        row, column = (
            homes[:, visitors] + rng.laplace(0, grid_size / 40, (2, len(visitors))).astype(int)
        ) % grid_size
        popular_places = (place_count * rng.random(len(visitors)) ** 4).astype(int) * 7919
        return (
            np.where(rng.random(len(visitors)) < 0.2, popular_places, row * grid_size + column) % place_count
        )

    favourites = sample_places(np.repeat(np.arange(user_count), FAVOURITE_COUNT), profile_rng).reshape(
        user_count, FAVOURITE_COUNT
    )
    activity, rng = profile_rng.lognormal(0, 0.7, user_count), np.random.default_rng(days.start)
    user_indices = rng.choice(user_count, visit_count, p=activity / activity.sum())
    favourite_places = favourites[user_indices, (FAVOURITE_COUNT ** rng.random(visit_count)).astype(int) - 1]
    place_indices = np.where(
        rng.random(visit_count) < 0.7, favourite_places, sample_places(user_indices, rng)
    )
    hours = (7 + place_indices % 14 + rng.normal(0, 1.5, visit_count)) % 24
    seconds = (rng.integers(days.start, days.stop, visit_count) * 24 + hours) * 3600
    return (
        pl.DataFrame({"user": user_indices, "place": place_indices, "time": seconds.astype(int)})
        .sort("time")
        .select(
            user=pl.format("user-{}", "user"),
            place=pl.format("place-{}", "place"),
            time=pl.lit(FIRST_DAY) + pl.duration(seconds="time"),
        )
    )
