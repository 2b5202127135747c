"""Compare the ranker with SASRec: accuracy, training time and query latency.

Usage: python benchmarks/next_place.py CHECKINS.parquet

The file has the columns of a table of visits, and `split` (train, val or test) with one test row per user.
Both models train on the train rows and add the val rows as context. Neither gets the test visit's time.
"""

import statistics
import sys
import tempfile
import time

import numpy as np
import polars as pl
from harness import print_comparison, print_measurements, run_in_subprocess

import sojourn

MAX_RANK = 100


def compile_kernels() -> None:
    """Fill the kernel cache, so that this one-time cost is outside the measured process."""
    with tempfile.TemporaryDirectory() as directory, sojourn.open(directory) as workspace:
        workspace.add(sojourn.simulate_city(people=20))
        workspace.train()
        workspace.next_places_for_all(k=1000)


def run_ranker(path: str) -> None:
    visits = pl.read_parquet(path)
    with tempfile.TemporaryDirectory() as directory, sojourn.open(directory) as workspace:
        workspace.add_visits(visits.filter(split="train"))
        start_time = time.perf_counter()
        workspace.train("next")
        train_seconds = time.perf_counter() - start_time
        workspace.add_visits(visits.filter(split="val"))

        ranks, durations = [], []
        for user, place in visits.filter(split="test")["user", "place"].rows():
            start_time = time.perf_counter()
            workspace.next_places(user, k=10)
            durations.append(time.perf_counter() - start_time)
            rank = workspace.next_places(user, k=MAX_RANK)["place"].index_of(place)
            ranks.append(np.inf if rank is None else rank + 1)
    accuracy = {f"hit@{k}": np.mean(np.array(ranks) <= k) for k in (1, 10)} | {
        "mrr": np.mean(1 / np.array(ranks))
    }
    print_measurements(accuracy | {"train_s": train_seconds, "query_ms": statistics.median(durations) * 1e3})


def main(path: str) -> None:
    compile_kernels()
    ranker, sasrec = (
        run_in_subprocess("next_place.py", path, "ranker"),
        run_in_subprocess("sasrec_peer.py", path, peer="next"),
    )
    print_comparison({"ranker": ranker, "SASRec": sasrec})
    training_speedup, query_speedup = (sasrec[name] / ranker[name] for name in ("train_s", "query_ms"))
    print(
        f"MRR {ranker['mrr'] / sasrec['mrr']:.2f} times, "
        f"training {training_speedup:.1f} times as fast, queries {query_speedup:.1f} times as fast"
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    (run_ranker if sys.argv[2:] else main)(sys.argv[1])
