from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from serving import start_server, wait_until
from support import execute_sql, read_stored_bytes, run_sojourn

import sojourn
from sojourn.core import local_time, progress
from sojourn.workspace import retention

FIRST_DAY = datetime(2025, 1, 6, tzinfo=UTC)  # The first day of the simulated fixes.
AGE = timedelta(days=2)


@pytest.fixture(scope="module")
def phone_data():
    return sojourn.simulate_city(people=0, phones=2, days=10, venues=150)


@pytest.fixture
def set_current_day(monkeypatch):
    """Return a function that sets the current day for retention, counted from `FIRST_DAY`."""
    return lambda day: monkeypatch.setattr(
        retention, "get_current_time", lambda: local_time.to_instant(FIRST_DAY + timedelta(day))
    )


def export_fixes(workspace, tmp_path):
    workspace.export("fixes", tmp_path / "fixes.parquet")
    return pl.read_parquet(tmp_path / "fixes.parquet")


def test_expired_fixes_are_deleted_and_their_visits_are_frozen(
    empty_workspace, phone_data, set_current_day, tmp_path
):
    empty_workspace.add(phone_data)
    before, fixes = empty_workspace.visits(), export_fixes(empty_workspace, tmp_path)
    set_current_day(7)
    retained_fixes = fixes.filter(pl.col("time") >= FIRST_DAY + timedelta(5))
    assert empty_workspace.retention.set(AGE) == len(fixes) - len(retained_fixes) > 0
    assert_frame_equal(export_fixes(empty_workspace, tmp_path), retained_fixes)
    assert_frame_equal(empty_workspace.visits(), before)

    # Import the same data again, and then a catalogue that would change the match of every stay.
    empty_workspace.add(phone_data)
    assert_frame_equal(export_fixes(empty_workspace, tmp_path), retained_fixes)
    empty_workspace.add_places(phone_data.places.with_columns(pl.col("lat") + 1))
    is_expired = pl.col("time") < FIRST_DAY + timedelta(5)
    after, frozen_columns = (
        empty_workspace.visits(),
        ["visit", "time", "duration", "place", "source", "confidence"],
    )
    assert_frame_equal(
        after.filter(is_expired).select(frozen_columns), before.filter(is_expired).select(frozen_columns)
    )
    assert [set(part["source"]) for part in (after.filter(is_expired), after.filter(~is_expired))] == [
        {"matched", "unmatched"},
        {"unmatched"},
    ]


def test_reads_hide_expired_fixes_until_a_write_deletes_them(
    empty_workspace, phone_data, set_current_day, tmp_path
):
    def read_fix_tables():
        movement = empty_workspace.movement()
        return (
            export_fixes(empty_workspace, tmp_path),
            empty_workspace.day("phone-1", "2025-01-07").track,
            movement.trips,
            movement.days,
        )

    set_current_day(0)
    empty_workspace.retention.set(AGE)
    empty_workspace.add(phone_data)
    assert len(read_fix_tables()[1])
    set_current_day(7)
    tables = read_fix_tables()
    assert tables[0]["time"].min() >= FIRST_DAY + timedelta(5)
    assert tables[1].is_empty()
    assert empty_workspace.info()["fixes"] == len(phone_data.fixes)
    empty_workspace.add_visits([{"user": "ana", "place": "cafe", "time": FIRST_DAY}])
    assert empty_workspace.info()["fixes"] == len(tables[0])
    for table, expected in zip(tables, read_fix_tables(), strict=True):
        assert_frame_equal(table, expected)


def test_daily_deletion_gives_the_same_stays_as_no_deletion(empty_workspace, phone_data, set_current_day):
    set_current_day(0)
    empty_workspace.retention.set(timedelta(days=1))
    for day in range(11):
        set_current_day(day + 1)
        empty_workspace.add_fixes(
            phone_data.fixes.filter((pl.col("time") - FIRST_DAY).dt.total_days() == day)
        )
        empty_workspace.retention.apply()
    empty_workspace.add_fixes(phone_data.fixes.filter(pl.col("time") < FIRST_DAY))
    key_columns = ["user", "start", "end"]
    assert empty_workspace.info()["fixes"] < len(phone_data.fixes) / 4
    assert_frame_equal(
        empty_workspace.stays().select(key_columns),
        sojourn.detect_stays(phone_data.fixes).select(key_columns),
    )


