"""Compare one single-threaded Dask worker with two, on simulated data.

Usage: python benchmarks/cluster.py [--small] [stays] [matching] [import] [pins] [next]

Each time is the minimum of several warm runs, from connecting to the last row. `stays` and `import` read a
directory of Parquet files; `pins` and `next` read a visit index in memory. `matching` is the import's
detection and matching without the database, which only the client accesses. The scheduler runs in the
client's process, so the client's CPU time includes it.
"""

import os

# The libraries read these variables on import. Workers inherit them.
os.environ.update({f"{name}_THREADS": "1" for name in ("POLARS_MAX", "OMP_NUM", "OPENBLAS_NUM", "MKL_NUM")})

import logging
import platform
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pins
import polars as pl
import services
from distributed import Client, LocalCluster
from simulated import build_index_from_frame
from threadpoolctl import threadpool_info

import sojourn
from sojourn.core.reports import Report
from sojourn.execution.executors import open_executor
from sojourn.execution.transport import consume_handle
from sojourn.index.visit_index import build_visit_index
from sojourn.io.options import ReadConfig
from sojourn.io.reading import Data
from sojourn.mobility.detection import DetectionConfig, detect_movement_in_files
from sojourn.mobility.detectors import RobustDetector
from sojourn.mobility.trajectory import STAY_DTYPE
from sojourn.mobility.user_partitions import iter_trajectories, partition_fixes
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_place.batch_inference import BatchInputs, recommend_for_all_users
from sojourn.recommenders.next_place.recommender import NextPlaceRecommender
from sojourn.recommenders.next_place.request import NextPlaceRequest
from sojourn.recommenders.pins.batch_inference import recommend_pins
from sojourn.recommenders.pins.recommender import PinRecommender
from sojourn.recommenders.pins.request import PinRequest
from sojourn.storage.dirty_markers import DirtyMarker
from sojourn.timeline import serialization
from sojourn.timeline.catalogue import Catalogue
from sojourn.timeline.derivation import TimelineInputs
from sojourn.timeline.refresh import derive_timeline_group
from sojourn.workspace import pin_serving

REPEAT_COUNT = 2
SMALL_SCALE = 0.05

Job = Callable[[str, Path], int]  # Takes a scheduler address and an output path; returns the row count.


@cache
def get_simulated_city() -> Data:
    return sojourn.simulate_city(people=0, phones=50, days=28, venues=2000)


def write_fixes(directory: Path, copy_count: float) -> None:
    """Write `copy_count` files of the same simulated fixes, each with different user ids."""
    directory.mkdir()
    for copy_index in range(max(round(copy_count), 1)):
        get_simulated_city().fixes.with_columns(pl.col("user") + f"-{copy_index}").write_parquet(
            directory / f"{copy_index}.parquet"
        )


def build_stays_job(directory: Path, scale: float) -> Job:
    write_fixes(directory, 120 * scale)
    config = DetectionConfig(RobustDetector(), stays_only=True)
    return lambda address, output_path: detect_movement_in_files(
        [directory], config, ReadConfig(), address, {"stays": output_path}
    )[0].row_counts["stays"]


def build_matching_job(_: Path, scale: float) -> Job:
    places = build_visit_index(
        get_simulated_city().visits.clear(), get_simulated_city().places.filter(pl.col("category") != "Home")
    ).places
    report = Report("", "")
    trajectories = (
        trajectory
        for partition in partition_fixes(get_simulated_city().fixes, ReadConfig(), report)
        for trajectory in iter_trajectories(partition, report)
    )
    group = [
        TimelineInputs(DirtyMarker(user, 1, True), trajectory, np.zeros(0, STAY_DTYPE), [], {}, [], [])
        for user, trajectory in trajectories
    ]

    def run_job(address: str, _: Path) -> int:
        with open_executor(address) as executor:
            transport = executor.transport
            catalogue = transport.send_value(Catalogue.from_places(places), serialization.CATALOGUE_CODEC)
            group_handles = (
                transport.send_value(group, serialization.INPUTS_CODEC)
                for _ in range(max(round(24 * scale), 1))
            )
            results = executor.run_tasks(
                partial(derive_timeline_group, group_handle, catalogue, transport)
                for group_handle in group_handles
            )
            return sum(len(timeline.stays) for _, result in results for timeline in consume_handle(result))

    return run_job


