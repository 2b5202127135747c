"""The fast path for tables with the declared types accepts the same rows as `validate_table`."""

from math import inf, nan

import polars as pl
import pytest

from sojourn.core import local_time
from sojourn.core.local_time import DAY_US, MINUTE_US
from sojourn.core.reports import Report
from sojourn.core.tables import FIXES
from sojourn.io.options import ReadConfig
from sojourn.io.table_validation import MAX_TEXT_LENGTH, validate_table
from sojourn.mobility.user_partitions import iter_trajectories, partition_fixes

NOW = 20_000 * DAY_US
EDGE_CASES = [
    *({"lat": lat} for lat in (0.0, 90.0, -90.0, 90.0000001, -90.0000001, nan, inf, None)),
    *({"lon": lon} for lon in (0.0, 180.0, -180.0, 180.0000001, -180.0000001, nan, -inf, None)),
    {"lat": 0.0, "lon": 0.0},
    *({"time": time} for time in (-1, DAY_US - 1, DAY_US, NOW + DAY_US, NOW + DAY_US + 1, None)),
    *({"user": user} for user in ("", "é" * MAX_TEXT_LENGTH, "a" * (MAX_TEXT_LENGTH + 1), "a\0", None)),
]


@pytest.mark.parametrize("edge_case", EDGE_CASES, ids=lambda edge_case: ascii(edge_case)[:30])
def test_fast_validation_equals_full_validation(edge_case, monkeypatch):
    monkeypatch.setattr(local_time, "get_current_time", lambda: NOW)
    rows = [
        {"user": "ana", "time": NOW - (20 - step) * MINUTE_US, "lat": 48.85, "lon": 2.35, "accuracy_m": 9.0}
        for step in range(20)
    ]
    rows[7] |= edge_case
    fixes = pl.DataFrame(rows).cast(FIXES.columns)
    fast_report, full_report = Report("", ""), Report("", "")
    actual = [
        (user, *fix)
        for partition in partition_fixes(fixes, ReadConfig(), fast_report)
        for user, trajectory in iter_trajectories(partition, fast_report)
        for fix in zip(*trajectory, strict=True)
    ]
    expected = validate_table(fixes, FIXES, ReadConfig(), full_report).with_columns(
        pl.col("time").to_physical()
    )
    assert sorted(actual) == sorted(expected.rows())
    assert (fast_report.read, fast_report.left_out) == (full_report.read, full_report.left_out)
