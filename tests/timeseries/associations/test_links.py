import numpy as np
import polars as pl
import pytest
from counts import build_series, compute_daily_rates
from scipy import stats

import sojourn
from sojourn.timeseries.associations.links import compute_q_values
from sojourn.timeseries.associations.regression import (
    RegressionTarget,
    estimate_effects,
    select_leading_series,
)

HOUR_COUNT = 24 * 7 * 6


def simulate_linked_counts(links, node_count=10, seed=0, link_end_hour=HOUR_COUNT):
    """Simulate counts with daily seasonality, a latent shock and (source, target, lag, effect) links."""
    rng = np.random.default_rng(seed)
    rates = compute_daily_rates(HOUR_COUNT, node_count, 8)
    counts = np.zeros((HOUR_COUNT, node_count))
    shock = 0.0
    for hour in range(HOUR_COUNT):
        shock = 0.9 * shock + rng.normal(0, 0.1)
        current_rates = rates[hour] * np.exp(shock)
        for source, target, lag, effect in links:
            current_rates[target] += effect * (
                counts[hour - lag, source] if hour < link_end_hour else rates[hour - lag, source]
            )
        counts[hour] = rng.poisson(current_rates)
    return counts


def test_a_chain_yields_its_lags_and_effects_and_no_transitive_link():
    counts = simulate_linked_counts([(0, 1, 2, 0.6), (1, 2, 1, 0.5)])
    counts[:, 2] *= 10
    counts[100:130, 1], counts[:, 9] = np.nan, 3
    links = sojourn.find_associations(build_series(counts), fdr=0.01)
    assert ("n0", "n2") not in links["source", "target"].rows()
    links = links.filter("holds").sort("source")
    assert links["source", "target", "lag"].rows() == [("n0", "n1", 2), ("n1", "n2", 1)]
    np.testing.assert_allclose(links["effect"], [0.6, 5], rtol=0.25)


def test_a_link_absent_from_the_holdout_is_not_confirmed():
    links = sojourn.find_associations(
        build_series(simulate_linked_counts([(0, 1, 1, 0.6)], link_end_hour=700)), fdr=0.01
    )
    assert links["source", "target", "holds"].rows() == [("n0", "n1", False)]


def test_a_negative_link_is_found_between_two_nodes_with_step_numbers():
    noise = np.random.default_rng(0).normal(size=(300, 2))
    noise[3:, 1] -= 0.5 * noise[:-3, 0]
    links = sojourn.find_associations(build_series(noise, range(300), ["007", "7"]))
    assert links["source", "target", "lag"].rows() == [("007", "7", 3)]
    assert links["effect"][0] == pytest.approx(-0.5, abs=0.15)


def test_a_common_shock_and_outliers_cause_few_false_links():
    link_count = 0
    for seed in range(8):
        outliers = np.random.default_rng(seed).pareto(1.2, (HOUR_COUNT, 10))
        link_count += len(
            sojourn.find_associations(build_series(simulate_linked_counts([], seed=seed) + outliers.round()))
        )
    assert link_count <= 2


def test_batched_regressions_equal_individual_weighted_regressions():
    wls = pytest.importorskip("statsmodels.api").WLS
    rng = np.random.default_rng(0)
    controls, candidates = rng.normal(size=(2, 5, 400)).astype(np.float32)
    candidates[1] += candidates[0] + controls[0]
    values = (candidates[0] - candidates[1] + controls[1] + rng.normal(size=400)).astype(np.float32)
    target = RegressionTarget(values, controls, rng.uniform(0.5, 2, 400).astype(np.float32), 0)
    leading_indices, classical_z_scores = select_leading_series(
        target, candidates, candidates**2, np.ones(5, bool)
    )
    assert set(leading_indices[:2]) == {0, 1}
    other_indices = np.setdiff1d(range(5), leading_indices)
    coefficients, z_scores = estimate_effects(target, candidates[leading_indices], candidates[other_indices])
    for coefficient, z_score, row in zip(
        coefficients, z_scores, [*leading_indices, *other_indices], strict=True
    ):
        rows = sorted({*leading_indices, row})
        fit = wls(values, np.vstack([candidates[rows], controls]).T.astype(float), target.weights**2).fit()
        index = rows.index(row)
        assert coefficient == pytest.approx(fit.params[index], abs=1e-4)
        assert z_score == pytest.approx(fit.params[index] / max(fit.bse[index], fit.HC1_se[index]), rel=0.01)
        assert classical_z_scores[row] == pytest.approx(fit.tvalues[index] * (row in other_indices), rel=0.01)


def test_q_values_equal_scipys():
    p_values = np.random.default_rng(0).random(50) ** 3
    np.testing.assert_allclose(compute_q_values(p_values), stats.false_discovery_control(p_values))


def test_constant_series_give_an_empty_table():
    links = sojourn.find_associations(build_series(np.ones((100, 3))))
    assert links.is_empty()
    assert links.schema["source"] == pl.String


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((100, 2), {"max_lag": 0}, "`max_lag` must be an integer"),
        ((100, 2), {"fdr": 5}, "between 0 and 1"),
        ((30, 2), {}, "70 steps"),
        ((100, 1), {}, "two nodes"),
        ((520, 1200), {"max_lag": 48}, "exceed the size limit"),
    ],
)
def test_invalid_link_searches_are_rejected(shape, options, message):
    with pytest.raises(sojourn.SojournError, match=message):
        sojourn.find_associations(build_series(np.ones(shape)), **options)
