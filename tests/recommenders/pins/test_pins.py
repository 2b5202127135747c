"""The contract of every pins model."""

import json
import shutil
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import CENTRE, MONDAY, build_visits, run_sojourn

import sojourn

DAY = timedelta(days=1)
NOON = MONDAY + timedelta(hours=10)
MODELS = ["boosted", "decay", "segmented"]


@pytest.fixture(scope="session")
def trained_pins_directory(simulated_city, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pins") / "city"
    with sojourn.open(directory) as workspace:
        workspace.add(simulated_city)
        for model in MODELS:
            assert workspace.train("pins", model=model).models[0].note is None
    return directory


@pytest.fixture
def workspace_directory(trained_pins_directory, tmp_path):
    return shutil.copytree(trained_pins_directory, tmp_path / "city")


@pytest.fixture(params=MODELS)
def workspace(trained_workspace, request):
    trained_workspace.activate(MODELS.index(request.param) + 1)
    return trained_workspace


def build_daily_visits(user, place, days=30, **columns):
    return build_visits(user, [place] * days, start=NOON - days * DAY, every=DAY, **columns)


def test_the_candidates_are_the_places_of_the_last_60_local_days(workspace, simulated_city):
    dated_visits = simulated_city.visits.with_columns(
        day=pl.col("time").dt.convert_time_zone("Europe/Madrid").dt.date()
    )
    as_of = date(2025, 3, 20)
    recent_visits = dated_visits.filter(pl.col("day").is_between(as_of - 60 * DAY, as_of, closed="left"))
    result = workspace.pins(as_of=as_of, pinned_only=False)
    assert sorted(result["user", "place"].rows()) == sorted(set(recent_visits["user", "place"].rows()))
    assert result["probability"].is_between(0, 1, closed="none").all()
    assert 0 < result["pinned"].sum() < len(result)


def test_pins_are_ranked_per_user_and_match_single_user_queries(workspace):
    all_pins = workspace.pins(limit=None)
    assert_frame_equal(all_pins, workspace.pins(pinned_only=False).filter("pinned"), rel_tol=1e-4)
    for user in ("1", "17"):
        user_pins = workspace.pins(user, limit=None)
        assert user_pins["rank"].to_list() == list(range(1, len(user_pins) + 1))
        assert user_pins["probability"].is_sorted(descending=True)
        assert_frame_equal(all_pins.filter(user=user), user_pins, rel_tol=1e-4)
    assert_frame_equal(workspace.pins(limit=2), all_pins.filter(pl.col("rank") <= 2))
    assert workspace.pins("nobody").schema == all_pins.schema
    assert workspace.pins("nobody").is_empty()


def test_partitioning_does_not_change_the_pins(workspace, monkeypatch):
    expected = workspace.pins(pinned_only=False)
    monkeypatch.setattr("sojourn.recommenders.pins.batch_inference.PAIRS_PER_PARTITION", 150)
    parts = list(workspace.pins_in_parts(pinned_only=False))
    assert len(parts) > 3
    assert sum(part["user"].n_unique() for part in parts) == 40
    assert_frame_equal(pl.concat(parts), expected, rel_tol=1e-4)


def test_daily_visits_after_training_are_pinned_and_a_single_visit_is_not(workspace):
    workspace.add_visits(
        pl.concat([build_daily_visits("new", "kiosk"), build_visits("new", ["zoo"], start=NOON - 40 * DAY)])
    )
    assert workspace.pins("new", pinned_only=False)["place", "pinned"].rows() == [
        ("kiosk", True),
        ("zoo", False),
    ]


def test_a_closed_or_hidden_place_is_not_pinned(workspace, workspace_directory):
    closed_place, hidden_place, *remaining_places = workspace.pins("1")["place"]
    workspace.add_places({"place": [closed_place], "closed": [True]})
    workspace.hide_pin("1", hidden_place)
    workspace.add_visits(build_daily_visits("1", hidden_place))
    with sojourn.open(workspace_directory) as reopened:
        assert not {closed_place, hidden_place} & set(reopened.pins("1", pinned_only=False)["place"])
        assert (
            set(reopened.pins().filter(user="1")["place"])
            == set(reopened.pins("1")["place"])
            > set(remaining_places[:1])
        )
        reopened.hide_pin("1", hidden_place, hidden=False)
    assert hidden_place in workspace.pins("1")["place"]


def test_hiding_affects_one_user_and_requires_an_interaction(trained_workspace):
    for user in "ab":
        trained_workspace.add_visits(build_daily_visits(user, "kiosk"))
    trained_workspace.hide_pin("a", "kiosk")
    assert trained_workspace.pins().filter(place="kiosk")["user"].to_list() == ["b"]
    with pytest.raises(sojourn.InputError, match="no visit or view of a place 'kiosc'"):
        trained_workspace.hide_pin("a", "kiosc")


def test_viewing_another_users_home_does_not_pin_it(trained_workspace):
    trained_workspace.add_visits(build_daily_visits("2", "home-1", kind="view"))
    assert "home-1" not in trained_workspace.pins("2", pinned_only=False)["place"]
    assert "home-1" in trained_workspace.pins("1")["place"]
    assert set(trained_workspace.visits("2").filter(place="home-1")["name", "lat", "region"].rows()) == {
        (None,) * 3
    }


def test_a_hidden_home_stays_hidden_when_older_fixes_rename_it(trained_workspace):
    def build_nightly_fixes(days):
        times = [NOON - day * DAY + timedelta(minutes=10 * step) for day in days for step in range(9)]
        distant_fixes = pl.DataFrame(
            {"user": "a", "time": [NOON - day * DAY + DAY / 4 for day in days], "lat": 49.0, "lon": 2.0}
        )
        return pl.concat(
            [pl.DataFrame({"user": "a", "time": times, "lat": 48.85, "lon": 2.35}), distant_fixes]
        )

    trained_workspace.add_fixes(build_nightly_fixes(range(1, 9)))
    home = trained_workspace.pins("a", pinned_only=False)["place"].item()
    trained_workspace.hide_pin("a", home)
    trained_workspace.add_fixes(build_nightly_fixes([20]))
    renamed = trained_workspace.visits("a")["place"][0]
    assert renamed != home
    assert trained_workspace.pins("a", pinned_only=False).is_empty()
    trained_workspace.hide_pin("a", renamed, hidden=False)
    assert trained_workspace.pins("a", pinned_only=False)["place"].item() == renamed


def test_an_outlier_date_changes_no_model(trained_workspace):
    before = trained_workspace.pins(as_of=MONDAY.date())
    trained_workspace.add_visits(build_visits("1", ["venue-1"], start=MONDAY + 400 * DAY))
    assert trained_workspace.train("pins").models[0].note is None
    assert_frame_equal(trained_workspace.pins(as_of=MONDAY.date()), before)


@pytest.mark.parametrize("columns", [{}, {"kind": "view"}, {"lat": 1.87, "lon": -157.4}])
def test_one_users_later_rows_change_only_their_own_pins(trained_workspace, columns):
    expected, expected_profile = trained_workspace.pins(pinned_only=False), trained_workspace.profile()
    trained_workspace.add_visits(build_visits("15a", ["kiosk"] * 400, start=NOON, every=DAY, **columns))
    all_pins = trained_workspace.pins(pinned_only=False)
    assert_frame_equal(all_pins.remove(user="15a"), expected, rel_tol=1e-4)
    assert_frame_equal(
        trained_workspace.pins("1", pinned_only=False), expected.filter(user="1"), rel_tol=1e-4
    )
    assert trained_workspace.last_query_time() == (MONDAY.date(), "history")
    assert_frame_equal(trained_workspace.profile().homes.remove(user="15a"), expected_profile.homes)
    assert_frame_equal(trained_workspace.pins("15a"), all_pins.filter(user="15a"), rel_tol=1e-4)
    assert trained_workspace.last_query_time().time >= MONDAY.date() + 400 * DAY
    assert trained_workspace.pins("15a")["reason"].item().startswith("60 vi")
    assert trained_workspace.pins("15a", MONDAY.date()).is_empty()


def test_one_users_later_rows_move_no_training_or_evaluation_cutoff(trained_workspace):
    trained_workspace.add_visits(build_visits("15a", ["kiosk"] * 400, start=NOON, every=DAY))
    (retrained,) = trained_workspace.train("pins", model="decay").models
    assert (retrained.as_of, retrained.visits) == (MONDAY.date(), trained_workspace.models()[1].visits)
    assert trained_workspace.evaluate("pins").cut_off == MONDAY.date() - 44 * DAY


def test_a_history_too_short_for_the_default_periods_is_evaluated_with_shorter_ones(
    empty_workspace, simulated_city
):
    empty_workspace.add_visits(
        simulated_city.visits.filter(pl.col("time") < datetime(2025, 2, 9, 23, tzinfo=UTC))
    )
    evaluation = empty_workspace.evaluate("pins")
    assert evaluation.cut_off == date(2025, 2, 10) - 21 * DAY
    assert "the window is 21 days, the lag 7 and the control period 14" in evaluation.notes[-1]
    for options in ({"lag": 14}, {"as_of": "2025-01-15"}):
        with pytest.raises(sojourn.TooLittleDataError, match="over 44 days"):
            empty_workspace.evaluate("pins", **options)


def test_a_stream_of_pins_is_unaffected_by_new_places(trained_workspace):
    expected, parts = (
        trained_workspace.pins(pinned_only=False),
        trained_workspace.pins_in_parts(pinned_only=False),
    )
    trained_workspace.add_visits(build_daily_visits("1", "new"))
    trained_workspace.pins("1")
    assert_frame_equal(pl.concat(parts), expected)


@pytest.mark.parametrize("model", MODELS)
def test_days_from_as_of_affect_neither_training_nor_pins(tmp_path, simulated_city, model):
    cutoff = datetime(2025, 3, 26, 23, tzinfo=UTC)  # Midnight in the city.
    past, future = (
        simulated_city.visits.filter(pl.col("time") < cutoff),
        simulated_city.visits.filter(pl.col("time") >= cutoff),
    )
    results = []
    for name, rows in (
        ("past", past),
        ("all", pl.concat([future.with_columns(pl.col("place").shuffle(1)), past])),
    ):
        with sojourn.open(tmp_path / name) as workspace:
            workspace.add_visits(rows)
            workspace.add_places(simulated_city.places)
            assert workspace.train("pins", model=model, as_of="2025-03-27", window=30).models[0].note is None
            results.append(workspace.pins(as_of="2025-03-27", pinned_only=False))
    assert_frame_equal(*results)


def test_a_log_of_views_without_coordinates_gives_the_pins_of_the_same_visits(tmp_path, simulated_city):
    results = []
    for kind in ("visit", "view"):
        with sojourn.open(tmp_path / kind) as workspace:
            workspace.add_visits(simulated_city.visits.select("user", "place", "time", kind=pl.lit(kind)))
            training = workspace.train(None if kind == "view" else "pins")
            results.append(workspace.pins())
    assert set(training.skipped) == {"next", "services"}
    assert_frame_equal(*(result["user", "place"] for result in results))
    assert results[1]["reason"].str.contains(r"^\d+ views? ").all()


def test_late_and_deleted_views_give_the_pins_of_a_rebuild(trained_workspace, workspace_directory):
    views = build_daily_visits("1", "venue-5", kind="view")
    before = trained_workspace.pins("1", pinned_only=False)
    for part in (views[20:], views[:10], views[5:25]):
        trained_workspace.add_visits(part)
    assert (
        "30 views" in trained_workspace.pins("1", pinned_only=False).filter(place="venue-5")["reason"].item()
    )
    trained_workspace.delete_visits(views)
    assert_frame_equal(trained_workspace.pins("1", pinned_only=False), before)


def test_reasons_count_local_days(trained_workspace):
    weekly_visits = build_visits(
        "a", ["shop"] * 6, start=datetime(2024, 5, 21, 19, tzinfo=UTC), every=8 * DAY
    )
    evening_visits = build_visits(
        "a", ["bar"], start=datetime(2024, 7, 6, 3, tzinfo=UTC)
    )  # A Friday evening there.
    mixed_events = [
        build_visits("a", ["gym"], start=datetime(2024, 6, day, 19, tzinfo=UTC), kind=kind)
        for day, kind in ((1, "visit"), (3, "view"))
    ]
    trained_workspace.add_visits(
        pl.concat([weekly_visits, evening_visits, *mixed_events], how="diagonal").with_columns(
            lat=34.05, lon=-118.24
        )
    )
    assert dict(trained_workspace.pins("a", "2024-07-06", pinned_only=False)["place", "reason"].rows()) == {
        "shop": "6 visits over 6 weeks, the last on Sunday",
        "bar": "1 visit on Friday",
        "gym": "1 visit and 1 view over 3 days, the last on 3 Jun",
    }


def test_bbox_filters_pins_across_longitude_180(trained_workspace):
    for place, lon in (("west", 179.9), ("east", -179.9), ("far", 170.0)):
        trained_workspace.add_visits(build_daily_visits("a", place, lat=-17.0, lon=lon))
    trained_workspace.add_visits(build_daily_visits("a", "nowhere"))
    for bbox in ((179, -18, -179, -16), "179,-18,181,-16"):
        assert sorted(trained_workspace.pins("a", bbox=bbox)["place"]) == ["east", "west"]
    assert len(trained_workspace.pins("a", bbox=(-180, -90, 180, 90))) == 3
    assert trained_workspace.pins("a", bbox=(179, 0, -179, 1)).is_empty()


def test_zooming_out_keeps_the_higher_ranked_of_overlapping_pins(trained_workspace):
    trained_workspace.add_visits(build_daily_visits("a", "best", 50, lat=CENTRE[0], lon=CENTRE[1]))
    trained_workspace.add_visits(
        build_daily_visits("a", "next door", 12, lat=CENTRE[0], lon=CENTRE[1] + 0.001)
    )
    trained_workspace.activate(2)
    # 0.001 degrees are 47 pixels at zoom 15, and 23 at zoom 14.
    assert trained_workspace.pins("a", zoom=15)["place"].to_list() == ["best", "next door"]
    assert trained_workspace.pins("a", zoom=14)["place"].to_list() == ["best"]
    assert len(trained_workspace.pins("a", pinned_only=False, zoom=14, limit=1)) == 2


def test_a_short_history_falls_back_to_the_default_rule_with_a_note(empty_workspace):
    empty_workspace.add_visits(
        pl.concat([build_daily_visits("a", "cafe", 5), build_daily_visits("a", "zoo", 1)])
    )
    assert "default parameters" in empty_workspace.train("pins").models[0].note
    assert empty_workspace.pins()["place", "reason"].rows() == [
        (
            "cafe",
            "5 visits over 5 days, the last on Sunday "
            "(decay rule with default parameters: too little history to fit)",
        )
    ]


def test_label_settings_change_the_pins(trained_workspace):
    default_pins = trained_workspace.pins(pinned_only=False)
    trained_workspace.train("pins", beta=3)
    assert trained_workspace.pins(pinned_only=False)["pinned"].sum() > default_pins["pinned"].sum()
    trained_workspace.train("pins", window=timedelta(weeks=2), lag=0, control=7)
    assert len(trained_workspace.pins(pinned_only=False)) < len(default_pins)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda workspace: workspace.pins(bbox=(1, 2, 3)), "west, south, east and north"),
        (lambda workspace: workspace.pins(bbox=(0, 50, 1, 40)), "west, south, east and north"),
        (lambda workspace: workspace.pins(zoom=99), "`zoom` must be a number from 0 to 24"),
        (lambda workspace: workspace.pins(limit=0), "at least 1"),
        (lambda workspace: workspace.pins(as_of="soon"), "not a time"),
        (lambda workspace: workspace.train("pins", model="ranker"), "no pins model 'ranker'"),
        (lambda workspace: workspace.train("pins", window=0), "`window` must be from 1 to 730"),
        (lambda workspace: workspace.train("pins", lag=timedelta(hours=5)), "`lag` must be a whole number"),
        (lambda workspace: workspace.train("pins", windw=9), "no parameter 'windw'"),
        (lambda workspace: workspace.evaluate("pins", as_of="2025-03-20"), "up to 2025-02-1"),
    ],
)
def test_invalid_arguments_raise_input_error(trained_workspace, call, message):
    with pytest.raises(sojourn.InputError, match=message):
        call(trained_workspace)


