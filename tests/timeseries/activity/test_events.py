from collections import Counter
from datetime import UTC, datetime, timedelta

import h3
import polars as pl
import pytest
from counts import HOUR, build_posts, generate_times

import sojourn

NEW_YORK = {"lat": 40.73, "lon": -73.99}
MINUTE = timedelta(minutes=1)


def build_visits(places, users=range(5), day=1, **columns):
    rows = [
        {"user": f"u{user}", "place": place, "time": datetime(2024, 1, day, 9 + index, tzinfo=UTC)}
        for user in users
        for index, place in enumerate(places)
    ]
    return pl.DataFrame(rows).with_columns(**{name: pl.lit(value) for name, value in columns.items()})


def test_workspace_activity_equals_brute_force_counts(simulated_city, empty_workspace):
    empty_workspace.add(simulated_city)
    series = empty_workspace.activity(by="area", every="1d", resolution=7)
    rows = empty_workspace.events().rows
    assert 0 < len(rows) <= len(simulated_city.visits)
    days = rows["time"].dt.convert_time_zone("Europe/Madrid").dt.date()
    areas = [h3.latlng_to_cell(lat, lon, 7) for lat, lon in rows["lat", "lon"].rows()]
    user_counts = Counter(area for area, _ in set(zip(areas, rows["user"], strict=True)))
    counts = Counter(zip(areas, days, strict=True))
    assert set(series["node"]) == {area for area in user_counts if user_counts[area] >= 5}
    assert len(series) == series["node"].n_unique() * series["time"].n_unique()
    assert series["value"].count() > 0.9 * len(series)
    assert all(value == counts[node, time.date()] for node, time, value in series.drop_nulls().rows())


def test_private_places_views_and_nodes_with_few_users_are_excluded(empty_workspace):
    parts = [
        build_visits(["007"], category="Café"),
        build_visits(["flat"], range(9), category="Home (private)"),
        build_visits(["club"], range(9), private=True),
        build_visits(["7"], range(4), category="Bar"),
        build_visits(["seen"], kind="view"),
        build_visits(["kiosk"], range(2)),
    ]
    visits = pl.concat(parts, how="diagonal").with_columns(**NEW_YORK)
    empty_workspace.add_visits(visits)
    frames = visits, visits.rename({"place": "venue_id"}).to_arrow(), visits.to_dicts()
    for events in (empty_workspace.events(), *map(sojourn.events_of, frames)):
        assert events.activity(by="place")["node", "value"].rows() == [("007", 5)]
        assert events.activity(by="category")["node"].to_list() == ["Café"]
        assert events.activity(by="area")["value"].sum() == 11
        assert "18 visits to private places" in events.notes[0]
        assert "6 events are excluded" in events.notes[1]


def test_daily_steps_follow_local_time_across_daylight_saving():
    events = sojourn.events_of(build_posts(generate_times(HOUR, 71, datetime(2024, 3, 9, 5)), **NEW_YORK))
    days = events.activity(every="1d")
    assert [(time.day, time.hour, value) for _, time, value in days.rows()] == [
        (9, 0, 24),
        (10, 0, 23),
        (11, 0, 24),
    ]
    assert events.activity(every="2h")["value"].sum() == events.activity(every="1mo")["value"].sum() == 71
    assert events.activity(every="1w")["time"].dt.weekday().to_list() == [1, 1]


def test_an_inactive_night_is_zero_and_an_outage_is_a_gap():
    times = [time for time in generate_times(5 * MINUTE, 12 * 24 * 14) if time.hour >= 6 and time.day != 10]
    events = sojourn.events_of(build_posts(times))
    series = events.activity(every="1h")
    day, hour = pl.col("time").dt.day(), pl.col("time").dt.hour()
    assert series.filter(day == 10)["value"].count() == 0
    assert set(series.filter(day == 5, hour < 6)["value"]) == {0}
    assert set(series.filter(day != 10, hour >= 6)["value"]) == {12}
    assert "steps are gaps" in events.notes[0]


def test_a_partial_last_step_is_a_gap_unless_until_covers_it():
    events = sojourn.events_of(build_posts(generate_times(MINUTE, 60 * 30 + 10)))
    assert events.activity()["value"].tail(2).to_list() == [60, None]
    assert events.activity(until="2024-01-02 07:00")["value"].tail(2).to_list() == [60, 10]


@pytest.mark.parametrize("topic", ["Off we go #Run, #gym #run", "run; Gym", ["run", "Gym"]])
def test_a_post_counts_once_for_each_of_its_topics(topic):
    series = sojourn.events_of(build_posts(generate_times(MINUTE, 6), topic)).activity(every="1d")
    assert series["node", "value"].rows() == [("gym", 6), ("run", 6)]


def test_edges_require_five_users_and_ignore_events_after_until():
    early_visits = pl.concat(
        [build_visits("abc"), build_visits("ab", day=9), build_visits("ca", range(4), day=2)]
    )
    events = sojourn.events_of(pl.concat([early_visits, build_visits("cad", range(9), day=20)]))
    assert events.edges("flow", until="2024-01-15").rows() == [("a", "b", 10), ("b", "c", 5)]
    weekly_edges = events.edges("flow", until="2024-01-15", interval="1w")
    assert weekly_edges.with_columns(pl.col("time").dt.day()).rows() == [
        ("a", "b", 1, 5),
        ("a", "b", 8, 5),
        ("b", "c", 1, 5),
    ]
    cooccurrence_edges = events.edges("cooccurrence", until="2024-01-15")
    assert cooccurrence_edges.equals(sojourn.events_of(early_visits).edges("cooccurrence"))
    assert cooccurrence_edges.filter(source="a").rows() == [("a", "b", 10), ("a", "c", 9)]


def test_closer_places_have_higher_weights_across_the_antimeridian():
    longitudes = {"a": 179.999, "b": -179.999, "c": 179.99}
    visits = pl.concat(build_visits([place], lat=1.0, lon=lon) for place, lon in longitudes.items())
    edges = sojourn.events_of(visits).edges("distance", by="place").filter(source="a")
    assert edges.sort("weight")["target"].to_list() == ["c", "b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "area"}, "No event has an area"),
        ({"by": "street"}, "`by` must be .* not 'street'"),
        ({"every": "soon"}, "['`]every['`] must be a duration"),
        ({"every": "1s", "until": "2025-01-01"}, "limit"),
        ({"since": "2025-01-01"}, "No event lies between `since` and `until`"),
        ({"step": "1h"}, "no parameter 'step'"),
    ],
)
def test_invalid_activity_options_raise_descriptive_errors(options, message):
    with pytest.raises(sojourn.SojournError, match=message):
        sojourn.events_of(build_posts(generate_times(HOUR, 9))).activity(**options)


def test_activity_of_an_empty_workspace_raises_too_little_data(empty_workspace):
    with pytest.raises(sojourn.TooLittleDataError, match="no events"):
        empty_workspace.activity()
