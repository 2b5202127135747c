"""Stay detection on data frames and files, in local threads or on a cluster."""

import logging
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from sojourn.core import progress
from sojourn.core.errors import InputError
from sojourn.core.keywords import validate_keywords_with
from sojourn.core.reports import Report, Reports
from sojourn.core.tables import FIXES
from sojourn.execution.executors import ClusterTarget, Executor, Task, ThreadExecutor, open_executor
from sojourn.execution.partitioned_table import open_task_output_directory
from sojourn.execution.shuffle import Shuffle, open_shuffle
from sojourn.execution.transport import TABLES_CODEC, DataHandle, Transport, consume_handle
from sojourn.io.options import ReadConfig
from sojourn.io.parquet_directory import write_part
from sojourn.io.sources import SourcePath
from sojourn.mobility.cleaning import DROP_REASONS
from sojourn.mobility.detectors import DetectorBuffers, StayDetector, create_detector, get_parameter_names
from sojourn.mobility.movement import Movement, UserMovement, build_movement
from sojourn.mobility.user_partitions import UserPartition, iter_trajectories, partition_fixes

_READ_OPTION_NAMES = ("user", "timezone", "columns", "date_order", "encoding")
_MOVEMENT_TABLE_NAMES = ("stays", "trips", "days")

_logger = logging.getLogger("sojourn")


class DetectionConfig(NamedTuple):
    detector: StayDetector
    stays_only: bool


class DetectionResult(NamedTuple):
    movement: Movement  # Tables that were written to a directory are empty.
    row_counts: dict[str, int]  # By table name, including the tables that were written to a directory.


def _get_keyword_names() -> list[str]:
    return [*get_parameter_names(), *_READ_OPTION_NAMES]


@validate_keywords_with(_get_keyword_names)
def detect_stays(
    fixes: Any, *, method: str = "robust", cluster: ClusterTarget = None, **parameters: Any
) -> pl.DataFrame:
    """Detect each user's stays in GPS fixes.

    Args:
        fixes: A table of fixes, or the path of a file or directory.
        method: The detector: `"robust"`, `"csp"`, `"sliding"` or `"speed"`.
        cluster: The Dask cluster to run on. By default, detection runs in local threads.
        **parameters: Parameters of the detector, such as `radius_m` and `min_duration`, and the read
            options `user`, `timezone`, `columns`, `date_order` and `encoding`.

    Returns:
        One row per stay, sorted by user and start time, with the columns `user`, `start`, `end`, `lat`,
        `lon`, `fix_count`, `kind`, `open` and `accuracy_m`.

    Raises:
        InputError: `fixes` cannot be read, or `method` or a parameter is invalid.
        ClusterError: `cluster` cannot be reached or cannot run the tasks.

    Example:
        >>> stays = sojourn.detect_stays("fixes.csv", radius_m=60, min_duration="10m")
    """
    movement = _run_detection(fixes, method, parameters, cluster, stays_only=True)
    _log_reports(movement.report, [movement.report])
    return movement.stays


@validate_keywords_with(_get_keyword_names)
def detect_movement(
    fixes: Any, *, method: str = "robust", cluster: ClusterTarget = None, **parameters: Any
) -> Movement:
    """Detect each user's stays, the trips between them, and the tracked hours per day.

    Args:
        fixes: A table of fixes, or the path of a file or directory.
        method: The detector, as in `detect_stays`.
        cluster: The Dask cluster to run on. By default, detection runs in local threads.
        **parameters: Detector parameters and read options, as in `detect_stays`.

    Returns:
        The tables `stays`, `trips` and `days`, and a `report` that counts the dropped fixes.

    Raises:
        InputError: `fixes` cannot be read, or `method` or a parameter is invalid.
        ClusterError: `cluster` cannot be reached or cannot run the tasks.

    Example:
        >>> trips = sojourn.detect_movement("fixes.csv").trips
    """
    return _run_detection(fixes, method, parameters, cluster, stays_only=False)


def _log_reports(summary: object, reports: list[Report]) -> None:
    is_routine = all(report.left_out.keys() <= set(DROP_REASONS) for report in reports)
    _logger.log(logging.INFO if is_routine else logging.WARNING, "%s", summary)


def _run_detection(
    fixes: Any, method: str, parameters: dict[str, Any], cluster: ClusterTarget, *, stays_only: bool
) -> Movement:
    options = ReadConfig(**{name: parameters.pop(name) for name in _READ_OPTION_NAMES if name in parameters})
    config = DetectionConfig(create_detector(method, parameters), stays_only)
    if isinstance(fixes, str | PathLike):
        result, reports = detect_movement_in_files([fixes], config, options, cluster, {})
        _log_reports(reports, reports)
        return result.movement
    report = Report("detection", FIXES.name)
    partitions = partition_fixes(fixes, options, report)
    if cluster is None or not partitions:
        return _detect_in_memory(partitions, config, report)
    with open_executor(cluster) as executor, open_shuffle(executor, "user") as shuffle:
        for partition in partitions:
            shuffle.add_fixes(
                pl.concat([FIXES.create_empty_frame(), partition.fixes], how="diagonal").select(
                    FIXES.columns.names()
                )
            )
        return _detect_in_shuffle(executor, shuffle, config, {}, report).movement