def build_import_job(directory: Path, scale: float) -> Job:
    write_fixes(directory, 5 * scale)

    def run_job(address: str, output_path: Path) -> int:
        with sojourn.open(output_path) as workspace:
            workspace.add_places(get_simulated_city().places)
            return workspace.import_files(directory, cluster=address).fixes

    return run_job


def build_pins_job(_: Path, scale: float) -> Job:
    rng = np.random.default_rng(0)
    training_index = build_index_from_frame(
        pins.simulate_pair_visits(100_000, pins.DAY_COUNT, rng), pins.PLACE_COUNT
    )
    recommender = PinRecommender.fit(
        "boosted",
        pin_serving.build_pin_inputs(training_index, None, None, []).interactions,
        pins.CUTOFF_DAY,
        TrainingConfig(),
    )
    visit_index = build_index_from_frame(
        pins.simulate_pair_visits(int(4e6 * scale), 60, rng), pins.PLACE_COUNT
    )
    return lambda address, output_path: recommend_pins(
        recommender, pin_serving.build_pin_inputs(visit_index, None, None, []), PinRequest(), address
    ).write(output_path)


def build_next_place_job(_: Path, scale: float) -> Job:
    training_index, visit_index = (
        build_index_from_frame(*services.simulate_routine_visits(user_count))
        for user_count in (200, int(20_000 * scale))
    )
    recommender = NextPlaceRecommender.fit(
        "ranker", training_index, training_index.get_visit_log(), TrainingConfig()
    )
    return lambda address, output_path: recommend_for_all_users(
        BatchInputs(visit_index.copy_index(), recommender), NextPlaceRequest(), address
    ).write(output_path)


JOB_BUILDERS = {
    "stays": build_stays_job,
    "matching": build_matching_job,
    "import": build_import_job,
    "pins": build_pins_job,
    "next": build_next_place_job,
}


def get_max_thread_count() -> int:
    return max([pl.thread_pool_size(), *(pool["num_threads"] for pool in threadpool_info())])


def time_job(job: Job, worker_count: int, directory: Path) -> tuple[float, float, float, int]:
    """Return the fastest warm run's wall time, client CPU time and worker CPU time (s), and its row count."""
    cluster_options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    cluster_options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    runs = []
    with (
        LocalCluster(
            n_workers=worker_count, threads_per_worker=1, memory_limit=0, **cluster_options
        ) as cluster,
        Client(cluster) as client,
    ):

        def read_clocks() -> np.ndarray:
            return np.array(
                [time.perf_counter(), time.process_time(), sum(client.run(time.process_time).values())]
            )

        for _ in range(1 + REPEAT_COUNT):
            with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
                start_times, row_count = (
                    read_clocks(),
                    job(cluster.scheduler_address, Path(temporary_directory, "output")),
                )
                runs.append((*(read_clocks() - start_times).tolist(), row_count))
        assert set(client.run(get_max_thread_count).values()) == {1}
    return min(runs[1:])


def main(job_names: list[str], scale: float) -> None:
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    headers = ("rows", "one_worker_s", "two_workers_s", "speedup", "client_cpu_s", "workers_cpu_s")
    print(f"{'':8}", *(f"{header:>14}" for header in headers))
    for name in job_names:
        with tempfile.TemporaryDirectory() as directory:
            job = JOB_BUILDERS[name](Path(directory, "input"), scale)
            (one_worker_seconds, *_, row_count), (two_worker_seconds, *cpu_seconds, two_worker_row_count) = (
                time_job(job, worker_count, Path(directory)) for worker_count in (1, 2)
            )
        assert row_count == two_worker_row_count
        cells = (
            f"{value:14.2f}"
            for value in (
                one_worker_seconds,
                two_worker_seconds,
                one_worker_seconds / two_worker_seconds,
                *cpu_seconds,
            )
        )
        print(f"{name:8} {row_count:14,}", *cells, flush=True)


if __name__ == "__main__":
    if set(sys.argv[1:]) - {*JOB_BUILDERS, "--small"}:
        sys.exit(__doc__)
    main(
        [name for name in JOB_BUILDERS if name in sys.argv] or list(JOB_BUILDERS),
        SMALL_SCALE if "--small" in sys.argv else 1,
    )
