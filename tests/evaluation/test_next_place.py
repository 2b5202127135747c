from datetime import timedelta

import polars as pl
import pytest
from support import MONDAY, REAL_DATA_DIRECTORY, build_visits, requires_real_data

import sojourn

SAMPLE_OPTIONS = {"max_targets": 200}


@pytest.fixture(scope="module")
def evaluation(trained_template_directory):
    with sojourn.open(trained_template_directory) as workspace:
        versions = workspace.models()
        yield workspace.evaluate("next")
        assert workspace.models() == versions


def get_metric(table, model, metric="mrr", mode="neither", targets="all", column="value"):
    return table.filter(model=model, metric=metric, mode=mode, targets=targets)[column].item()


def test_ranker_outperforms_each_baseline_and_improves_with_time_context(evaluation):
    for baseline in ("frequent", "markov", "popular"):
        for mode in ("neither", "now", "at"):
            assert get_metric(evaluation.differences, f"ranker - {baseline}", mode=mode, column="low") > 0
    neither, now, at = (
        get_metric(evaluation.metrics, "ranker", mode=mode) for mode in ("neither", "now", "at")
    )
    assert neither < now < at


def test_ranker_probabilities_are_calibrated(evaluation):
    table = evaluation.calibration.filter(model="ranker", offers="first place")
    assert len(table) == 3
    assert (table["predicted"] - table["observed"]).abs().max() < 0.05


def test_repeat_and_new_hits_sum_to_the_total_and_intervals_contain_the_means(evaluation):
    rows = evaluation.metrics.filter(model="ranker", metric="hit@10", mode="at")
    total_hits, repeat_hits, new_hits = (rows["count"] * rows["value"]).to_list()
    assert total_hits == pytest.approx(repeat_hits + new_hits)
    assert (rows["low"] < rows["value"]).all()
    assert (rows["value"] < rows["high"]).all()


def test_metrics_match_hand_computed_values(empty_workspace):
    for user, last_place in (("first", "a"), ("second", "b"), ("unseen", "z")):
        empty_workspace.add_visits(build_visits(user, ["a", "a", "a", "b", "b", "c", last_place]))
    evaluation = empty_workspace.evaluate(split="last")
    metric_values = [
        get_metric(evaluation.metrics, "frequent", metric) for metric in ("hit@1", "hit@5", "map@5", "mrr")
    ]
    assert metric_values == pytest.approx([1 / 3, 2 / 3, 0.5, 0.5])
    assert get_metric(evaluation.metrics, "frequent", targets="new") == 0
    assert evaluation.steps["rows"].to_list() == [21, 18, 3, 1]
    assert evaluation.notes == [
        "ranker: simple model: too little data to train",
        "The confidence intervals are unreliable: they resample users, and the test set has 3.",
    ]


def test_steps_report_the_row_count_after_each_filter(empty_workspace):
    empty_workspace.add_visits(build_visits("regular", ["cafe"] * 20))
    empty_workspace.add_visits(
        build_visits("tourist", ["cafe", "cafe", *map(str, range(100))], start=MONDAY + timedelta(minutes=1))
    )
    steps = empty_workspace.evaluate(min_place_visits=10, min_user_visits=5).steps
    assert steps["rows"].to_list() == [122, 22, 20, 18, 2, 0]
    with pytest.raises(sojourn.TooLittleDataError, match="122 visits in the workspace; 0 at places"):
        empty_workspace.evaluate(min_place_visits=99)


def test_exported_training_visits_precede_the_test_visits(trained_workspace, simulated_city):
    split = trained_workspace.split(**SAMPLE_OPTIONS)
    assert split["visit"].n_unique() == len(simulated_city.visits)
    assert split.filter(split="train")["time"].max() < split.filter(split="test")["time"].min()
    assert split.filter("target")["split"].to_list() == ["test"] * 200


def test_external_predictions_are_scored_with_the_same_metrics(trained_workspace, tmp_path):
    correct_predictions = (
        trained_workspace.split(**SAMPLE_OPTIONS).filter("target").select("visit", "place", score=0.5)
    )
    wrong_predictions = correct_predictions.with_columns(place=pl.lit("nowhere"))
    # 50 targets at rank 1, 50 at rank 2, 50 tied with a wrong place, and 50 without a prediction.
    pl.concat(
        [
            correct_predictions[:150],
            wrong_predictions[50:100].with_columns(score=0.9),
            wrong_predictions[100:150],
        ]
    ).write_csv(tmp_path / "predictions.csv")
    evaluation = trained_workspace.evaluate(
        models=["frequent"], predictions=tmp_path / "predictions.csv", **SAMPLE_OPTIONS
    )
    assert get_metric(evaluation.metrics, "predictions", "hit@1") == 0.25
    assert get_metric(evaluation.metrics, "predictions") == 0.5
    difference = get_metric(evaluation.differences, "predictions - frequent")
    assert difference == pytest.approx(0.5 - get_metric(evaluation.metrics, "frequent"))
    with pytest.raises(sojourn.InputError, match="do not refer to a test visit"):
        trained_workspace.evaluate(predictions=correct_predictions, split="last")


def test_unseen_place_is_a_miss_for_external_predictions(empty_workspace):
    for user, last_place in (("a", "cafe"), ("b", "unseen")):
        empty_workspace.add_visits(build_visits(user, ["cafe", last_place]))
    oracle = empty_workspace.split(split="last").filter("target").select("visit", "place", rank=1)
    assert (
        get_metric(empty_workspace.evaluate(split="last", predictions=oracle).metrics, "predictions") == 0.5
    )


def test_intervals_resample_users_not_targets(empty_workspace):
    for user in "ab":
        empty_workspace.add_visits(
            build_visits(user, ["cafe" if user == "a" else f"new-{step}" for step in range(500)])
        )
    metrics = empty_workspace.evaluate(models=["frequent"]).metrics
    assert [get_metric(metrics, "frequent", column=name) for name in ("low", "value", "high")] == [0, 0.5, 1]


@requires_real_data
def test_ranker_outperforms_the_frequency_baseline_on_real_check_ins(empty_workspace):
    empty_workspace.add_visits(
        pl.read_parquet(REAL_DATA_DIRECTORY / "checkins" / "nyc-trajectories.parquet").head(20_000)
    )
    assert get_metric(empty_workspace.evaluate().differences, "ranker - frequent", column="low") > 0.02
