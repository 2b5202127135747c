"""The peer of `next_place.py`: SASRec from RecTools. It runs in its own environment and prints JSON."""

import statistics
import sys
import time

import pandas as pd
from harness import print_measurements
from pytorch_lightning import seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

MAX_RANK = 100
TIMED_QUERY_COUNT = 200


def build_dataset(visits: pd.DataFrame) -> Dataset:
    column_names = {"user": "user_id", "place": "item_id", "time": "datetime"}
    interactions = visits[list(column_names)].rename(columns=column_names).assign(weight=1.0)
    return Dataset.construct(interactions.assign(datetime=interactions["datetime"].dt.tz_localize(None)))


def main(path: str) -> None:
    visits = pd.read_parquet(path)
    context_visits, targets = visits[visits["split"] != "test"], visits[visits["split"] == "test"]
    seed_everything(0, verbose=False)
    model = SASRecModel(n_factors=64, n_blocks=2, session_max_len=100, epochs=40, verbose=0)
    training_dataset = build_dataset(visits[visits["split"] == "train"])
    start_time = time.perf_counter()
    model.fit(training_dataset)
    train_seconds = time.perf_counter() - start_time

    recommendations = model.recommend(
        targets["user"].to_numpy(), build_dataset(context_visits), k=MAX_RANK, filter_viewed=False
    )
    hit_ranks = recommendations.merge(targets, left_on=["user_id", "item_id"], right_on=["user", "place"])[
        "rank"
    ]

    durations = []
    for user in targets["user"][:TIMED_QUERY_COUNT]:
        # RecTools is fastest on a single-user dataset, which is built before timing starts.
        user_dataset = build_dataset(context_visits[context_visits["user"] == user])
        start_time = time.perf_counter()
        model.recommend([user], user_dataset, k=10, filter_viewed=False)
        durations.append(time.perf_counter() - start_time)

    measurements = {
        "hit@1": (hit_ranks <= 1).sum() / len(targets),
        "hit@10": (hit_ranks <= 10).sum() / len(targets),
        "mrr": (1 / hit_ranks).sum() / len(targets),
        "train_s": train_seconds,
        "query_ms": statistics.median(durations) * 1e3,
    }
    print_measurements(measurements)


if __name__ == "__main__":
    main(sys.argv[1])
