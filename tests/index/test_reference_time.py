"""One user's dates do not change the workspace's default times, and `as_of` refers to local days."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import MONDAY, build_visits, get_recommended_places

DAY = timedelta(days=1)


def test_one_users_later_visits_do_not_change_other_users_recommendations(trained_workspace, simulated_city):
    expected = trained_workspace.next_places_for_all()
    trained_workspace.add_visits(build_visits("outlier", ["kiosk"] * 400, MONDAY + DAY, DAY))
    actual = trained_workspace.next_places_for_all()
    assert_frame_equal(actual.remove(user="outlier"), expected, abs_tol=0.005, check_row_order=False)
    assert get_recommended_places(trained_workspace, "outlier", k=1) == ["kiosk"]
    trained_workspace.next_places("unknown")
    assert trained_workspace.last_query_time() == (simulated_city.visits["time"].max(), "history")


def test_one_users_later_visits_are_trained_on_but_do_not_change_the_split(trained_workspace):
    expected = trained_workspace.split()
    trained_workspace.add_visits(build_visits("outlier", ["kiosk"] * 2000, MONDAY + DAY))
    assert_frame_equal(trained_workspace.split(), expected)
    assert trained_workspace.train("next", model="popular").models[0].visits == len(expected) + 2000


def test_the_reference_time_ignores_the_latest_of_three_or_more_users(empty_workspace):
    for user, days, expected_days in (("a", 0, 0), ("b", 300, 300), ("c", 100, 100), ("b", 400, 100)):
        empty_workspace.add_visits(build_visits(user, ["cafe"], MONDAY + days * DAY))
        assert empty_workspace.train().models[-1].as_of == MONDAY.date() + (expected_days + 1) * DAY
        empty_workspace.next_places("unknown")
        assert empty_workspace.last_query_time().time == MONDAY + expected_days * DAY


@pytest.mark.parametrize("task", ["next", "services", "pins"])
def test_the_as_of_cutoff_is_each_visits_local_midnight(empty_workspace, task):
    midnight = datetime(2025, 3, 1, tzinfo=UTC)
    evening_visits = build_visits(
        "a", ["diner"] * 3, midnight + timedelta(hours=1), timedelta(hours=1), lat=34.0, lon=-118.2
    )
    morning_visits = build_visits("b", ["ramen"], midnight - timedelta(hours=1), lat=35.7, lon=139.8)
    empty_workspace.add_visits(
        pl.concat([evening_visits, morning_visits]).with_columns(category=pl.lit("Food"))
    )
    assert empty_workspace.train(task, as_of=date(2025, 3, 1)).models[0].visits == 3
