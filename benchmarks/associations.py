"""Compare `find_associations` with statsmodels' Granger test on the same pairs of simulated counts.

Usage: python benchmarks/associations.py
"""

import sys
import time
from datetime import datetime, timedelta
from itertools import permutations

import numpy as np
import polars as pl
from harness import measure_best_time, print_comparison, print_measurements, run_in_subprocess

import sojourn

HOUR_COUNT, MAX_LAG, FDR = 8 * 168, 3, 0.05
SMALL_NODE_COUNT, LARGE_NODE_COUNT = 50, 500


def simulate_counts(node_count: int) -> np.ndarray:
    """Simulate counts of shape (hours, nodes), with daily seasonality and a latent common factor.

    Each even node leads the next node by two hours.
    """
    rng = np.random.default_rng(0)
    phases, common_factor, counts = rng.uniform(0, 2, node_count), 0.0, np.zeros((HOUR_COUNT, node_count))
    for hour in range(HOUR_COUNT):
        common_factor = 0.9 * common_factor + rng.normal(0, 0.13)
        rates = 3 * np.exp(np.sin(hour * np.pi / 12 + phases) + common_factor)
        rates[1::2] += 0.25 * counts[hour - 2, ::2]
        counts[hour] = rng.poisson(rates)
    return counts


def score_links(links: set[tuple[int, int]], node_count: int, seconds: float) -> dict[str, float]:
    true_links = {(node, node + 1) for node in range(0, node_count, 2)}
    false_share = len(links - true_links) / max(len(links), 1)
    return {
        "seconds": seconds,
        "recall": len(links & true_links) / len(true_links),
        "false_share": false_share,
    }


def run_sojourn(node_count: int) -> dict[str, float]:
    times = [datetime.fromisoformat("2024-01-01") + timedelta(hours=hour) for hour in range(HOUR_COUNT)]
    wide_table = pl.DataFrame(
        simulate_counts(node_count), schema=list(map(str, range(node_count)))
    ).with_columns(time=pl.Series(times))
    series = wide_table.unpivot(index="time", variable_name="node")
    seconds, links = measure_best_time(lambda: sojourn.find_associations(series, max_lag=MAX_LAG, fdr=FDR))
    return score_links(set(links["source", "target"].cast(pl.Int64).rows()), node_count, seconds)


def run_granger(node_count: int) -> dict[str, float]:
    """Run one joint test of all lags per pair, which is the cheapest call that statsmodels supports."""
    from statsmodels.stats.multitest import fdrcorrection
    from statsmodels.tsa.stattools import grangercausalitytests

    counts, pairs = simulate_counts(node_count), list(permutations(range(node_count), 2))
    start_time = time.perf_counter()
    tests = (grangercausalitytests(counts[:, [target, source]], [MAX_LAG]) for source, target in pairs)
    significance_mask = fdrcorrection([test[MAX_LAG][0]["ssr_ftest"][1] for test in tests], FDR)[0]
    seconds = time.perf_counter() - start_time
    return score_links(
        {pair for pair, is_significant in zip(pairs, significance_mask, strict=True) if is_significant},
        node_count,
        seconds,
    )


JOBS = {
    f"Sojourn, {SMALL_NODE_COUNT}": lambda: run_sojourn(SMALL_NODE_COUNT),
    f"Granger, {SMALL_NODE_COUNT}": lambda: run_granger(SMALL_NODE_COUNT),
    f"Sojourn, {LARGE_NODE_COUNT}": lambda: run_sojourn(LARGE_NODE_COUNT),
}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        print_measurements(JOBS[sys.argv[1]]())
    else:
        measurements = {name: run_in_subprocess("associations.py", name) for name in JOBS}
        print_comparison(measurements)
        sojourn_seconds, granger_seconds, _ = (result["seconds"] for result in measurements.values())
        print(
            f"On {SMALL_NODE_COUNT} nodes Sojourn is {granger_seconds / sojourn_seconds:.0f} times as fast."
        )
