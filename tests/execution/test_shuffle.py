import tempfile
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import MONDAY

from sojourn.core.tables import FIXES
from sojourn.execution import shuffle as shuffle_module
from sojourn.execution.executors import ThreadExecutor
from sojourn.execution.shuffle import open_shuffle
from sojourn.execution.transport import Transport


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(shuffle_module, "FIXES_PER_BLOCK", 200)


def build_fixes(user_count):
    """Return 1,000 hourly fixes of interleaved users, latest first."""
    rows = [
        (f"user-{index % user_count}", MONDAY - timedelta(hours=index), 1.0, 2.0, index % 3 or None)
        for index in range(1000)
    ]
    names = ["user", "time", "lat", "lon", "accuracy_m"]
    return pl.DataFrame(rows, names, orient="row").cast(FIXES.columns).select(FIXES.columns.names())


def shuffle_fixes(fixes, partition_by, shared_directory=None):
    executor = ThreadExecutor()
    executor.transport = Transport(shared_directory)
    with open_shuffle(executor, partition_by) as shuffle:
        for batch in fixes.iter_slices(70):
            shuffle.add_fixes(batch)
        assert shuffle.fix_count == len(fixes)
        assert shuffle.users == fixes["user"].unique(maintain_order=True).to_list()
        return [sort_by_user(block) for block in executor.run_tasks(shuffle.iter_block_tasks())]


def sort_by_user(fixes):
    return fixes.sort("user", maintain_order=True)


def test_a_users_fixes_are_in_one_block_in_input_order():
    fixes = build_fixes(user_count=20)
    blocks = shuffle_fixes(fixes, "user")
    assert len(blocks) > 1
    assert sum(block["user"].n_unique() for block in blocks) == 20
    assert_frame_equal(sort_by_user(pl.concat(blocks)), sort_by_user(fixes))


def test_partitioning_by_week_splits_a_single_user():
    fixes = build_fixes(user_count=1)
    blocks = shuffle_fixes(fixes, "user_week")
    assert max(map(len, blocks)) < 200 + 7 * 24
    assert_frame_equal(pl.concat(blocks).sort("time", descending=True), fixes)


@pytest.mark.parametrize("partition_by", ["user", "user_week"])
def test_both_spill_formats_give_the_same_blocks(partition_by, tmp_path):
    fixes = build_fixes(user_count=20)
    expected_blocks = shuffle_fixes(fixes, partition_by)
    for actual, expected in zip(shuffle_fixes(fixes, partition_by, tmp_path), expected_blocks, strict=True):
        assert_frame_equal(actual.sort("time"), expected.sort("time"))
    assert list(tmp_path.glob("*.parquet"))


def test_an_empty_shuffle_has_no_blocks(tmp_path):
    for shared_directory in (None, tmp_path):
        assert shuffle_fixes(FIXES.create_empty_frame(), "user", shared_directory) == []


def test_the_local_spill_file_has_no_name(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with open_shuffle(ThreadExecutor(), "user") as shuffle:
        shuffle.add_fixes(build_fixes(user_count=20))
        assert not list(tmp_path.iterdir())
