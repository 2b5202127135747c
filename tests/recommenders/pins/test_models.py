"""The pins models and their features against reference implementations, on simulated visits."""

import math
from collections import defaultdict
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from support import MONDAY

import sojourn
from sojourn.recommenders.learning.binary_classification import compute_precision_recall_curve
from sojourn.recommenders.pins.daily_interactions import (
    DailyInteractions,
    get_active_users,
    resolve_cutoff_day,
)
from sojourn.recommenders.pins.decay import DecayModel
from sojourn.recommenders.pins.features import FEATURE_NAMES, compute_features

DAY_COUNT = 300
AS_OF = MONDAY.date()
INTERVAL_DAYS_BY_CATEGORY = {"Supermarket": 7, "Hairdresser": 30}


@pytest.fixture(scope="module")
def visits():
    """Simulate periodic visits, short bursts of visits, and occasional visits."""
    rng, records = np.random.default_rng(0), []
    for user in range(120):
        ages = {
            f"{category}-{rng.integers(9)}": np.arange(rng.integers(interval_days), DAY_COUNT, interval_days)
            for category, interval_days in INTERVAL_DAYS_BY_CATEGORY.items()
        }
        ages |= {
            f"Clinic-{n}": rng.integers(DAY_COUNT) + rng.choice(9, 4, replace=False)
            for n in rng.choice(90, 9)
        }
        ages |= {f"Bar-{n}": rng.integers(DAY_COUNT, size=rng.geometric(0.6)) for n in rng.choice(200, 30)}
        records += [
            (
                str(user),
                place,
                place.split("-")[0],
                MONDAY - timedelta(days=int(age) + 1, hours=-int(rng.integers(24))),
            )
            for place, pair_ages in ages.items()
            for age in pair_ages
        ]
    return pl.DataFrame(records, ["user", "place", "category", "time"], orient="row").unique()


@pytest.fixture(scope="module")
def workspace(visits, tmp_path_factory):
    with sojourn.open(tmp_path_factory.mktemp("habits")) as opened_workspace:
        opened_workspace.add_visits(visits)
        yield opened_workspace


@pytest.fixture(scope="module")
def ages(visits):
    ages_by_pair = defaultdict(set)
    for user, place, time in visits["user", "place", "time"].rows():
        ages_by_pair[user, place].add((AS_OF - time.date()).days)
    return ages_by_pair


@pytest.fixture(scope="module")
def evaluation(workspace):
    return workspace.evaluate("pins")


def test_boosted_pins_the_monthly_hairdresser_that_the_decay_rule_misses(workspace):
    shares = {}
    for model in ("decay", "boosted"):
        workspace.train("pins", model=model, activate=True)
        shares[model] = dict(
            workspace.pins(pinned_only=False).group_by("category").agg(pl.mean("pinned")).rows()
        )
    assert min(shares["boosted"][category] for category in INTERVAL_DAYS_BY_CATEGORY) > 0.85
    assert shares["boosted"]["Clinic"] < 0.05
    assert shares["decay"]["Hairdresser"] < 0.1 or shares["decay"]["Clinic"] > 0.5


def test_the_default_rule_is_the_documented_sum(empty_workspace, visits, ages):
    empty_workspace.add_visits(visits)
    empty_workspace.train("pins", as_of=AS_OF - timedelta(DAY_COUNT - 20))
    result = empty_workspace.pins(pinned_only=False, damped=False)
    for user, place, probability, pinned in result["user", "place", "probability", "pinned"].rows():
        total = sum(math.exp(-age / 30) for age in ages[user, place] if age <= 60)
        assert pinned == (total >= 1.5)
        assert probability == pytest.approx(1 / (1 + math.exp(3.2) * total**-0.2 * (1 + total) ** -2.3))
    assert DecayModel()[:2] == (30, 1.5)


