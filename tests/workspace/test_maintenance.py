"""Reads never write to the database. Writes, training and servers finish the pending work."""

import pytest
from serving import start_server, wait_until
from support import build_visits, execute_sql

import sojourn
from sojourn.core.local_time import DAY_US
from sojourn.io.reading import Data
from sojourn.storage.database import Database
from sojourn.workspace.exports import EXPORT_TABLE_NAMES


@pytest.fixture(scope="module")
def new_fixes():
    return sojourn.simulate_city(people=0, phones=2, days=2, venues=80).fixes.filter(user="phone-2")


def interrupt_derivation(workspace, fixes):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sojourn.timeline.refresh._commit_timelines", raise_interrupt)
        workspace.add(Data(fixes=fixes))
    assert workspace.stays("phone-2").is_empty()


def run_all_reads(workspace, output_directory):
    for user in (None, "phone-1", "phone-2"):
        for read in (
            workspace.visits,
            workspace.stays,
            workspace.movement,
            workspace.profile,
            workspace.pins,
        ):
            read(user)
        for table in EXPORT_TABLE_NAMES:
            workspace.export(table, output_directory / f"{table}.parquet", user=user)
    for read in (
        *(workspace.knows, workspace.day, workspace.next_places, workspace.next_place_rows),
        *(workspace.next_services, workspace.congenial_users, workspace.service_patterns),
    ):
        read("1")
    for read in (
        *(workspace.users, workspace.places, workspace.info, workspace.models, workspace.version),
        *(workspace.get_data_version, workspace.last_model, workspace.last_query_time, workspace.keys.all),
        *(workspace.retention.age, workspace.retention.is_due, workspace.next_places_for_all),
        *(workspace.events, workspace.activity),
    ):
        read()
    workspace.day("phone-2")
    workspace.next_places(history=build_visits("x", ["venue-1", "new"]))
    workspace.split()
    workspace.evaluate("next", models=["markov"], max_targets=5)
    workspace.backup(output_directory / "backup")


def test_reads_succeed_on_a_read_only_database_with_pending_work(
    all_tasks_directory, new_fixes, tmp_path, monkeypatch
):
    with sojourn.open(all_tasks_directory) as workspace:
        interrupt_derivation(workspace, new_fixes)
    execute_sql(
        all_tasks_directory,
        "UPDATE status SET retention = :age, snapshot = NULL, rows_in_snapshot = 0, rows_written = 9000",
        age=DAY_US,
    )
    expected_bytes = (all_tasks_directory / "sojourn.db").read_bytes()
    written_databases, begin_write = [], Database.begin_write

    def record_write(database, **options):
        """Also detect the write attempts whose errors are suppressed."""
        written_databases.append(database.backend.name)
        return begin_write(database, **options)

    monkeypatch.setattr(Database, "begin_write", record_write)
    with monkeypatch.context() as patch:
        patch.setattr("sojourn.storage.sqlite._CONNECTION_PRAGMAS", ["query_only = ON"])
        with sojourn.open(all_tasks_directory) as workspace:
            run_all_reads(workspace, tmp_path)
            assert workspace.name not in written_databases
            with pytest.raises(sojourn.WorkspaceError, match="readonly"):
                workspace.add_visits(build_visits("ana", ["venue-1"]))
    assert [path.read_bytes() for path in all_tasks_directory.iterdir()] == [expected_bytes]


@pytest.mark.parametrize(
    "write",
    [
        lambda workspace: workspace.add_visits(build_visits("ana", ["venue-1"])),
        lambda workspace: workspace.delete_visit(workspace.visits("phone-1")["visit"][0]),
        lambda workspace: workspace.add(Data()),
        lambda workspace: workspace.train("next", model="markov"),
    ],
    ids=["add_visits", "delete_visit", "import", "train"],
)
def test_the_next_write_finishes_an_interrupted_derivation(workspace, new_fixes, write):
    interrupt_derivation(workspace, new_fixes)
    write(workspace)
    assert len(workspace.stays("phone-2")) == len(sojourn.detect_stays(new_fixes)) > 0


def test_a_server_finishes_an_interrupted_derivation_at_startup(workspace, all_tasks_directory, new_fixes):
    interrupt_derivation(workspace, new_fixes)
    with start_server(all_tasks_directory):
        assert wait_until(lambda: len(workspace.stays("phone-2"))) == len(sojourn.detect_stays(new_fixes))


def test_scheduled_maintenance_detects_a_stall_that_writes_skip(workspace, new_fixes):
    maintenance = workspace.maintenance
    maintenance.is_scheduled = True
    assert not maintenance.has_stalled_derivation()
    interrupt_derivation(workspace, new_fixes)
    workspace.add_visits(build_visits("ana", ["venue-1"]))
    assert [maintenance.has_stalled_derivation() for _ in range(2)] == [False, True]
    assert maintenance.run_maintenance() == len(sojourn.detect_stays(new_fixes))
    assert not maintenance.has_stalled_derivation()
