"""The contract that every next-place model satisfies."""

import json
import math
import shutil
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import (
    CENTRE,
    FAST_TRAINING_SETTINGS,
    MONDAY,
    NEXT_PLACE_MODELS,
    build_visits,
    get_recommended_places,
    run_sojourn,
)

import sojourn
from sojourn.recommenders.registry import list_model_names

CENTRE_COLUMNS = {"lat": CENTRE[0], "lon": CENTRE[1]}
TIME_OPTIONS = [{}, {"at": MONDAY + timedelta(hours=7)}, {"now": MONDAY + timedelta(hours=7)}]


@pytest.fixture(params=NEXT_PLACE_MODELS)
def model(request):
    return request.param


@pytest.fixture
def workspace(trained_workspace, model):
    assert trained_workspace.activate(NEXT_PLACE_MODELS.index(model) + 1).model == model
    return trained_workspace


def compute_haversine_m(origin, destination):
    lat_difference, lon_difference = (
        math.radians(destination[0] - origin[0]),
        math.radians(destination[1] - origin[1]),
    )
    haversine = (
        math.sin(lat_difference / 2) ** 2
        + math.cos(math.radians(origin[0]))
        * math.cos(math.radians(destination[0]))
        * math.sin(lon_difference / 2) ** 2
    )
    return 2 * 6_371_008.8 * math.asin(math.sqrt(haversine))


def test_the_suite_covers_every_model():
    assert list_model_names("next") == NEXT_PLACE_MODELS


@pytest.mark.parametrize("time_options", TIME_OPTIONS)
def test_places_are_distinct_and_sorted_with_probabilities_that_sum_below_one(workspace, time_options):
    recommendations = workspace.next_places("1", k=200, **time_options)
    assert recommendations.columns == ["place", "name", "category", "lat", "lon", "probability", "reason"]
    assert recommendations["place"].n_unique() == len(recommendations) == 200
    assert recommendations["probability"].is_sorted(descending=True)
    assert recommendations["probability"].min() > 0
    assert recommendations["probability"].sum() < 1
    assert recommendations.null_count().sum_horizontal().item() == 0
    assert workspace.next_place_rows("1", k=200, **time_options) == recommendations.to_dicts()


def test_a_smaller_k_gives_a_prefix_of_a_larger_k(workspace):
    assert_frame_equal(workspace.next_places("2", k=250).head(7), workspace.next_places("2", k=7))


def test_a_query_time_in_the_past_hides_no_visit(workspace):
    workspace.add_visits(build_visits("1", ["new"], **CENTRE_COLUMNS))
    results = [workspace.next_places("1", at=MONDAY - timedelta(weeks=weeks), k=500) for weeks in (26, 50)]
    assert "new" in results[1]["place"]
    assert_frame_equal(*results)


def test_a_cold_start_user_is_ranked_from_their_visits_with_a_notice(workspace, model):
    workspace.add_visits(build_visits("newcomer", ["venue-7", "venue-8", "venue-7", "venue-8", "venue-7"]))
    recommendations = workspace.next_places("newcomer")
    assert recommendations["reason"].str.starts_with("New user, going by 5 visits so far").all()
    if model != "popular":
        assert set(recommendations["place"][:2]) == {"venue-7", "venue-8"}


def test_an_unknown_user_is_ranked_from_near_with_a_notice(workspace):
    distant_places = {"place": ["far-1", "far-2"], "lat": [48.85, 48.86], "lon": [2.35, 2.35]}
    workspace.add_places(distant_places)
    recommendations = workspace.next_places("unknown-user", near=(48.85, 2.35))
    assert sorted(recommendations["place"]) == distant_places["place"]
    assert recommendations["reason"].str.starts_with("New user with no visits yet").all()
    assert len(workspace.next_places("unknown-user")) == 10


def test_a_place_first_visited_after_training_is_recommended_to_its_visitor(workspace, model):
    assert "pop-up" not in get_recommended_places(workspace, "1")
    workspace.add_visits(
        build_visits("1", ["pop-up"] * 12, every=timedelta(hours=3), name="Pop-up", **CENTRE_COLUMNS)
    )
    assert "pop-up" in get_recommended_places(workspace, "1", k=10_000 if model == "popular" else 10)


