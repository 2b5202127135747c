"""The places of a simulated city, clustered around district centres."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.geo import METRES_PER_DEGREE

CITY_CENTRE = (39.47, -0.40)
CITY_TIMEZONE = "Europe/Madrid"
PLACES_PER_DISTRICT = 90
DISTRICT_SPREAD_M = 450.0
DISTRICT_SPACING_M = 1100.0

# Relative frequency of each category among the places.
CATEGORY_WEIGHTS = {
    "Office": 14,
    "Café": 14,
    "Bakery": 6,
    "Restaurant": 20,
    "Bar": 12,
    "Gym": 5,
    "Supermarket": 7,
    "Pharmacy": 4,
    "Hairdresser": 4,
    "Park": 5,
    "Cinema": 2,
    "Museum": 2,
    "Bookshop": 3,
}
_NAME_ADJECTIVES = (
    "Amber Blue Copper Golden Green Little Old Quiet Red Silver Sunny Tall White Wild Northern Southern"
)
_NAME_NOUNS = (
    "Anchor Bridge Cedar Falcon Fig Harbour Heron Lantern Lemon Mill Olive Orchard Otter Sparrow Tower Willow"
)


@dataclass
class CityModel:
    district_centres: NDArray[np.float64]  # Positions are metres east and north of the centre.
    positions: NDArray[np.float64]
    categories: NDArray[np.str_]
    attractiveness: NDArray[np.float64]
    names: list[str]

    @classmethod
    def generate_random(cls, place_count: int, rng: np.random.Generator) -> Self:
        district_count = max(place_count // PLACES_PER_DISTRICT, 1)
        district_centres = (
            rng.uniform(-1, 1, (district_count, 2)) * DISTRICT_SPACING_M * math.sqrt(district_count)
        )
        district_indices = rng.integers(district_count, size=place_count)
        positions = district_centres[district_indices] + rng.normal(0, DISTRICT_SPREAD_M, (place_count, 2))
        categories = np.resize(
            np.concatenate(
                [list(CATEGORY_WEIGHTS), np.repeat(list(CATEGORY_WEIGHTS), list(CATEGORY_WEIGHTS.values()))]
            ),
            place_count,
        )
        name_parts = zip(
            rng.choice(_NAME_ADJECTIVES.split(), place_count),
            rng.choice(_NAME_NOUNS.split(), place_count),
            categories,
            strict=True,
        )
        return cls(
            district_centres,
            positions,
            categories,
            rng.lognormal(0, 0.8, place_count),
            list(map(" ".join, name_parts)),
        )

    def sample_place(
        self, category: str, origin: NDArray[np.float64], distance_scale_m: float, rng: np.random.Generator
    ) -> int:
        """Sample a place index in `category`, weighted by attractiveness and proximity to `origin`."""
        place_indices = np.flatnonzero(self.categories == category)
        distances_m = np.linalg.norm(self.positions[place_indices] - origin, axis=1)
        cumulative_weights = np.cumsum(
            self.attractiveness[place_indices] / (1 + distances_m / distance_scale_m) ** 4
        )
        return int(place_indices[np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1])])

    def to_places_table(self) -> pl.DataFrame:
        ids = [f"venue-{place_index}" for place_index in range(len(self.names))]
        return pl.DataFrame(
            {"place": ids, **to_coordinates(self.positions), "name": self.names, "category": self.categories}
        )


def to_coordinates(positions: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """Convert metres east and north of `CITY_CENTRE` to `lat` and `lon` columns."""
    east, north = positions.T / METRES_PER_DEGREE
    return {
        "lat": (CITY_CENTRE[0] + north).round(6),
        "lon": (CITY_CENTRE[1] + east / math.cos(math.radians(CITY_CENTRE[0]))).round(6),
    }
