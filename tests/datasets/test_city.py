import polars as pl
from polars.testing import assert_frame_equal

import sojourn


def test_the_seed_determines_the_simulated_visits():
    visits, same_seed_visits, other_seed_visits = (
        sojourn.simulate_city(people=5, days=7, seed=seed).visits for seed in (1, 1, 2)
    )
    assert_frame_equal(visits, same_seed_visits)
    assert not visits.equals(other_seed_visits)


def test_agents_follow_routines_explore_and_change_favourites(simulated_city):
    rows = simulated_city.visits.sort("time").join(
        simulated_city.places.select("place", place_category="category"), on="place"
    )
    local_time = pl.col("time").dt.convert_time_zone("Europe/Madrid")
    assert rows.filter(place_category="Office").select(local_time.dt.weekday().max()).item() == 5
    assert 0.02 < rows.select(pl.struct("user", "place").is_first_distinct().tail(2000).mean()).item() < 0.3
    restaurant_visits = rows.filter(place_category="Restaurant").group_by("user")
    favourite_changes = restaurant_visits.agg(
        changed=pl.col("place").head(8).mode().min() != pl.col("place").tail(8).mode().min()
    )
    assert 0.2 < favourite_changes["changed"].mean() < 0.9