def test_a_stay_longer_than_the_retention_age_is_not_split(empty_workspace, set_current_day):
    set_current_day(0)
    empty_workspace.retention.set(timedelta(days=1))
    for day in range(5):
        times = [FIRST_DAY + timedelta(day, hours=hour) for hour in range(24)]
        empty_workspace.add_fixes(pl.DataFrame({"user": "ana", "time": times, "lat": 48.85, "lon": 2.35}))
        set_current_day(day + 1)
        empty_workspace.retention.apply()
    assert empty_workspace.stays()["start", "end", "open"].rows() == [(FIRST_DAY, times[-1], True)]
    assert empty_workspace.info()["fixes"] == 24


def test_a_user_without_fixes_supports_queries_corrections_and_older_fixes(empty_workspace, phone_data):
    is_late = pl.col("time") >= FIRST_DAY + timedelta(5)
    empty_workspace.add_fixes(phone_data.fixes.filter(is_late))
    before = empty_workspace.movement("phone-1")
    empty_workspace.retention.set(AGE)
    after = empty_workspace.movement("phone-1")
    assert empty_workspace.info()["fixes"] == 0
    assert_frame_equal(after.stays, before.stays)
    assert after.days["stay_hours"].to_list() == before.days["stay_hours"].to_list()
    assert len(empty_workspace.day("phone-1").visits)

    empty_workspace.delete_visit(before.stays["visit"][1])
    assert len(empty_workspace.visits("phone-1")) == len(before.stays) - 1
    empty_workspace.add_fixes(phone_data.fixes.filter(~is_late))
    stays = empty_workspace.stays("phone-1")
    assert set(before.stays["visit"]) - set(stays["visit"]) == {before.stays["visit"][1]}
    assert stays["start"][0] < FIRST_DAY + timedelta(1)
    assert (stays["start"][1:] >= stays["end"][:-1]).all()
    assert empty_workspace.visits()["lat"].null_count() == 0


def test_the_command_sets_the_age_and_a_server_applies_it(phone_data, tmp_path):
    with sojourn.open(tmp_path) as workspace:
        assert "1 to 36,500" in run_sojourn("retention", "2h", "-w", tmp_path, status=2).stderr
        assert "kept for 90 days" in run_sojourn("retention", "90d", "-w", tmp_path).stderr
        workspace.maintenance.is_scheduled = True  # Leave the deletion to the server.
        imported, stays = workspace.add_fixes(phone_data.fixes), workspace.stays()
        assert imported.stays == len(stays)
        assert workspace.info()["fixes"]
        with start_server(tmp_path):
            wait_until(lambda: not workspace.info()["fixes"])
        assert_frame_equal(workspace.stays(), stays)
        workspace.retention.set(None)
        assert workspace.add(phone_data).fixes == workspace.info()["fixes"] > 0


def test_fixes_of_an_interrupted_import_are_derived_and_then_overwritten(phone_data, tmp_path):
    def interrupt_derivation(label, total):
        if label == "Turning fixes into visits":
            raise KeyboardInterrupt
        return progress.discard_progress(label, total)

    with sojourn.open(tmp_path) as workspace:
        workspace.retention.set(AGE)
        with pytest.raises(KeyboardInterrupt), sojourn.show_progress(interrupt_derivation):
            workspace.add_fixes(phone_data.fixes)
        chunks = [content for (content,) in execute_sql(tmp_path, "SELECT content FROM tracks")]
        assert workspace.retention.apply() == len(phone_data.fixes)
        assert workspace.info()["stays"] == len(sojourn.detect_stays(phone_data.fixes))
    database_bytes = read_stored_bytes(tmp_path)
    assert not any(
        chunk[offset : offset + 64] in database_bytes
        for chunk in chunks
        for offset in range(1000, len(chunk) - 64, 999)
    )
