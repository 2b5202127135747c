"""Forecasts and associations are exact for operator keys and anonymized for app keys."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from serving import start_server

import sojourn
from sojourn.workspace.jobs import analytics

START, HOUR, DAY = datetime(2024, 1, 1, tzinfo=UTC), timedelta(hours=1), timedelta(days=1)
LAST_DAY = START + 20 * DAY
SERIES_OPTIONS = {"by": "place", "every": "1h", "resolution": 8, "since": None, "until": None}
FORECAST_OPTIONS = {
    "horizon": 24,
    "model": "seasonal",
    "loss": "squared",
    "seed": 0,
    "budget_s": 1,
    "past": 24,
}


def build_visits(place, time, users):
    return [{"user": f"u{user}", "place": place, "category": "Café", "time": time} for user in users]


def build_city_visits():
    """Build 21 days with 11 users at `busy` hourly, one at `quiet` at 09:00, and one dominating `office`."""
    visits = build_visits("office", START, range(6))
    for hour in range(21 * 24):
        visits += build_visits("busy", START + hour * HOUR, range(11))
        visits += build_visits("office", START + hour * HOUR, [20])
    for day in range(21):
        for place in ("quiet", "q2", "q3", "q4", "q5"):
            visits += build_visits(place, START + day * DAY + 9 * HOUR, [f"{place}-{day}"])
    return visits


@pytest.fixture
def city_workspace(empty_workspace):
    empty_workspace.add_visits(pl.DataFrame(build_city_visits()))
    return empty_workspace


def compute_forecast(workspace, *, anonymize=True, **options):
    return analytics.compute_forecast(
        workspace, anonymize=anonymize, **SERIES_OPTIONS | FORECAST_OPTIONS | options
    )


def index_nodes(forecast):
    return {node["node"]: node for node in forecast["nodes"]}


def test_an_app_key_never_gets_the_operators_cached_result(tmp_path):
    with sojourn.open(tmp_path / "city") as workspace:
        workspace.add_visits(pl.DataFrame(build_city_visits()))
        app_key = workspace.keys.make("app")
        operator_key = workspace.keys.make("operator")
    parameters = {"by": "place", "model": "last", "past": 24}
    with (
        start_server(tmp_path / "city") as server,
        server.create_client(operator_key) as operator,
        server.create_client(app_key) as app,
    ):
        exact, anonymized = (
            index_nodes(client.get("forecasts", params=parameters).json()) for client in (operator, app)
        )
        assert app.get("forecasts", params=parameters | {"anonymize": False}).status_code == 422
        assert app.get("associations?by=place").json()["notes"][0].startswith("Counts are rounded")
    assert "office" not in exact.keys() | anonymized.keys()
    assert (exact["busy"]["past"], sum(exact["quiet"]["past"]), exact["quiet"]["users"]) == ([11] * 24, 1, 21)
    assert (anonymized["busy"]["past"], anonymized["quiet"]["past"]) == ([10] * 24, [0] * 24)
    assert anonymized["quiet"]["users"] is None


def test_a_suppressed_count_is_indistinguishable_from_zero(city_workspace):
    time = LAST_DAY + 15 * HOUR
    periods = [
        {},
        {"until": str(time + HOUR), "model": "last"},
        {"since": str(time - 3 * HOUR), "until": str(time + HOUR), "horizon": 1},
        {"every": "2h"},
    ]

    def compute_results():
        associations = analytics.compute_associations(
            city_workspace, 1, 0.05, anonymize=True, **SERIES_OPTIONS
        )
        return [
            associations["notes"],
            associations["links"].rows(),
            *(compute_forecast(city_workspace, **options) for options in periods),
        ]

    expected = compute_results()
    visits = build_visits("quiet", time, [99]) + build_visits("rare", time, [99])
    visits += build_visits("busy", START - 900 * DAY, [99]) + build_visits("busy", START + 50 * DAY, [99])
    city_workspace.add_visits(pl.DataFrame(visits))
    assert compute_results() == expected


def test_a_count_that_one_user_dominates_is_suppressed(city_workspace):
    visits = build_visits("quiet", LAST_DAY, range(5)) + build_visits("quiet", LAST_DAY + HOUR, range(5))
    visits += [build_visits("quiet", LAST_DAY + minutes * HOUR / 60, [0])[0] for minutes in range(1, 5)]
    city_workspace.add_visits(pl.DataFrame(visits))
    assert index_nodes(compute_forecast(city_workspace))["quiet"]["past"][:2] == [0, 5]


def test_an_app_gets_the_daily_profile_of_a_node_whose_counts_are_all_suppressed(city_workspace):
    node = index_nodes(compute_forecast(city_workspace))["quiet"]
    assert node["value"] == pytest.approx([0] * 9 + [1] + [0] * 14, abs=0.1)
    assert (node["low"][9], node["high"][9]) == (0, 3)


def test_an_apps_period_selects_complete_steps(city_workspace):
    forecast = compute_forecast(city_workspace, since="2024-01-02 00:30", until="2024-01-02 09:30", horizon=1)
    assert [time[11:13] for time in forecast["past_times"]] == [f"{hour:02}" for hour in range(1, 9)]
    with pytest.raises(sojourn.TooLittleDataError, match="No complete step"):
        compute_forecast(city_workspace, since="2024-01-02 00:30", until="2024-01-02 00:40")


@pytest.mark.parametrize("anonymize", [False, True])
@pytest.mark.parametrize("until", [None, "2024-02-10"])
def test_forecast_times_follow_the_last_past_time(city_workspace, anonymize, until):
    city_workspace.add_visits(pl.DataFrame(build_visits("busy", START + 51 * DAY, [0])))
    forecast = compute_forecast(city_workspace, anonymize=anonymize, until=until)
    assert (forecast["past_times"][-1][:13], forecast["times"][0][:13]) == ("2024-01-21T23", "2024-01-22T00")


def test_an_app_gets_no_link_from_a_few_unsuppressed_counts(city_workspace):
    times = [START + day * DAY + day * HOUR for day in range(1, 21)]
    visits = [visit for time in times for visit in build_visits("quiet", time, range(5))]
    visits += [visit for time in times for visit in build_visits("q2", time + HOUR, range(5))]
    city_workspace.add_visits(pl.DataFrame(visits))
    exact, anonymized = (
        analytics.compute_associations(city_workspace, 1, 0.05, anonymize, **SERIES_OPTIONS)
        for anonymize in (False, True)
    )
    assert ("quiet", "q2") in exact["links"]["source", "target"].rows()
    assert anonymized["links"].is_empty()
