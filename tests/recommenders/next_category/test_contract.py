"""The contract that every next-category model satisfies."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import CENTRE, build_visits, run_sojourn

import sojourn
from sojourn.recommenders.registry import list_model_names

MODEL_NAMES = list_model_names("services")
CENTRE_COLUMNS = {"lat": CENTRE[0], "lon": CENTRE[1]}
MORNING = "2025-03-31 08:45"


@pytest.fixture(scope="session")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("services") / "city"
    with sojourn.open(directory) as workspace:
        workspace.add(sojourn.simulate_city(people=50, venues=300))
        for model in MODEL_NAMES:
            assert workspace.train("services", model=model).models[0].note is None
    return directory


@pytest.fixture
def workspace_directory(trained_directory, tmp_path):
    return shutil.copytree(trained_directory, tmp_path / "city")


@pytest.fixture(params=MODEL_NAMES)
def workspace(trained_workspace, request):
    trained_workspace.activate(MODEL_NAMES.index(request.param) + 1)
    return trained_workspace


def flatten_places(recommendations):
    return (
        recommendations.select("category", "places").explode("places", empty_as_null=False).unnest("places")
    )


def get_all_places(workspace, user, **options):
    return flatten_places(workspace.next_services(user, k=100, places=100, **options))


def get_probability(workspace, user, category, **options):
    return workspace.next_services(user, k=100, **options).filter(category=category)["probability"].item()


@pytest.mark.parametrize("time_options", [{}, {"at": MORNING}, {"now": MORNING}])
def test_categories_are_distinct_and_sorted_and_list_their_own_places(workspace, time_options):
    recommendations = workspace.next_services("1", k=100, **time_options)
    assert recommendations.columns[:4] == ["category", "probability", "reason", "places"]
    assert recommendations["category"].n_unique() == len(recommendations) > 5
    assert recommendations["probability"].is_sorted(descending=True)
    assert recommendations["probability"].min() > 0
    assert 0.5 < recommendations["probability"].sum() < 1.0001
    assert recommendations["places"].list.len().is_between(1, 3).all()
    category_by_place = dict(workspace.visits()["place", "category"].rows())
    assert all(
        category_by_place.get(place, category) == category
        for category, place in flatten_places(recommendations)["category", "place"].rows()
    )
    assert_frame_equal(workspace.next_services("1", **time_options), recommendations.head(3))


def test_a_private_place_is_recommended_only_to_its_visitors(workspace):
    for user in "234":
        workspace.add_visits(
            build_visits(user, ["retreat"] * 9, category="Cabin", private=True, **CENTRE_COLUMNS)
        )
    assert "retreat" in get_all_places(workspace, "2")["place"]
    for options in ({}, {"near": CENTRE}):
        places = get_all_places(workspace, "1", **options)
        assert "Cabin" not in places["category"]
        assert places.filter(category="Home")["place"].to_list() == ["home-1"]
    assert "Home" not in get_all_places(workspace, "unknown-user", near=CENTRE)["category"]


def test_skip_home_and_work_excludes_those_categories(workspace):
    workspace.add_places(
        {"place": ["post"], "category": ["Post Office"], "lat": [CENTRE[0]], "lon": [CENTRE[1]]}
    )
    all_categories, filtered_categories = (
        set(get_all_places(workspace, "1", skip_home_and_work=skip)["category"]) for skip in (False, True)
    )
    assert all_categories - filtered_categories == {"Home", "Office"}
    assert len(workspace.next_services("1", skip_home_and_work=True)) == 3


def test_places_are_open_and_within_range(workspace):
    workspace.add_places(
        {
            "place": ["near", "further", "shut"],
            "category": ["Fuel"] * 3,
            "lat": [48.851, 48.86, 48.85],
            "lon": [2.35] * 3,
            "closed": [False, False, True],
        }
    )
    assert "Fuel" not in get_all_places(workspace, "1")["category"]
    for user in ("1", "unknown-user"):
        places = get_all_places(workspace, user, near=(48.85, 2.35))
        assert places["category", "place", "distance_m"].rows() == [
            ("Fuel", "near", 111),
            ("Fuel", "further", 1112),
        ]
    assert get_all_places(workspace, "1", near=(48.85, 2.35), radius_m=500)["place"].to_list() == ["near"]
    assert workspace.next_services("1", near=(0, 0)).schema == workspace.next_services("1").schema


def test_a_user_and_a_category_added_after_training_are_ranked(workspace):
    workspace.add_visits(build_visits("newcomer", ["pump"] * 8, category="Fuel", **CENTRE_COLUMNS))
    recommendations = workspace.next_services("newcomer")
    assert flatten_places(recommendations)["category", "place"].row(0) == ("Fuel", "pump")
    assert recommendations["reason"].str.starts_with("New user, going by 8 visits so far").all()


def test_feedback_affects_only_that_user_and_applies_across_processes(workspace, workspace_directory):
    first_category, second_category = workspace.next_services("1", k=2, record=True)["category"]
    initial_probabilities, other_user_recommendations = (
        [get_probability(workspace, "1", category) for category in (first_category, second_category)],
        workspace.next_services("2"),
    )
    with sojourn.open(workspace_directory) as other_workspace:
        other_workspace.give_feedback("1", second_category, accepted=True)
        assert get_probability(workspace, "1", second_category) > initial_probabilities[1]
        other_workspace.give_feedback("1", first_category.upper(), accepted=False)
    assert get_probability(workspace, "1", first_category) < 0.7 * initial_probabilities[0]
    assert_frame_equal(workspace.next_services("2"), other_user_recommendations)
    after_first_dismissal = workspace.next_services("1")
    workspace.give_feedback("1", first_category, accepted=False)
    assert_frame_equal(workspace.next_services("1"), after_first_dismissal)


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("record_options", [None, {}, {"now": "now"}])
def test_undated_feedback_applies_without_decay(trained_workspace, is_live, record_options):
    def compute_odds():
        probabilities = (
            get_probability(trained_workspace, "1", "Bar", **options) for options in ({}, {"now": "now"})
        )
        return [probability / (1 - probability) for probability in probabilities]

    trained_workspace.activate(MODEL_NAMES.index("frequent") + 1)
    if is_live:
        for user in "123":
            trained_workspace.add_visits(
                build_visits(user, ["venue-1"], datetime.now(UTC) - timedelta(days=3))
            )
    if record_options is not None:
        trained_workspace.next_services("1", k=100, record=True, **record_options)
    initial_odds = compute_odds()
    for accepted, factor in ((False, 0.1), (False, 0.1), (True, 2)):
        trained_workspace.give_feedback("1", "Bar", accepted=accepted)
        assert compute_odds() == pytest.approx([factor * odds for odds in initial_odds], rel=0.01)


def test_a_much_later_impression_does_not_affect_feedback(trained_workspace):
    trained_workspace.give_feedback("1", "Bar", accepted=False)
    dismissed_probability = get_probability(trained_workspace, "1", "Bar")
    trained_workspace.next_services("1", at="2025-09-01 09:00", k=1, record=True)
    assert get_probability(trained_workspace, "1", "Bar") == dismissed_probability


def test_a_users_private_categories_are_hidden_from_other_users(trained_workspace):
    initial_recommendations = trained_workspace.next_services("2")
    trained_workspace.add_own_visits(build_visits("a", ["x"], category="Fertility clinic"))
    assert_frame_equal(trained_workspace.next_services("2"), initial_recommendations, rel_tol=1e-3)
    trained_workspace.add_visits(build_visits("a", ["y"], category="Fertility clinic", private=True))
    with pytest.raises(sojourn.InputError, match=r"category 'fertility'\.$"):
        trained_workspace.give_feedback("2", "fertility", accepted=True)


def test_the_ranker_uses_the_time_of_day_and_names_no_other_user(trained_workspace):
    results = [trained_workspace.next_services(str(user), at=MORNING, k=9) for user in range(1, 51)]
    assert sum(recommendations["category"][0] in ("Office", "Café") for recommendations in results) > 40
    for reason in set(pl.concat(results)["reason"]):
        assert not any(map(str.isdigit, reason)) or reason.startswith("You have been to such a place")


def test_visits_after_as_of_do_not_affect_the_model(tmp_path, simulated_city, monkeypatch):
    monkeypatch.setattr("sojourn.recommenders.next_category.ranker.MIN_SCORER_TRAINING_VISITS", 100)
    cutoff = datetime(2025, 1, 26, 23, tzinfo=UTC)  # Midnight in the city.
    past, future = (
        simulated_city.visits.filter(pl.col("time") < cutoff),
        simulated_city.visits.filter(pl.col("time") >= cutoff),
    )
    results = []
    for name, later_visits in (("one", future), ("other", future.with_columns(pl.col("user").shuffle(1)))):
        with sojourn.open(tmp_path / name) as workspace:
            workspace.add_places(simulated_city.places)
            workspace.add_visits(pl.concat([later_visits, past]))
            workspace.train("services", as_of="2025-01-27")
            workspace.delete_visits(later_visits)
            results.append((workspace.next_services("1", k=9), workspace.congenial_users("1")))
            assert workspace._runtime.active_models.get_model(
                "services", workspace._database.get_status()
            ).model.scorer
    for expected, actual in zip(*results, strict=True):
        assert_frame_equal(expected, actual, check_exact=True)


def test_a_workspace_without_categories_raises_too_little_data(empty_workspace):
    empty_workspace.add_visits(build_visits("ana", ["cafe", "gym"]))
    assert "`category` column" in empty_workspace.train().skipped["services"]
    for call in (lambda: empty_workspace.train("services"), lambda: empty_workspace.next_services("ana")):
        with pytest.raises(sojourn.TooLittleDataError, match="no visited place has a category"):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda workspace: workspace.give_feedback("1", "Bars", accepted=True), "Did you mean 'Bar'"),
        (lambda workspace: workspace.next_services(near=CENTRE, record=True), "recorded for a user"),
        (lambda workspace: workspace.next_services("1", places=0), "from 1 to 100"),
        (lambda workspace: workspace.next_services("unknown-user", radius_m=5), "needs a centre"),
        (lambda workspace: workspace.congenial_users("nobody"), "no user 'nobody'"),
    ],
)
def test_an_invalid_argument_raises_an_input_error(trained_workspace, call, message):
    with pytest.raises(sojourn.InputError, match=message):
        call(trained_workspace)


def test_the_commands_agree_with_the_library(trained_workspace, workspace_directory, tmp_path):
    run_sojourn("feedback", "1", "-w", workspace_directory, "--dismiss", "office")
    command = [
        "services",
        "1",
        "-w",
        workspace_directory,
        "--at",
        MORNING,
        "--json",
        "-o",
        tmp_path / "places.geojson",
    ]
    recommendations = trained_workspace.next_services("1", at=MORNING)
    assert json.loads(run_sojourn(*command, TZ="Australia/Sydney").stdout) == recommendations.to_dicts()
    assert len(json.loads((tmp_path / "places.geojson").read_text())["features"]) == len(
        flatten_places(recommendations)
    )
    output = json.loads(run_sojourn("congenial", "1", "-w", workspace_directory, "--json").stdout)
    assert output["users"] == trained_workspace.congenial_users("1").to_dicts() != []


def test_the_evaluation_scores_every_model(empty_workspace, simulated_city, tmp_path):
    rows = simulated_city.visits.sort("time").head(4000)
    empty_workspace.add_places(simulated_city.places)
    empty_workspace.add_visits(rows)
    command = ["evaluate", "services", "-w", tmp_path / "empty", "--json", "--plot", tmp_path / "plot.png"]
    metrics = pl.DataFrame(json.loads(run_sojourn(*command).stdout)["metrics"])
    recall = dict(metrics.filter(n=1)["model", "recall"].rows())
    assert recall["ranker, time given"] > recall["ranker"] > recall["frequent"]
    assert set(recall) > {"congenial", "congenial, no acceptance", "cosine", "pathsim"}
    assert (metrics["precision"] * metrics["n"] - metrics["recall"]).abs().max() < 1e-9
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")

    split, hits = empty_workspace.split(), []
    for row in split.filter("target").iter_rows(named=True):
        earlier_visits = split.filter(pl.col("time") < row["time"], user=row["user"])
        hits.append(earlier_visits["category"].mode().to_list() == [row["category"]])
    assert recall["frequent"] == pytest.approx(sum(hits) / len(hits), abs=0.03)


def test_nearby_search_in_a_large_catalogue_equals_the_full_scan(workspace, monkeypatch):
    expected = [workspace.next_services(str(user), at=MORNING, places=2) for user in range(1, 20)]
    monkeypatch.setattr("sojourn.recommenders.next_category.place_selection.LARGE_CATALOGUE_THRESHOLD", 0)
    for user, expected_table in enumerate(expected, 1):
        assert_frame_equal(workspace.next_services(str(user), at=MORNING, places=2), expected_table)