def test_a_profile_finds_the_home_area_and_the_interest_trends(empty_workspace):
    empty_workspace.add_visits(
        build_visits("a", ["gym"] * 100, NOON - 110 * DAY, DAY, category="Gym", lat=48.85, lon=2.35)
    )
    empty_workspace.add_visits(
        build_daily_visits("a", "beach", 9, category="Beach", lat=CENTRE[0], lon=CENTRE[1])
    )
    homes, interests = empty_workspace.profile("a")
    assert homes["lat", "lon"].row(0) == pytest.approx((48.85, 2.35), abs=0.06)
    assert interests["category", "trend"].rows() == [("Gym", "fading"), ("Beach", "rising")]
    assert interests["short_term"].sum() == pytest.approx(1)


def test_the_commands_agree_with_the_library_in_any_timezone(
    trained_workspace, workspace_directory, tmp_path
):
    run_sojourn("pins", "1", "-w", workspace_directory, "--hide", "home-1")
    run_sojourn("pins", "-w", workspace_directory, "-o", tmp_path / "pins.parquet", TZ="Australia/Sydney")
    assert_frame_equal(pl.read_parquet(tmp_path / "pins.parquet"), trained_workspace.pins())
    assert "home-1" not in trained_workspace.pins()["place"]
    profile = json.loads(run_sojourn("profile", "1", "-w", workspace_directory, "--json").stdout)
    assert profile["homes"] == trained_workspace.profile("1").homes.to_dicts()
    report = run_sojourn(
        "evaluate",
        "pins",
        "-w",
        workspace_directory,
        "--window",
        20,
        "--lag",
        3,
        "--control",
        7,
        "--plot",
        tmp_path / "curve.svg",
    )
    assert "places with over 2 days" in report.stdout
    assert "segmented" in (tmp_path / "curve.svg").read_text()
