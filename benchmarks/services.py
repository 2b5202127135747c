"""Measure the scaling and recall of the similar-user search, and the latency of next-category queries.

Usage: python benchmarks/services.py [CHECKINS.parquet]

Scaling is measured on simulated users. The other measurements use the file, or else the simulated city.
"""

import statistics
import sys
import tempfile
import time

import numpy as np
import polars as pl
from harness import print_comparison, print_measurements, run_in_subprocess
from simulated import build_index_from_frame

import sojourn
from sojourn.core.local_time import DAY_US, HOUR_US
from sojourn.recommenders.similarity import search
from sojourn.recommenders.similarity.neighbours import UserNeighbours
from sojourn.recommenders.similarity.user_vectors import UserVectors, build_trigram_vectors

VISITS_PER_USER, ANCHOR_PLACE_COUNT, PLACES_PER_DISTRICT, USERS_PER_DISTRICT = 60, 6, 200, 100


def simulate_routine_visits(user_count: int) -> tuple[pl.DataFrame, int]:
    """Simulate users who cycle through popular places of a district, with 25% of the visits at random.

    Returns:
        The visits and the number of places.
    """
    rng, shape = np.random.default_rng(0), (user_count, VISITS_PER_USER)
    anchor_places = rng.zipf(1.4, (user_count, ANCHOR_PLACE_COUNT))[
        :, np.arange(VISITS_PER_USER) % ANCHOR_PLACE_COUNT
    ]
    places = np.where(rng.random(shape) < 0.75, anchor_places, rng.zipf(1.2, shape)) % PLACES_PER_DISTRICT
    places += np.arange(user_count)[:, None] // USERS_PER_DISTRICT * PLACES_PER_DISTRICT
    times = (
        20_000 * DAY_US
        + np.arange(VISITS_PER_USER) * 4 * HOUR_US
        + rng.integers(6 * HOUR_US, size=(user_count, 1))
    )
    visits = {
        "user": np.arange(user_count).repeat(VISITS_PER_USER),
        "place": places.ravel(),
        "time": times.ravel(),
    }
    return pl.DataFrame(visits), int(places.max()) + 1


def compute_neighbour_recall(user_vectors: UserVectors) -> float:
    """Compute the recall of the ten nearest neighbours with capped posting lists, for up to 1,000 users."""
    user_count, sample_size = len(user_vectors.user_id_hashes), min(len(user_vectors.user_id_hashes), 1000)
    top_similarities = []
    for max_postings in (user_count, search.MAX_POSTINGS_PER_ITEM):
        neighbours, similarities = (
            np.zeros((sample_size, search.MAX_NEIGHBOURS), np.int32),
            np.zeros((sample_size, search.MAX_NEIGHBOURS), np.float32),
        )
        search.search_user_range(
            user_vectors,
            search.build_inverted_index(user_vectors, max_postings),
            0,
            sample_size,
            neighbours,
            similarities,
        )
        top_similarities.append(similarities[:, :10])
    exact_similarities, capped_similarities = top_similarities
    is_recalled = (capped_similarities >= exact_similarities[:, -1:]) & (capped_similarities > 0)
    return float(is_recalled.sum() / (exact_similarities > 0).sum())


def time_neighbour_search(user_count: int) -> None:
    warmup_index = build_index_from_frame(*simulate_routine_visits(100))
    UserNeighbours.from_user_vectors(
        build_trigram_vectors(warmup_index.index_arrays, warmup_index.get_visit_log())
    )
    visit_index = build_index_from_frame(*simulate_routine_visits(user_count))
    visit_log, durations = visit_index.get_visit_log(), []
    for _ in range(2):
        start_time = time.perf_counter()
        UserNeighbours.from_user_vectors(build_trigram_vectors(visit_index.index_arrays, visit_log))
        durations.append(time.perf_counter() - start_time)
    print_measurements(
        {
            "seconds": min(durations),
            "recall": compute_neighbour_recall(build_trigram_vectors(visit_index.index_arrays, visit_log)),
        }
    )


def time_queries(path: str | None) -> None:
    with tempfile.TemporaryDirectory() as directory, sojourn.open(directory) as workspace:
        workspace.add(sojourn.read(path) if path else sojourn.simulate_city())
        workspace.train(model="ranker")
        visit_index, durations_by_query = (
            workspace._runtime.copy_index(),
            {workspace.next_places: [], workspace.next_services: []},
        )
        for user in visit_index.users.ids[1:1000] * 2:
            for query, query_durations in durations_by_query.items():
                start_time = time.perf_counter()
                query(user)
                query_durations.append(time.perf_counter() - start_time)
    next_place_ms, next_category_ms = (
        statistics.median(query_durations) * 1e3 for query_durations in durations_by_query.values()
    )
    print(
        f"Next-category query: {next_category_ms:.2f} ms, "
        f"{next_category_ms / next_place_ms:.2f} times a next-place query ({next_place_ms:.2f} ms)"
    )
    recall = compute_neighbour_recall(
        build_trigram_vectors(visit_index.index_arrays, visit_index.get_visit_log())
    )
    print(f"Neighbour recall on these users: {recall:.3f}")


def main(path: str | None) -> None:
    # These run first, because a child process inherits its parent's peak memory.
    results = {
        f"{user_count:,} users": run_in_subprocess("services.py", "--growth", user_count)
        for user_count in (10_000, 100_000)
    }
    print_comparison(results)
    small_seconds, large_seconds = (measurements["seconds"] for measurements in results.values())
    print(f"Ten times the users take {large_seconds / small_seconds:.1f} times as long")
    time_queries(path)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--growth"]:
        time_neighbour_search(int(sys.argv[2]))
    else:
        main(sys.argv[1] if sys.argv[1:] else None)
