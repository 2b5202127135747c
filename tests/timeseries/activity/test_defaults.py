"""No single user's rows change the default period, time zone or `by`."""

from datetime import datetime, timedelta

import polars as pl
import pytest
from counts import HOUR, START, build_posts, generate_times

import sojourn

DAY, MINUTE = timedelta(days=1), timedelta(minutes=1)
END = START + 14 * DAY
TOKYO = {"lat": 35.68, "lon": 139.69}


def make_posts(start=START, **columns):
    return build_posts(generate_times(10 * MINUTE, 6 * 24 * 14, start), **columns)


def make_user_posts(user, times, **columns):
    return build_posts(times, **columns).with_columns(user=pl.lit(user))


def load_events(*frames):
    return sojourn.events_of(pl.concat(frames, how="diagonal"))


@pytest.mark.parametrize(
    "times",
    [
        generate_times(DAY, 1, datetime(2001, 1, 1)),
        generate_times(DAY, 1, END + 30 * DAY),
        generate_times(DAY, 1, END + 3 * HOUR),
        generate_times(DAY, 1, START - 2 * DAY),
        generate_times(DAY, 8000, datetime(2001, 1, 1)) + generate_times(HOUR, 5000, END + 2 * HOUR),
    ],
)
def test_one_users_outliers_are_excluded_from_the_default_period(times):
    events, expected = load_events(make_posts(), make_user_posts("outlier", times)), load_events(make_posts())
    assert events.activity().equals(expected.activity())
    assert events.nodes().equals(expected.nodes())
    assert len(events.notes) == 1
    assert events.notes[0].startswith(f"{len(times):,} events are outside the default period")


def test_consecutive_rows_of_one_user_extend_the_period_by_at_most_the_tolerance():
    events = load_events(make_posts(), make_user_posts("outlier", generate_times(MINUTE, 9000, END)))
    assert events.activity()["time"].max().replace(tzinfo=None) == END


def test_outliers_of_several_users_are_excluded_even_if_one_user_connects_them():
    outliers = [
        make_user_posts(f"o{year}", generate_times(DAY, 1, datetime(year, 1, 1)))
        for year in range(2001, 2021)
    ]
    same_date_posts = build_posts(generate_times(MINUTE, 6, datetime(2000, 6, 1)))
    connecting_posts = make_user_posts("bridge", generate_times(DAY, 8390, datetime(2001, 1, 1)))
    events = load_events(make_posts(), *outliers, same_date_posts, connecting_posts)
    assert events.activity().equals(load_events(make_posts()).activity())


def test_explicit_bounds_override_the_default_period():
    outliers = generate_times(DAY, 1, START - 50 * DAY) + generate_times(DAY, 1, END + 50 * DAY)
    events = load_events(make_posts(), make_user_posts("outlier", outliers))
    since, until, post_count = "2023-11-01", "2024-04-01", len(make_posts())
    assert events.activity(since=since)["value"].sum() == post_count + 1
    assert events.activity(until=until)["value"].sum() == post_count + 1
    assert events.activity(since=since, until=until)["value"].sum() == post_count + 2
    assert events.during(since, until).nodes()["events"].sum() == post_count + 2


@pytest.mark.parametrize(
    "frames",
    [
        [make_posts(), make_posts(START - 400 * DAY)],
        [make_posts(), build_posts(generate_times(7 * DAY, 20, START - 140 * DAY), user_count=2)],
        [make_posts(), build_posts(generate_times(HOUR, 60, START - 200 * DAY), user_count=3)],
        [build_posts(generate_times(45 * DAY, 20, START - 900 * DAY))],
    ],
    ids=["gap", "slow start", "pilot", "sparse"],
)
@pytest.mark.parametrize("dropped_columns", [[], ["user"]])
def test_the_default_period_keeps_events_of_several_users(frames, dropped_columns):
    posts = pl.concat(frames).drop(dropped_columns)
    assert sojourn.events_of(posts).nodes()["events"].sum() == len(posts)


def test_two_periods_with_a_long_gap_are_forecast_from_the_second():
    series = load_events(make_posts(), make_posts(START - 400 * DAY)).activity()
    forecast = sojourn.fit_forecaster(series, 1, model="seasonal").predict(series)
    assert [(time.replace(tzinfo=None), value) for time, value in forecast["time", "value"].rows()] == [
        (END, 6)
    ]


def test_only_the_outlier_is_excluded_from_posts_without_users():
    posts = make_posts().drop("user")
    outlier = make_user_posts("outlier", generate_times(DAY, 1, datetime(2001, 1, 1)))
    expected = load_events(posts).activity()
    assert load_events(posts, outlier.drop("user")).activity().equals(expected)
    named_post = make_user_posts("named", generate_times(DAY, 1, START + DAY))
    assert load_events(posts, named_post).activity()["value"].sum() == len(posts) + 1


@pytest.mark.parametrize(
    ("columns", "expected_zone"), [({"lat": 40.73, "lon": -73.99}, "America/New_York"), ({}, "UTC")]
)
def test_one_user_does_not_change_the_default_zone(columns, expected_zone):
    outliers = make_user_posts("outlier", generate_times(MINUTE, 9000), **TOKYO)
    assert load_events(make_posts(**columns), outliers).zone == expected_zone


def test_one_user_does_not_move_a_place_in_a_file():
    visits = make_posts(place="station", lat=40.73, lon=-73.99).drop("topic")
    outlier = make_user_posts(
        "outlier", generate_times(DAY, 1, datetime(2001, 1, 1)), place="station", **TOKYO
    )
    assert load_events(visits, outlier.drop("topic")).zone == "America/New_York"


def test_one_user_does_not_change_the_default_node_type():
    noon = START + 12 * HOUR  # First visits at night would make the places look residential.
    visits = pl.concat(make_posts(noon + index * MINUTE, place=place) for index, place in enumerate("ab"))
    outliers = make_user_posts("outlier", generate_times(MINUTE, 9000), place="c", category="Bar", **TOKYO)
    events = load_events(visits.drop("topic"), outliers.drop("topic"))
    assert events.kind_of_node(None) == "place"
    assert set(sojourn.find_rules(events, min_lift=0)["first"]) == {"a", "b"}
    assert events.edges()["source", "target"].rows() == [("a", "b"), ("b", "a")]


def test_a_node_is_excluded_if_one_user_has_over_half_of_its_events():
    frames = [build_posts(generate_times(HOUR, 7), topic) for topic in ("half", "over")]
    frames += [make_user_posts("regular", generate_times(MINUTE, 7), topic="half")]
    frames += [make_user_posts("regular", generate_times(MINUTE, 8), topic="over")]
    events = load_events(*frames)
    assert events.nodes()["node", "events"].rows() == [("half", 14)]
    assert "15 events are excluded, because one user has over 50%" in events.notes[0]
