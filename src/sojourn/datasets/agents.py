"""Simulated users, each with a home, an office, favourite places and an exploration rate."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.datasets.city_model import CityModel

HOME_PLACE_INDEX = -1
NEW_FAVOURITE_PROBABILITY = 0.15  # A new place may replace a favourite, so habits drift.
FRIEND_REFERRAL_PROBABILITY = 0.4
DAILY_JOB_CHANGE_PROBABILITY = 0.002


class ActivityPattern(NamedTuple):
    category: str
    start_hour: float
    is_near_work: bool
    weekday_probability: float  # Per day, for an average agent.
    weekend_probability: float
    revisit_factor: float  # Divides the exploration rate.


WORK_PATTERN = ActivityPattern("Office", 9.0, True, 0.92, 0.0, np.inf)
ACTIVITY_PATTERNS = (
    ActivityPattern("Café", 8.2, True, 0.45, 0.0, 3),
    WORK_PATTERN,
    ActivityPattern("Bakery", 9.5, False, 0.0, 0.35, 3),
    ActivityPattern("Hairdresser", 11.0, False, 0.0, 0.1, 8),
    ActivityPattern("Park", 12.0, False, 0.0, 0.35, 1),
    ActivityPattern("Restaurant", 13.5, True, 0.5, 0.0, 0.8),
    ActivityPattern("Museum", 15.5, False, 0.0, 0.07, 0.3),
    ActivityPattern("Bookshop", 16.5, False, 0.01, 0.1, 1),
    ActivityPattern("Pharmacy", 17.4, False, 0.03, 0.02, 3),
    ActivityPattern("Gym", 18.1, True, 0.25, 0.05, 10),
    ActivityPattern("Supermarket", 19.0, False, 0.2, 0.35, 3),
    ActivityPattern("Cinema", 19.8, False, 0.02, 0.1, 1),
    ActivityPattern("Bar", 20.6, False, 0.1, 0.4, 0.6),
)


@dataclass
class Agent:
    home_position: NDArray[np.float64]
    office_index: int
    activity_rate_factors: NDArray[np.float64]  # One per entry of `ACTIVITY_PATTERNS`.
    exploration_rate: float
    schedule_offset_hours: float
    favourite_places: dict[str, list[int]] = field(default_factory=dict)
    friends: list[Agent] = field(default_factory=list)

    @classmethod
    def generate_random(cls, city_model: CityModel, rng: np.random.Generator) -> Self:
        district_index = rng.integers(len(city_model.district_centres))
        home_position = city_model.district_centres[district_index] + rng.normal(0, 700, 2)
        rate_factors = rng.gamma(2, 0.5, len(ACTIVITY_PATTERNS))
        rate_factors[ACTIVITY_PATTERNS.index(WORK_PATTERN)] = 1
        return cls(
            home_position,
            city_model.sample_place(WORK_PATTERN.category, home_position, 4000, rng),
            rate_factors,
            rng.beta(2, 8),
            rng.normal(0, 0.5),
        )

    def simulate_day(
        self, city_model: CityModel, is_weekend: bool, rng: np.random.Generator
    ) -> Iterator[tuple[float, int]]:
        """Yield the hour and place index of each visit. The last index is `HOME_PLACE_INDEX`."""
        if rng.random() < DAILY_JOB_CHANGE_PROBABILITY:
            self.office_index = city_model.sample_place(WORK_PATTERN.category, self.home_position, 4000, rng)
            self.favourite_places = {
                pattern.category: self.favourite_places.get(pattern.category, [])
                for pattern in ACTIVITY_PATTERNS
                if not pattern.is_near_work
            }
        hour = None
        draws = rng.random(len(ACTIVITY_PATTERNS)) / self.activity_rate_factors
        for pattern, draw in zip(ACTIVITY_PATTERNS, draws.tolist(), strict=True):
            if draw < (pattern.weekend_probability if is_weekend else pattern.weekday_probability):
                hour = max(
                    pattern.start_hour + self.schedule_offset_hours + rng.normal(0, 0.2), (hour or 0) + 0.3
                )
                yield (
                    hour,
                    self.office_index
                    if pattern is WORK_PATTERN
                    else self._choose_place(city_model, pattern, rng),
                )
        if hour is not None:
            yield (
                max(hour + rng.uniform(0.7, 1.6), 0 if is_weekend else 18 + self.schedule_offset_hours),
                HOME_PLACE_INDEX,
            )

    def _choose_place(self, city_model: CityModel, pattern: ActivityPattern, rng: np.random.Generator) -> int:
        favourites = self.favourite_places.setdefault(pattern.category, [])
        if favourites and rng.random() > self.exploration_rate / pattern.revisit_factor:
            return favourites[min(rng.geometric(0.7), len(favourites)) - 1]
        referrals = [
            place_index
            for friend in self.friends
            for place_index in friend.favourite_places.get(pattern.category, [])[:1]
        ]
        if favourites and referrals and rng.random() < FRIEND_REFERRAL_PROBABILITY:
            place_index = referrals[rng.integers(len(referrals))]
        else:
            place_index = city_model.sample_place(
                pattern.category,
                city_model.positions[self.office_index] if pattern.is_near_work else self.home_position,
                500,
                rng,
            )
        if not favourites or rng.random() < NEW_FAVOURITE_PROBABILITY:
            favourites[:] = [place_index, *favourites[:2]]
        return place_index