def test_a_daily_cafe_ranks_first(workspace):
    day = timedelta(days=1)
    workspace.add_visits(build_visits("regular", ["venue-1"] * 900, start=MONDAY - 900 * day, every=day))
    assert (
        get_recommended_places(workspace, "regular", k=1)
        == get_recommended_places(workspace, "regular", at=MONDAY, k=1)
        == ["venue-1"]
    )


def test_a_visit_dated_2099_is_rejected_and_changes_no_recommendation(workspace):
    before = workspace.next_places_for_all()
    imported = workspace.add_visits(build_visits("1", ["venue-3"], start=datetime(2099, 1, 1, tzinfo=UTC)))
    assert imported.report[0].left_out == {"dated more than a day ahead of the clock": 1}
    assert_frame_equal(workspace.next_places_for_all(), before)


def test_views_change_no_recommendation(workspace):
    before = workspace.next_places("1")
    assert workspace.add_visits(build_visits("1", ["venue-3"] * 20, kind="view")).visits == 20
    assert_frame_equal(workspace.next_places("1"), before)


def test_a_closed_place_is_not_recommended_until_it_reopens(workspace):
    before = workspace.next_places("1")
    workspace.add_places({"place": before["place"][:1], "closed": [True]})
    assert before["place"][0] not in get_recommended_places(workspace, "1")
    workspace.add_places({"place": before["place"][:1], "closed": [False]})
    assert_frame_equal(workspace.next_places("1"), before)


@pytest.mark.parametrize("attributes", [{"private": True}, {"category": "Home (private)"}])
def test_a_private_place_is_recommended_only_to_its_visitors(workspace, attributes):
    for user in "12345":
        workspace.add_visits(build_visits(user, ["venue-1", "secret"] * 5, category="Bar", **CENTRE_COLUMNS))
    assert "secret" in get_recommended_places(workspace, "6", near=CENTRE)
    workspace.add_places([{"place": "secret"} | attributes])
    workspace.add_visits(build_visits("6", ["venue-1"]))
    workspace.add_friends({"user": ["6"], "friend": ["1"]})
    assert "secret" in get_recommended_places(workspace, "1")
    for options in ({}, {"near": CENTRE}, {"new_only": True}, {"category": "Bar"}):
        assert not [
            place
            for place in get_recommended_places(workspace, "6", **options)
            if place in ("secret", "home-1")
        ]


def test_an_unlisted_place_becomes_public_at_its_third_visitor(workspace):
    for user in "123":
        assert "kiosk" not in get_recommended_places(workspace, "9")
        workspace.add_visits(build_visits(user, ["kiosk"] * 4, category="Kiosk", **CENTRE_COLUMNS))
    assert "kiosk" in get_recommended_places(workspace, "9")


def test_a_radius_keeps_exactly_the_places_inside_it(workspace, simulated_city):
    venues = simulated_city.places.filter(pl.col("category") != "Home").select("place", "lat", "lon").rows()
    centre = venues[5][1:]
    expected_places = {place for place, *position in venues if compute_haversine_m(centre, position) <= 600}
    assert 5 < len(expected_places) < len(venues)
    assert (
        set(get_recommended_places(workspace, "unknown-user", near=centre, radius_m=600)) == expected_places
    )
    workspace.add_visits(build_visits("unknown-user", [venues[5][0]]))
    assert set(get_recommended_places(workspace, "unknown-user", radius_m=600)) == expected_places


def test_a_category_filter_preserves_probabilities(workspace, simulated_city):
    recommendations, unfiltered = (
        workspace.next_places("1", category="office", k=1000),
        workspace.next_places("1"),
    )
    assert set(recommendations["place"]) == set(simulated_city.places.filter(category="Office")["place"])
    assert recommendations.row(0) == unfiltered.filter(category="Office").row(0)


def test_new_only_excludes_every_visited_place(workspace, simulated_city):
    visited_places = set(simulated_city.visits.filter(user="1")["place"])
    assert (
        set(get_recommended_places(workspace, "1", new_only=True))
        == set(get_recommended_places(workspace, "1")) - visited_places
    )


