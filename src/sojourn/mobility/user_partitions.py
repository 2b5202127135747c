"""Splitting of a table of fixes into per-user trajectories, without copying if it is already sorted."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from sojourn.core.reports import Report
from sojourn.core.tables import FIXES
from sojourn.io.options import ReadConfig
from sojourn.io.table_validation import MAX_TEXT_LENGTH, get_valid_time_range, validate_table
from sojourn.mobility.cleaning import inspect_trajectory
from sojourn.mobility.trajectory import Trajectory, build_read_only_trajectory

FIXES_PER_PARTITION = 250_000


class UserPartition(NamedTuple):
    """All fixes of some users, with each user's fixes contiguous."""

    fixes: pl.DataFrame
    user_run_lengths: pl.DataFrame  # The columns are `len` (fix count) and `value` (user).


def _has_declared_types(fixes: Any) -> bool:
    if not isinstance(fixes, pl.DataFrame):
        return False
    actual_types, declared_types = fixes.schema, FIXES.columns
    has_required_values = all(
        name in actual_types and not fixes[name].has_nulls() for name in FIXES.required_columns
    )
    return has_required_values and all(
        actual_types[name] == declared_types[name] for name in declared_types if name in actual_types
    )


def partition_fixes(fixes: Any, options: ReadConfig, report: Report) -> list[UserPartition]:
    """Split `fixes` into partitions of about `FIXES_PER_PARTITION` rows.

    A table with the declared types is validated later by `iter_trajectories`, which is several times faster.
    """
    needs_column_mapping = (
        options.columns
        or options.user
        or (isinstance(fixes, pl.DataFrame) and "accuracy_m" not in fixes and fixes.width > 4)
    )
    if needs_column_mapping or not _has_declared_types(fixes):
        fixes = validate_table(fixes, FIXES, options, report)
    else:
        report.read += len(fixes)
    runs = fixes["user"].rle().struct.unnest()
    users = runs["value"].str
    if not users.len_chars().is_between(1, MAX_TEXT_LENGTH).all() or users.contains("\0", literal=True).any():
        report.read -= len(fixes)
        return partition_fixes(fixes.lazy(), options, report)
    if runs["value"].n_unique() < len(runs):
        fixes = fixes[fixes.with_row_index().group_by("user").agg("index")["index"].explode()]
        runs = fixes["user"].rle().struct.unnest()
    starts = pl.col("len").cast(pl.Int64).cum_sum() - pl.col("len")
    groups = runs.with_columns(start=starts, part=starts // FIXES_PER_PARTITION).partition_by("part")
    return [
        UserPartition(fixes.slice(group["start"][0], int(group["len"].sum())), group.select("len", "value"))
        for group in groups
    ]


def _to_trajectory(fixes: pl.DataFrame) -> Trajectory:
    columns = [fixes[name].to_physical().to_numpy() for name in ("time", "lat", "lon")]
    has_accuracy = "accuracy_m" in fixes and fixes["accuracy_m"].count()
    return build_read_only_trajectory(
        [*columns, fixes["accuracy_m"].to_numpy() if has_accuracy else np.full(len(fixes), np.nan)]
    )


def iter_trajectories(partition: UserPartition, report: Report) -> Iterator[tuple[str, Trajectory]]:
    """Yield each user's validated, sorted trajectory. Only rejected rows are counted in `report`."""
    all_fixes, start = _to_trajectory(partition.fixes), 0
    min_time, max_time = get_valid_time_range()
    for fix_count, user in partition.user_run_lengths.rows():
        trajectory = Trajectory._make(column[start : start + fix_count] for column in all_fixes)
        is_valid, is_sorted = inspect_trajectory(trajectory, min_time, max_time)
        if not is_valid:
            user_report = Report("", "")
            trajectory = _to_trajectory(
                validate_table(partition.fixes.slice(start, fix_count), FIXES, ReadConfig(), user_report)
            )
            report.merge_rejection_counts(user_report)
        if not is_sorted:
            order = np.argsort(trajectory.time, kind="stable")
            trajectory = build_read_only_trajectory(column[order] for column in trajectory)
        yield user, trajectory
        start += fix_count
