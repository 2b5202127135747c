from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import MONDAY, build_visits, get_recommended_places

import sojourn
from sojourn.index.index_arrays import append_visits
from sojourn.index.visit_index import build_visit_index
from sojourn.recommenders.next_place.candidates import create_query_buffers
from sojourn.recommenders.next_place.query import QUERY_DTYPE, TimeMode, resolve_query
from sojourn.recommenders.next_place.ranker import build_candidate_features
from sojourn.recommenders.next_place.replay import build_replay_queries
from sojourn.recommenders.next_place.training_examples import build_ranking_groups

DAY = timedelta(days=1)


def build_index_with_friends(rows, city):
    visit_index = build_visit_index(rows, city.places)
    visit_index.add_friendships(*city.friends.to_dict(as_series=False).values())
    return visit_index


def build_queries(visit_index, visit_log, indices, mode):
    return build_replay_queries(
        visit_index, visit_log, indices, np.full(len(indices), mode), np.full(len(indices), 0.5)
    )


@pytest.mark.parametrize("mode", TimeMode)
def test_later_visits_do_not_affect_the_features_of_earlier_queries(simulated_city, mode):
    rows = simulated_city.visits.sort("time")
    past, future = rows.head(3000), rows.slice(3000)
    features = []
    for later_visits in (future, future.with_columns(pl.col("place").shuffle(1), pl.col("user").shuffle(2))):
        visit_index = build_index_with_friends(pl.concat([later_visits, past]), simulated_city)
        visit_log = visit_index.get_visit_log()
        queries = build_queries(visit_index, visit_log, np.arange(2800, 3100), mode)
        earlier_groups, later_groups = (
            build_ranking_groups(visit_index, visit_log, query_subset, expected_sample_size=1e9)
            for query_subset in (queries[:199], queries[199:])
        )
        features.append((earlier_groups.features, later_groups.features))
    assert np.array_equal(features[0][0], features[1][0])
    assert not np.array_equal(features[0][1], features[1][1])


def test_training_and_serving_compute_the_same_features(simulated_city):
    visit_index = build_index_with_friends(simulated_city.visits, simulated_city)
    visit_log = visit_index.get_visit_log()
    queries = build_queries(visit_index, visit_log, np.array([5000]), TimeMode.AT)
    training_features = build_ranking_groups(
        visit_index, visit_log, queries, expected_sample_size=1e9
    ).features
    index_arrays = visit_index.create_replay_index(visit_log).index_arrays
    append_visits(index_arrays, visit_log[:5000])
    serving_features = build_candidate_features(
        index_arrays, resolve_query(index_arrays, queries["query"][0]), create_query_buffers()
    )[2]
    assert len(serving_features) > 50
    assert np.array_equal(np.unique(training_features, axis=0), np.unique(serving_features, axis=0))


def test_resolve_query_completes_a_query_without_modifying_it(simulated_city):
    visit_index = build_index_with_friends(simulated_city.visits, simulated_city)
    queries = np.zeros(1, QUERY_DTYPE)
    queries["user"] = user_index = visit_index.get_user_index("1")
    original_bytes = queries.tobytes()
    query = resolve_query(visit_index.index_arrays, queries[0])
    last_visit = visit_index.get_user_visits(user_index)[-1]
    assert (query.time, query.minute, query.last_place) == last_visit[["time", "minute", "place"]].item()
    assert (query.lat, query.lon) == visit_index.places.records[query.last_place][["lat", "lon"]].item()
    assert queries.tobytes() == original_bytes


def test_the_query_time_changes_the_ranking(trained_workspace):
    def get_most_common_category(at):
        return trained_workspace.next_places_for_all(k=1, at=at)["category"].mode().item()

    assert get_most_common_category("2025-03-31 09:15") == "Office"
    assert get_most_common_category("2025-03-31 13:30") == "Restaurant"


def test_a_naive_time_is_local_to_the_last_place_or_to_near(trained_workspace):
    def recommend_places(at, **options):
        return trained_workspace.next_places("1", at=at, **options)

    assert_frame_equal(
        recommend_places("2025-04-01 08:30"), recommend_places(datetime(2025, 4, 1, 6, 30, tzinfo=UTC))
    )
    trained_workspace.add_places({"place": ["a", "b"], "lat": [35.68, 35.69], "lon": [139.76, 139.76]})
    near_tokyo = {"near": (35.68, 139.76)}
    assert_frame_equal(
        recommend_places("2025-04-01 09:00", **near_tokyo),
        recommend_places("2025-04-01T00:00Z", **near_tokyo),
    )
    assert not recommend_places("2025-04-01 09:00", **near_tokyo).equals(
        recommend_places("2025-04-01T09:00Z", **near_tokyo)
    )


def test_too_few_visits_select_the_heuristic_with_a_note(empty_workspace):
    start = MONDAY - 28 * DAY
    for place, hour in (("cafe", 8), ("office", 9), ("gym", 19)):
        empty_workspace.add_visits(
            build_visits("ana", [place] * 28, start=start + timedelta(hours=hour), every=DAY)
        )
    (model,) = empty_workspace.train("next").models
    assert "too little data" in model.note
    assert (
        get_recommended_places(empty_workspace, "ana", k=1)
        == get_recommended_places(empty_workspace, "ana", at="2025-03-31 08:00", k=1)
        == ["cafe"]
    )
    recommendations = empty_workspace.next_places("ana", at="2025-03-31 19:00")
    assert recommendations["place"][0] == "gym"
    assert recommendations["reason"].str.contains("too little data").all()


def test_visits_without_revisits_select_the_heuristic(empty_workspace):
    empty_workspace.add_visits(
        build_visits("ana", [f"p{number}" for number in range(2000)], start=MONDAY - 500 * DAY)
    )
    assert "too little data" in empty_workspace.train().models[0].note
    assert len(empty_workspace.next_places("ana")) == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "`k` must be"),
        ({"k": 2.5}, "`k` must be"),
        ({"at": "soon"}, "'soon' is not a time"),
        ({"at": MONDAY, "now": MONDAY}, "not both"),
        ({"near": (116.3, 39.9)}, "latitude"),
        ({"near": (float("nan"), 0)}, "out of range"),
        ({"near": "here"}, "a latitude and a longitude"),
        ({"radius_m": -1}, "radius"),
        ({"radius_m": 100}, "needs a centre"),
        ({"category": "Bakry"}, "Did you mean 'Bakery'"),
        ({"category": 5}, "No place has the category '5'"),
        ({"history": build_visits("a", ["b"])}, "`user` or `history`"),
    ],
)
def test_an_invalid_option_raises_an_input_error(trained_workspace, options, message):
    with pytest.raises(sojourn.InputError, match=message):
        trained_workspace.next_places("unknown-user", **options)