def detect_movement_in_files(
    sources: Iterable[SourcePath],
    config: DetectionConfig,
    options: ReadConfig,
    cluster: ClusterTarget,
    output_directories: Mapping[str, Path],
) -> tuple[DetectionResult, Reports]:
    """Detect movement in files whose rows are in any order, loading a few blocks of users at a time.

    `output_directories` maps table names to the directories that those tables are written to.
    """
    with open_executor(cluster) as executor, open_shuffle(executor, "user") as shuffle, ExitStack() as stack:
        temporary_directories = {
            name: stack.enter_context(open_task_output_directory(executor, path))
            for name, path in output_directories.items()
        }
        reports = shuffle.read_fixes(sources, options)
        if not shuffle.fix_count:
            raise InputError(f"The input contains no fixes. Provide files with valid GPS fixes.\n{reports}")
        report = Report("detection", FIXES.name, shuffle.fix_count)
        return _detect_in_shuffle(executor, shuffle, config, temporary_directories, report), reports


def _detect_in_memory(partitions: list[UserPartition], config: DetectionConfig, report: Report) -> Movement:
    """Run detection in threads. A frame that is already in memory needs no shuffle."""
    thread_state, movements = threading.local(), list[UserMovement]()

    def detect_partition(partition: UserPartition) -> tuple[list[UserMovement], Report]:
        return _detect_in_partition(
            partition, config, vars(thread_state).setdefault("buffers", DetectorBuffers())
        )

    fix_count = sum(len(partition.fixes) for partition in partitions)
    with progress.track_step("Finding stays", fix_count) as advance:
        results = ThreadExecutor().run_tasks(partial(detect_partition, partition) for partition in partitions)
        for partition, (user_movements, task_report) in zip(partitions, results, strict=True):
            movements += user_movements
            report.merge_rejection_counts(task_report)
            advance(len(partition.fixes))
    return build_movement(movements, report)


def _detect_in_shuffle(
    executor: Executor,
    shuffle: Shuffle,
    config: DetectionConfig,
    temporary_directories: Mapping[str, Path],
    report: Report,
) -> DetectionResult:
    tasks = (
        partial(_detect_in_block, load_block, block_index, config, temporary_directories, executor.transport)
        for block_index, load_block in enumerate(shuffle.iter_block_tasks())
    )
    block_tables: list[Mapping[str, pl.DataFrame]] = [vars(build_movement([], report))]  # Sets the schemas.
    row_counts = dict.fromkeys(_MOVEMENT_TABLE_NAMES, 0)
    with progress.track_step("Finding stays", shuffle.fix_count) as advance:
        for handle, block_row_counts, task_report in executor.run_tasks(tasks):
            block_tables += [consume_handle(handle)] if handle else []
            row_counts = {name: row_counts[name] + block_row_counts[name] for name in row_counts}
            report.merge_rejection_counts(task_report)
            advance(task_report.read)
    tables = {
        name: pl.concat(block[name] for block in block_tables if name in block).sort(
            "user", maintain_order=True
        )
        for name in _MOVEMENT_TABLE_NAMES
    }
    return DetectionResult(Movement(**tables, report=report), row_counts)


def _detect_in_block(
    load_block: Task[pl.DataFrame],
    block_index: int,
    config: DetectionConfig,
    temporary_directories: Mapping[str, Path],
    transport: Transport,
) -> tuple[DataHandle[Mapping[str, pl.DataFrame]] | None, dict[str, int], Report]:
    """Run detection on one shuffle block, and return the tables that have no output directory."""
    report, buffers, movements = Report("", ""), DetectorBuffers(), []
    for partition in partition_fixes(load_block(), ReadConfig(), report):
        user_movements, task_report = _detect_in_partition(partition, config, buffers)
        movements += user_movements
        report.merge_rejection_counts(task_report)
    movement = build_movement(movements, report)
    tables = {name: getattr(movement, name) for name in _MOVEMENT_TABLE_NAMES}
    for name, directory in temporary_directories.items():
        write_part(tables[name], directory, block_index)
    returned_tables = {
        name: table for name, table in tables.items() if name not in temporary_directories and len(table)
    }
    row_counts = {name: len(table) for name, table in tables.items()}
    handle = transport.send_value(returned_tables, TABLES_CODEC) if returned_tables else None
    return handle, row_counts, report


def _detect_in_partition(
    partition: UserPartition, config: DetectionConfig, buffers: DetectorBuffers
) -> tuple[list[UserMovement], Report]:
    task_report, user_movements = Report("", ""), []
    for user, trajectory in iter_trajectories(partition, task_report):
        stays, used_fixes = config.detector.find_stays(trajectory, buffers)
        user_movements.append(
            UserMovement(user, stays)
            if config.stays_only
            else UserMovement.from_trajectory(user, used_fixes, stays)
        )
    for reason, count in zip(DROP_REASONS, buffers.drop_counts.tolist(), strict=True):
        task_report.record_rejection(reason, count)
    buffers.drop_counts[:] = 0
    return user_movements, task_report
