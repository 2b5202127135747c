"""Simulation of a city's visits, places, friendships and GPS traces."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
import polars as pl

from sojourn.core import tables
from sojourn.core.keywords import validate_keywords
from sojourn.core.local_time import SECOND_US, to_instant
from sojourn.core.reports import Report
from sojourn.datasets.agents import HOME_PLACE_INDEX, Agent
from sojourn.datasets.city_model import CATEGORY_WEIGHTS, CITY_TIMEZONE, CityModel, to_coordinates
from sojourn.datasets.gps_traces import Arrival, simulate_gps_trace
from sojourn.io.options import ReadConfig
from sojourn.io.reading import Data
from sojourn.io.table_validation import validate_table

SIMULATION_START = datetime(2025, 1, 6, tzinfo=UTC)  # A Monday. Interpreted as local time.
FRIEND_DRAWS_PER_USER = 3
CHECK_IN_PROBABILITY = 0.85


@validate_keywords
def simulate_city(
    *, people: int = 150, phones: int = 0, days: int = 84, venues: int = 600, seed: int = 0
) -> Data:
    """Simulate a city from Monday 6 January 2025 onwards.

    Args:
        people: Number of users who check in. Their ids are "1", "2" and so on.
        phones: Number of users who have only fixes and ground-truth `stops`. Their ids are "phone-1",
            "phone-2" and so on.
        days: Number of simulated days.
        venues: Number of public places. At least one place per category is generated.
        seed: Random seed. Equal arguments give equal data.

    Returns:
        The `visits`, `places` and `friends` tables, and `fixes` and `stops` if `phones` is positive.

    Example:
        >>> city = sojourn.simulate_city(people=20, days=7)
        >>> city.visits["user"].n_unique()
        20
    """
    rng = np.random.default_rng(seed)
    city_model = CityModel.generate_random(max(venues, len(CATEGORY_WEIGHTS)), rng)
    agents = [Agent.generate_random(city_model, rng) for _ in range(people)]
    friendships = _generate_friendships(agents, rng)
    visits = [
        (str(user), arrival.place, int(arrival.time_s))
        for day in range(days)
        for user, agent in enumerate(agents, 1)
        for arrival in _simulate_arrivals(city_model, agent, str(user), day, rng)
        if rng.random() < CHECK_IN_PROBABILITY
    ]
    home_coordinates = to_coordinates(np.array([agent.home_position for agent in agents]).reshape(-1, 2))
    homes = pl.DataFrame({"place": [f"home-{user + 1}" for user in range(people)], **home_coordinates})
    frames = {
        "visits": pl.DataFrame(
            visits, {"user": pl.String, "place": pl.String, "time": pl.Int64}, orient="row"
        ),
        "places": pl.concat(
            [city_model.to_places_table(), homes.with_columns(name=pl.lit("Home"), category=pl.lit("Home"))],
            how="vertical_relaxed",
        ),
        "friends": pl.DataFrame(friendships, ["user", "friend"], orient="row"),
    }
    if phones:
        traces = [
            _simulate_phone_user(city_model, f"phone-{phone_index + 1}", days, rng)
            for phone_index in range(phones)
        ]
        frames["fixes"], frames["stops"] = map(pl.concat, zip(*traces, strict=True))
    data, time_columns = Data(), pl.col("^(time|start|end)$")
    for name, frame in frames.items():
        data.report.append(Report("simulated city", name))
        timestamped_frame = frame.with_columns(
            (time_columns * SECOND_US + to_instant(SIMULATION_START)).cast(pl.Datetime("us"))
        )
        setattr(
            data,
            name,
            validate_table(
                timestamped_frame, tables.TABLES[name], ReadConfig(timezone=CITY_TIMEZONE), data.report[-1]
            ),
        )
    return data


def _simulate_arrivals(
    city_model: CityModel, agent: Agent, user: str, day: int, rng: np.random.Generator
) -> Iterator[Arrival]:
    for hour, place_index in agent.simulate_day(city_model, day % 7 >= 5, rng):
        place, position = (
            (f"home-{user}", agent.home_position)
            if place_index == HOME_PLACE_INDEX
            else (f"venue-{place_index}", city_model.positions[place_index])
        )
        yield Arrival((day * 24 + hour) * 3600, place, position)


def _simulate_phone_user(
    city_model: CityModel, user: str, days: int, rng: np.random.Generator
) -> tuple[pl.DataFrame, pl.DataFrame]:
    agent = Agent.generate_random(city_model, rng)
    arrivals = [
        arrival for day in range(days) for arrival in _simulate_arrivals(city_model, agent, user, day, rng)
    ]
    return simulate_gps_trace(user, [Arrival(0, f"home-{user}", agent.home_position), *arrivals], rng)


def _generate_friendships(agents: list[Agent], rng: np.random.Generator) -> list[tuple[int, int]]:
    """Link agents with equal or close office indices, update their `friends`, and return the id pairs."""
    office_order = sorted(range(len(agents)), key=lambda agent_index: agents[agent_index].office_index)
    pairs = {
        (office_order[rank], office_order[rank + offset])
        for rank in range(len(agents))
        for offset in rng.geometric(0.25, FRIEND_DRAWS_PER_USER).tolist()
        if rank + offset < len(agents)
    }
    for first_index, second_index in sorted(pairs):
        agents[first_index].friends.append(agents[second_index])
        agents[second_index].friends.append(agents[first_index])
    return [(first_index + 1, second_index + 1) for first_index, second_index in sorted(pairs)]
