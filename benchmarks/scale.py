"""Compare one million simulated visits with ten million, with ten times the users and places in one area.

Usage: python benchmarks/scale.py DIRECTORY [STEP...]

The workspaces are kept in DIRECTORY, so that steps can be repeated. Each step runs in its own process.
"""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import (
    Measurements,
    measure_seconds,
    print_measurements,
    run_in_subprocess,
    start_server_with_client,
)
from simulated import simulate_places, simulate_visits

import sojourn

SCALE_FACTORS = {"small": 1, "large": 10}
VISIT_COUNT, USER_COUNT, PLACE_COUNT, DAY_COUNT = 1_000_000, 10_000, 20_000, 120  # At scale 1.
NEW_DAY_COUNT = 4


def time_command(directory: Path, *arguments: object) -> float:
    argv = [sys.executable, "-m", "sojourn", *map(str, arguments), "-w", directory / "city"]
    return measure_seconds(lambda: subprocess.run(argv, check=True, capture_output=True))


def write_input_files(directory: Path, scale: int) -> Measurements:
    directory.mkdir(parents=True, exist_ok=True)
    simulate_places(PLACE_COUNT * scale).write_parquet(directory / "places.parquet")
    for name, days in {
        "visits": range(DAY_COUNT),
        **{day: range(DAY_COUNT + day, DAY_COUNT + day + 1) for day in range(NEW_DAY_COUNT)},
    }.items():
        visits = simulate_visits(
            VISIT_COUNT * scale * len(days) // DAY_COUNT, USER_COUNT * scale, PLACE_COUNT * scale, days
        )
        visits.write_parquet(directory / f"{name}.parquet")
    return {}


def time_import(directory: Path, scale: int) -> Measurements:
    shutil.rmtree(directory / "city", ignore_errors=True)
    with sojourn.open(directory / "city") as workspace:
        import_seconds = measure_seconds(
            lambda: workspace.import_files(directory / "places.parquet", directory / "visits.parquet")
        )
    return {"seconds": import_seconds, "stored_mb": (directory / "city/sojourn.db").stat().st_size / 2**20}


def time_training(directory: Path, scale: int) -> Measurements:
    with sojourn.open(directory / "city") as workspace:
        return {
            f"{task}_seconds": measure_seconds(lambda task=task: workspace.train(task))
            for task in ("next", "services", "pins")
        }


def time_batch_inference(directory: Path, scale: int) -> Measurements:
    with sojourn.open(directory / "city") as workspace:
        batch_methods = {"next": workspace.next_places_in_parts, "pins": workspace.pins_in_parts}
        return {
            f"{name}_seconds": measure_seconds(
                lambda iter_batches=iter_batches: sum(map(len, iter_batches()))
            )
            for name, iter_batches in batch_methods.items()
        }


def time_queries(directory: Path, scale: int) -> Measurements:
    """Measure the median query latency over 1,000 users."""
    users = [f"user-{user}" for user in np.random.default_rng(0).permutation(USER_COUNT * scale)[:1000]]
    with sojourn.open(directory / "city") as workspace:
        query_methods = {
            "next": workspace.next_places,
            "services": workspace.next_services,
            "pins": workspace.pins,
        }
        return {
            f"{name}_ms": 1e3
            * np.median([measure_seconds(lambda query=query, user=user: query(user)) for user in users])
            for name, query in query_methods.items()
        }


def time_cold_start(directory: Path, scale: int) -> Measurements:
    return {"seconds": np.median([time_command(directory, "next", "user-1") for _ in range(5)])}


def time_daily_imports(directory: Path, scale: int) -> Measurements:
    """Import one day at a time into a copy, while a server handles 50 queries and writes per second."""
    shutil.rmtree(copy_directory := directory / "copy", ignore_errors=True)
    shutil.copytree(directory / "city", copy_directory / "city")
    subprocess.run(["sync"], check=True)
    latencies: dict[str, list[float]] = {"query": [], "write": []}
    import_durations, cold_start_durations, is_importing = [], [], True
    with start_server_with_client(copy_directory / "city") as client, ThreadPoolExecutor() as executor:
        requests = {
            "query": lambda request_index: client.get(f"users/user-{request_index}/next-places"),
            "write": lambda request_index: client.post(
                "visits",
                json={"user": f"live-{request_index}", "place": "place-1", "time": "2025-05-06T12:00:00Z"},
            ),
        }

        def send_requests(name: str) -> None:
            while is_importing:
                latencies[name].append(
                    measure_seconds(lambda: requests[name](len(latencies[name])).raise_for_status())
                )
                time.sleep(0.04)

        futures = [executor.submit(send_requests, name) for name in requests]
        try:
            for day in range(NEW_DAY_COUNT):
                import_durations.append(time_command(copy_directory, "import", directory / f"{day}.parquet"))
                cold_start_durations.append(time_command(copy_directory, "next", "user-1"))
        finally:
            is_importing = False
        for future in futures:
            future.result()
    measurements = {
        "rows": VISIT_COUNT * scale // DAY_COUNT,
        "mean_seconds": np.mean(import_durations),
        "max_seconds": max(import_durations),
    }
    for name, durations in latencies.items():
        measurements |= {
            f"{name}_median_ms": 1e3 * np.median(durations),
            f"{name}_max_ms": 1e3 * max(durations),
        }
    return measurements | {"max_start_seconds": max(cold_start_durations)}


def time_maintenance(directory: Path, scale: int) -> Measurements:
    shutil.rmtree(copy_directory := directory / "copy", ignore_errors=True)
    with sojourn.open(directory / "city") as workspace:
        backup_seconds = measure_seconds(lambda: workspace.backup(copy_directory))
    with sojourn.open(copy_directory) as workspace:
        return {
            "backup_seconds": backup_seconds,
            "forget_seconds": measure_seconds(lambda: workspace.forget("user-1")),
        }


STEPS = {
    "simulate": write_input_files,
    "importing": time_import,
    "training": time_training,
    "batch": time_batch_inference,
    "answer": time_queries,
    "start": time_cold_start,
    "new_days": time_daily_imports,
    "upkeep": time_maintenance,
}


def main(directory: Path, steps: list[str]) -> None:
    print(f"{'':36}{'small':>10}{'large':>10}{'ratio':>8}")
    for step in steps or STEPS:
        small_results, large_results = (
            run_in_subprocess("scale.py", "--one", step, directory / name, scale)
            for name, scale in SCALE_FACTORS.items()
        )
        for name in small_results:
            small_value, large_value = small_results[name], large_results[name]
            cells = f"{small_value:10.2f}{large_value:10.2f}{large_value / small_value:8.2f}"
            print(f"{step:12}{name:24}{cells}", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--one":
        print_measurements(STEPS[sys.argv[2]](Path(sys.argv[3]), int(sys.argv[4])))
    else:
        main(Path(sys.argv[1]), sys.argv[2:])