def test_features_equal_their_definitions(workspace, ages):
    visit_index = workspace._runtime.copy_index()
    interactions = DailyInteractions.from_visit_index(visit_index, get_active_users(visit_index))
    candidates = interactions.select_candidates(resolve_cutoff_day(visit_index, AS_OF - timedelta(50)), 60)
    features = np.zeros((len(candidates.cutoff_days), len(FEATURE_NAMES)), np.float32)
    compute_features(candidates, interactions.days, interactions.user_activity, (60, 14, 30), features)
    for pair, row in list(zip(candidates.pairs, features, strict=True))[::17]:
        user = interactions.user_ids[int(pair["user"])]
        ages_by_place = {
            place: sorted(age - 50 for age in all_ages if age > 50)
            for (pair_user, place), all_ages in ages.items()
            if pair_user == user
        }
        pair_ages, active_ages = (
            ages_by_place[visit_index.places.ids.ids[pair["place"]]],
            set().union(*ages_by_place.values()),
        )
        visited_ages = [days for days in ages_by_place.values() if days]
        revisit_ages = [age for age in pair_ages if any(14 < age - later <= 44 for later in pair_ages)]
        expected = {
            "decayed_20": sum(math.exp(-age / 20) for age in pair_ages),
            "window_day_count": sum(age <= 60 for age in pair_ages),
            "earlier_day_count": sum(age > 60 for age in pair_ages),
            "window_span_days": max(age for age in pair_ages if age <= 60) - pair_ages[0],
            "days_since_last": pair_ages[0],
            "mean_gap_days": np.diff(pair_ages[:9]).mean() if len(pair_ages) > 1 else -1,
            "decayed_revisits": sum(math.exp(-age / 180) for age in revisit_ages),
            "inactive_days": min(active_ages),
            "recent_active_days": sum(age <= 14 for age in active_ages),
            "active_days_since_last": sum(age < pair_ages[0] for age in active_ages),
            "retained_place_share": (sum(days[-1] - days[0] >= 14 for days in visited_ages) + 1)
            / (len(visited_ages) + 5),
            "places_per_day": sum(age <= 60 for days in visited_ages for age in days)
            / sum(age <= 60 for age in active_ages),
        }
        assert {name: row[FEATURE_NAMES.index(name)] for name in expected} == pytest.approx(
            expected, rel=1e-5
        )


def test_evaluation_metrics_match_the_pins_of_a_trained_workspace(workspace, evaluation, ages):
    assert evaluation.cut_off == date(2025, 2, 15)
    workspace.train("pins", model="segmented", as_of=evaluation.cut_off, activate=True)
    result = workspace.pins(as_of=evaluation.cut_off, pinned_only=False)
    labels = np.array([min(ages[pair]) <= 30 for pair in result["user", "place"].rows()])
    pinned, probabilities = result["pinned"].to_numpy(), result["probability"].to_numpy()
    precision, recall = labels[pinned].mean(), pinned[labels].mean()
    actual = evaluation.metrics.filter(model="segmented", group="all").row(0, named=True)
    assert (actual["precision"], actual["recall"]) == pytest.approx((precision, recall))
    assert actual["f_beta"] == pytest.approx(1.25 * precision * recall / (0.25 * precision + recall))
    expected_average_precision = np.mean(
        [labels[probabilities >= probability - 1e-12].mean() for probability in probabilities[labels]]
    )
    assert (
        actual["average_precision"]
        == pytest.approx(expected_average_precision, abs=1e-6)
        == compute_precision_recall_curve(labels, probabilities).average_precision
    )
    by_activity = evaluation.metrics.filter(pl.col("group").str.ends_with("active"), model="segmented")
    assert by_activity["candidates"].sum() == len(result)


def test_boosted_ranks_best_and_is_calibrated(evaluation):
    average_precision = dict(evaluation.metrics.filter(group="all")["model", "average_precision"].rows())
    assert average_precision["boosted"] > average_precision["segmented"] > average_precision["decay"]
    large_bins = evaluation.calibration.filter(pl.col("count") > 100, model="boosted")
    assert len(large_bins) > 1
    assert (large_bins["predicted"] - large_bins["observed"]).abs().max() < 0.1


def test_damping_reduces_daily_flicker(empty_workspace, simulated_city):
    empty_workspace.add(simulated_city)
    evaluation = empty_workspace.evaluate("pins", window=21, lag=7, control=14)
    undamped, damped = (evaluation.churn.filter(damped=flag)["daily_flicker"].sum() for flag in (False, True))
    assert damped < 0.7 * undamped
