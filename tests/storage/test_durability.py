import os
import resource
import shutil
import subprocess
import sys
import threading
from datetime import timedelta

import polars as pl
import pytest
from crash_recovery import SCENARIOS, kill_and_check
from polars.testing import assert_frame_equal
from serving import start_server, wait_until
from support import (
    MONDAY,
    build_large_visit_table,
    build_visits,
    execute_sql,
    run_on_progress_step,
    run_sojourn,
)

import sojourn
from sojourn.workspace.exports import EXPORT_TABLE_NAMES


def test_a_kill_at_a_random_time_loses_no_acknowledged_write(location, create_location):
    scenarios = SCENARIOS if isinstance(location, os.PathLike) else ("import", "migration")
    kill_and_check(scenarios, location, create_location, seed=1)


def test_a_full_disk_is_reported_and_corrupts_nothing(workspace_directory, monkeypatch):
    """SQLite's `max_page_count` causes the same error as a full disk."""
    execute_sql(workspace_directory, "VACUUM")
    max_page_count = execute_sql(workspace_directory, "PRAGMA page_count")[0][0] + 200
    with monkeypatch.context() as patch:
        patch.setattr("sojourn.storage.sqlite._CONNECTION_PRAGMAS", [f"max_page_count = {max_page_count}"])
        with sojourn.open(workspace_directory) as workspace:
            initial_state = workspace.info(), workspace.next_places("1")
            with pytest.raises(sojourn.WorkspaceError, match="the disk is full"):
                workspace.add_visits(build_large_visit_table())
            assert workspace.info() == initial_state[0]
    with sojourn.open(workspace_directory) as workspace:
        assert execute_sql(workspace_directory, "PRAGMA integrity_check") == [("ok",)]
        assert_frame_equal(workspace.next_places("1"), initial_state[1])
        assert workspace.add_visits(build_large_visit_table()).visits == 35_000


def test_exceeding_the_file_size_limit_is_reported(workspace_directory, tmp_path):
    build_large_visit_table().write_parquet(file := tmp_path / "visits.parquet")
    result = subprocess.run(
        [sys.executable, "-m", "sojourn", "import", file, "-w", workspace_directory],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000,) * 2),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "Check the disk" in result.stderr) == (2, True), result.stderr
    with sojourn.open(workspace_directory) as workspace:
        assert workspace.users("u1").is_empty()
        assert len(workspace.next_places("1")) == 10


def test_a_read_only_directory_is_reported_and_unchanged(workspace_directory):
    drop_privileges = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (
        os.getuid() == 0
    )
    if drop_privileges and not shutil.which("setpriv"):
        pytest.skip("root ignores file permissions, and setpriv is not installed")
    content = (workspace_directory / "sojourn.db").read_bytes()
    (workspace_directory / "sojourn.db").chmod(0o400)
    workspace_directory.chmod(0o500)
    command = [*drop_privileges, sys.executable, "-m", "sojourn", "train", "-w", workspace_directory]
    result = subprocess.run(command, capture_output=True, text=True)
    workspace_directory.chmod(0o700)
    if "setpriv:" in result.stderr:
        pytest.skip("setpriv cannot drop the capability dac_override")
    assert (result.returncode, "it is read-only" in result.stderr) == (2, True), result.stderr
    assert [path.read_bytes() for path in workspace_directory.iterdir()] == [content]


def test_a_server_a_training_run_an_import_and_a_backup_share_a_workspace(
    location, create_location, tmp_path
):
    build_large_visit_table().write_parquet(file := tmp_path / "visits.parquet")
    commands = [
        ("train", "next", "--model", "markov", "--activate"),
        ("import", file),
        ("backup", backup_location := create_location()),
    ]
    with start_server(location) as server, server.create_client() as client:

        def post_visit(minute):
            visit = {
                "user": "ana",
                "place": "venue-1",
                "time": (MONDAY + timedelta(minutes=minute)).isoformat(),
            }
            client.post("visits", json=visit).raise_for_status()
            return client.get("users/ana/next-places").raise_for_status().json()["model"]

        models = [post_visit(0)]
        processes = [
            subprocess.Popen([sys.executable, "-m", "sojourn", *map(str, arguments), "-w", location])
            for arguments in commands
        ]
        wait_until(
            lambda: (
                models.append(post_visit(len(models)))
                or all(process.poll() is not None for process in processes)
            )
        )
        assert [process.returncode for process in processes] == [0, 0, 0]
        assert (models[0], post_visit(len(models))) == ("ranker", "markov")
    with sojourn.open(location) as workspace, sojourn.open(backup_location, create=False) as backup:
        assert len(workspace.visits("ana")) == len(models) + 1
        assert workspace.users("u")["visits"].sum() == 35_000
        assert backup.users("u")["visits"].sum() in (0, 35_000)
        times = backup.visits("ana")["time"]
        assert times.to_list() == workspace.visits("ana")["time"][: max(len(times), 1)].to_list()


def test_a_backup_is_consistent_and_complete_during_concurrent_writes(
    trained_workspace, create_location, tmp_path
):
    trained_workspace.add(sojourn.simulate_city(people=2, phones=1, days=3, venues=300))
    trained_workspace.delete_visit(trained_workspace.visits("phone-1")["visit"][0])
    trained_workspace.hide_pin("1", "home-1")
    trained_workspace.forget("2")
    key, counter = trained_workspace.keys.make("app"), iter(range(1000))

    def iter_exports(workspace):
        for table in EXPORT_TABLE_NAMES:
            workspace.export(table, tmp_path / "table.parquet")
            yield pl.read_parquet(tmp_path / "table.parquet")
        yield workspace.next_places_for_all()

    def write_concurrently():
        thread = threading.Thread(
            target=trained_workspace.add_visits, args=[build_visits(f"late-{next(counter)}", ["venue-1"])]
        )
        thread.start()
        thread.join()

    before = list(iter_exports(trained_workspace))
    with run_on_progress_step("Copying", write_concurrently):
        trained_workspace.backup(backup_location := create_location())
    assert len(trained_workspace.users("late-")) > 5
    with sojourn.open(backup_location, create=False) as backup:
        for expected, actual in zip(before, iter_exports(backup), strict=True):
            assert_frame_equal(expected, actual, check_exact=True)
        assert backup.keys.find(key)
        assert backup.add_visits(build_visits("2", ["venue-1"])).visits == 0
        assert backup.add_visits(build_visits("ana", ["venue-1"])).visits == 1
        assert backup.train("next", model="markov").models[0].version == len(trained_workspace.models()) + 1


def test_a_backup_is_atomic_and_overwrites_nothing(trained_workspace, location, create_location):
    def raise_interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), run_on_progress_step("Copying", raise_interrupt):
        trained_workspace.backup(backup_location := create_location())
    with pytest.raises(sojourn.WorkspaceError, match="There is no workspace"):
        sojourn.open(backup_location, create=False)
    trained_workspace.backup(backup_location)
    assert "already" in run_sojourn("backup", backup_location, "-w", location, status=2).stderr