def test_an_anonymous_history_is_ranked_like_a_user_and_changes_no_state(workspace):
    user_visits = build_visits(
        "x", ["venue-1", "mine", "venue-2", "mine"] * 3, name="Mine", category="Shed", **CENTRE_COLUMNS
    )
    before, info = workspace.next_places_for_all(), workspace.info()
    recommendations = workspace.next_places(history=user_visits.drop("user"))
    assert_frame_equal(workspace.next_places_for_all(), before)
    assert workspace.info() == info
    workspace.add_visits(user_visits)
    assert_frame_equal(recommendations, workspace.next_places("x"))


def test_an_anonymous_history_reveals_no_attribute_of_a_private_place(workspace):
    recommendations = workspace.next_places(history=build_visits("x", ["home-1"] * 9), k=1000)
    assert recommendations.filter(place="home-1")["name", "category", "lat", "lon"].rows() == [(None,) * 4]


def test_a_user_whose_old_visits_are_imported_after_training_is_cold_start(workspace):
    workspace.add_visits(build_visits("late", ["venue-7"] * 30, start=MONDAY - timedelta(days=40)))
    assert workspace.next_places("late")["reason"].str.starts_with("New user").all()
    assert not workspace.next_places("1")["reason"].str.contains("New user").any()


def test_a_radius_overrides_the_distance_limit_of_near(workspace):
    recommendations = workspace.next_places("1", near=(41.39, 2.17), radius_m=500_000)
    assert len(recommendations) == 10
    assert recommendations["probability"].min() > 0


def test_batch_results_equal_single_user_results(workspace):
    batch = workspace.next_places_for_all(k=3, at="2025-03-31 08:30")
    assert batch["user"].n_unique() == 40
    assert batch["rank"].to_list() == [1, 2, 3] * 40
    for user in ("1", "17"):
        single = workspace.next_places(user, k=3, at="2025-03-31 08:30")
        assert_frame_equal(batch.filter(user=user).drop("user", "rank"), single)


def test_a_copy_in_another_process_and_time_zone_gives_identical_results(
    workspace, workspace_directory, tmp_path
):
    workspace.add_visits(build_visits("1", ["venue-3", "later"], **CENTRE_COLUMNS))
    expected = workspace.next_places_for_all(at="2025-04-01 08:30").to_dicts()
    workspace.close()
    copied_directory = shutil.copytree(workspace_directory, tmp_path / "moved here")
    result = run_sojourn(
        "next", "--all", "-w", copied_directory, "--at", "2025-04-01 08:30", "--json", TZ="Australia/Sydney"
    )
    assert json.loads(result.stdout) == expected


def test_visits_without_coordinates_or_categories_are_sufficient(empty_workspace, simulated_city, model):
    empty_workspace.add_visits(simulated_city.visits.select("user", "place", "time").head(3000))
    empty_workspace.train("next", model=model, settings=FAST_TRAINING_SETTINGS.get(model))
    recommendations = empty_workspace.next_places("1", at=MONDAY)
    assert len(recommendations) == 10
    assert recommendations["lat"].null_count() == 10
    assert recommendations["probability"].is_finite().all()


def test_visits_after_as_of_do_not_affect_the_model(tmp_path, simulated_city, model):
    cutoff = datetime(2025, 2, 10, tzinfo=UTC)
    past, future = (
        simulated_city.visits.filter(pl.col("time") < cutoff),
        simulated_city.visits.filter(pl.col("time") >= cutoff),
    )
    other_future = future.with_columns(
        pl.col("place").reverse() + "-b",
        pl.col("user") + "-b",
        **{k: pl.lit(v) for k, v in CENTRE_COLUMNS.items()},
    )
    results = []
    for name, later_visits in (("one", future), ("other", other_future)):
        with sojourn.open(tmp_path / name) as workspace:
            for rows in (later_visits, past):
                workspace.add_visits(rows)
            workspace.add_places(simulated_city.places)
            assert (
                workspace.train(
                    "next", model=model, settings=FAST_TRAINING_SETTINGS.get(model), as_of=cutoff.date()
                )
                .models[0]
                .note
                is None
            )
            workspace.delete_visits(later_visits)
            results.append(workspace.next_places_for_all(at=cutoff))
    assert_frame_equal(*results, check_exact=True)
