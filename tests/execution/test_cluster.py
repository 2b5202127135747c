"""Cluster execution, with a real scheduler and two worker processes on loopback."""

import json
import logging
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import run_sojourn

import sojourn
from sojourn.io.reading import Data

distributed = pytest.importorskip("distributed")

QUERY_TIME = "2025-01-20 08:30"
NEXT_PLACE_STEP = "Recommending places"  # The progress label of batch inference.


def start_cluster(worker_count):
    """Start a local cluster, which restarts workers that exit."""
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0", "allowed_failures": 1},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="module")
def dask_client():
    with (
        start_cluster(worker_count=2) as local_cluster,
        distributed.Client(local_cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def shared_directory(tmp_path):
    """Yield the shared directory, and check that the test leaves it empty."""
    (directory := tmp_path / "shared").mkdir()
    yield directory
    assert not list(directory.iterdir())


@pytest.fixture
def cluster(dask_client, shared_directory):
    dask_client.wait_for_workers(2, timeout=60)
    return sojourn.Cluster(dask_client.scheduler.address, shared_folder=shared_directory)


@pytest.fixture
def cluster_flags(cluster):
    return ["--cluster", cluster.address, "--shared-folder", cluster.shared_folder]


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr("sojourn.execution.shuffle.FIXES_PER_BLOCK", 5000)
    monkeypatch.setattr("sojourn.execution.shuffle.BYTES_PER_TASK", 100_000)
    monkeypatch.setattr("sojourn.timeline.refresh.USERS_PER_TASK", 2)
    monkeypatch.setattr("sojourn.recommenders.next_place.batch_inference.USERS_PER_PARTITION", 3)
    monkeypatch.setattr("sojourn.recommenders.pins.batch_inference.PAIRS_PER_PARTITION", 150)


@pytest.fixture(scope="module")
def simulated_city():
    return sojourn.simulate_city(people=20, phones=12, days=14, venues=200)


@pytest.fixture(scope="module")
def fixes_directory(simulated_city, tmp_path_factory):
    """Write a directory with each user in all files, one invalid row and one empty file."""
    directory = tmp_path_factory.mktemp("fixes")
    rows = pl.concat([simulated_city.fixes, simulated_city.fixes[:1].with_columns(lat=400.0)]).sample(
        fraction=1, shuffle=True, seed=0
    )
    for index, batch in enumerate([*rows.iter_slices(len(rows) // 4), rows.clear()]):
        batch.write_parquet(directory / f"{index}.parquet")
    (directory / "_SUCCESS").touch()
    return directory


@pytest.fixture(scope="module")
def workspace(simulated_city, tmp_path_factory):
    with sojourn.open(location := tmp_path_factory.mktemp("town")) as open_workspace:
        open_workspace.add(replace(simulated_city, stops=simulated_city.stops.clear()))
        open_workspace.train("next")
        open_workspace.train("pins")
        open_workspace.hide_pin(*open_workspace.pins().select("user", "place").row(0))
        open_workspace.location = location
        yield open_workspace


@pytest.fixture
def has_run_tasks(dask_client):
    """Return a function that checks whether the workers have run tasks since its previous call."""

    def count_tasks():
        return sum(dask_client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    counts = [count_tasks()]
    return lambda: counts.append(count_tasks()) or counts[-1] > counts[-2]


def assert_same_rows(actual, expected):
    assert len(expected)
    assert_frame_equal(actual, expected, check_exact=True)


def assert_same_parts(actual, expected):
    assert {part.name for part in actual.iterdir()} == {part.name for part in expected.iterdir()}
    for part in expected.iterdir():
        assert_same_rows(pl.read_parquet(actual / part.name), pl.read_parquet(part))


def call_after_first_part(label, action):
    """Call `action` at the first progress update of the step `label`."""
    pending_actions = [action]

    @contextmanager
    def display_progress(step_label, total):
        yield lambda amount: step_label == label and pending_actions and pending_actions.pop()()
        assert not (step_label == label and pending_actions)

    return sojourn.show_progress(display_progress)


def test_stays_from_a_frame_equal_the_local_result(simulated_city, cluster, has_run_tasks):
    frame = pl.concat([simulated_city.fixes, simulated_city.fixes[:1].with_columns(lat=400.0)]).drop(
        "accuracy_m"
    )
    expected = sojourn.detect_movement(frame, radius_m=60)
    actual_movement = sojourn.detect_movement(frame, radius_m=60, cluster=cluster)
    for name in ("stays", "trips", "days"):
        assert_same_rows(getattr(actual_movement, name), getattr(expected, name))
    assert has_run_tasks()
    assert actual_movement.report == expected.report
    assert actual_movement.report.left_out["coordinates out of range"] == 1


def test_workers_read_a_parquet_directory_without_the_client(
    simulated_city, fixes_directory, cluster, monkeypatch
):
    monkeypatch.delattr(pl, "scan_parquet")  # Affects only the client process.
    assert_same_rows(
        sojourn.detect_stays(fixes_directory, cluster=cluster), sojourn.detect_stays(simulated_city.fixes)
    )


def test_the_stays_command_gives_the_local_output_and_report(
    simulated_city, fixes_directory, cluster_flags, has_run_tasks, tmp_path
):
    shutil.copytree(fixes_directory, tmp_path / "fixes")
    simulated_city.fixes[:2000].with_columns(user=pl.lit("007")).write_csv(tmp_path / "more.csv")
    stderr = [
        run_sojourn(
            "stays", "fixes", "more.csv", "-o", name, "--trips", f"{name}.csv", *extra_flags, cwd=tmp_path
        ).stderr.replace(name, "OUT")
        for name, extra_flags in (("cluster", cluster_flags), ("local", []))
    ]
    assert_same_parts(tmp_path / "cluster", tmp_path / "local")
    assert has_run_tasks()
    assert "007" in pl.read_parquet(tmp_path / "cluster")["user"]
    assert (tmp_path / "cluster.csv").read_text() == (tmp_path / "local.csv").read_text()
    cluster_lines, local_lines = (
        sorted(line for line in text.splitlines() if not line.endswith(("%", "..."))) for text in stderr
    )
    assert cluster_lines == local_lines
    assert "1 rejected: coordinates out of range" in stderr[0]


def test_an_import_gives_the_local_visits(simulated_city, fixes_directory, cluster, has_run_tasks, tmp_path):
    user_stops = simulated_city.stops.filter(user="phone-1")
    check_ins = (
        user_stops[1:6]
        .join(simulated_city.places, on="place")
        .select("user", "place", time="start", lat=39.0, lon=0.1)
    )
    tables = []
    for target in (cluster, None):
        with sojourn.open(tmp_path / str(target is None)) as workspace:
            workspace.add(sojourn.read(fixes_directory), cluster=target)
            assert has_run_tasks() == bool(target)
            workspace.delete_visit(deleted_visit_id := workspace.visits("phone-2")["visit"][3])
            # This import rematches the stored stays without running detection.
            second_import = Data(places=simulated_city.places, visits=check_ins)
            workspace.add(second_import, cluster=target)
            assert has_run_tasks() == bool(target)
            tables.append((workspace.stays(), workspace.visits()))
    for actual, expected in zip(*tables, strict=True):
        assert_same_rows(actual, expected)
    stays, visits = tables[0]
    assert "matched" in visits["source"]
    assert deleted_visit_id not in visits["visit"]
    # A stay that matches a check-in creates no additional visit.
    assert visits.filter(user="phone-1")["source"].count() < len(stays.filter(user="phone-1"))


def test_pins_and_next_places_equal_the_local_result(workspace, cluster, has_run_tasks):
    assert_same_rows(workspace.pins(cluster=cluster, limit=3), workspace.pins(limit=3))
    assert has_run_tasks()
    assert_same_rows(
        workspace.next_places_for_all(at=QUERY_TIME, cluster=cluster),
        workspace.next_places_for_all(at=QUERY_TIME),
    )
    assert has_run_tasks()


def test_workers_write_the_parts_that_a_local_run_writes(workspace, cluster, tmp_path):
    expected = workspace.pins(pinned_only=False)
    for name, target in (("cluster", cluster), ("local", None)):
        assert workspace.pins_in_parts(pinned_only=False, cluster=target).write(tmp_path / name) == len(
            expected
        )
    assert_same_parts(tmp_path / "cluster", tmp_path / "local")
    assert_same_rows(pl.read_parquet(tmp_path / "cluster"), expected)
    assert len(list((tmp_path / "cluster").iterdir())) > 2


def test_workspace_commands_run_on_the_cluster(
    workspace, simulated_city, fixes_directory, cluster_flags, has_run_tasks, tmp_path
):
    run_sojourn(
        "next", "--all", "--at", QUERY_TIME, "-w", workspace.location, "-o", tmp_path / "next", *cluster_flags
    )
    assert_same_rows(pl.read_parquet(tmp_path / "next"), workspace.next_places_for_all(at=QUERY_TIME))
    assert has_run_tasks()
    run_sojourn("pins", "-w", workspace.location, "-o", tmp_path / "pins.parquet", *cluster_flags)
    assert_same_rows(pl.read_parquet(tmp_path / "pins.parquet"), workspace.pins())
    assert has_run_tasks()
    imported = run_sojourn("import", fixes_directory, "-w", tmp_path / "new", "--json", *cluster_flags)
    assert json.loads(imported.stdout)["fixes"] == len(simulated_city.fixes)
    assert has_run_tasks()


def test_an_output_directory_replaces_only_an_earlier_result(workspace, tmp_path):
    workspace.pins_in_parts(pinned_only=False).write(tmp_path)
    workspace.pins_in_parts("1", pinned_only=False).write(tmp_path)
    assert_same_rows(pl.read_parquet(tmp_path), workspace.pins("1", pinned_only=False))
    (tmp_path / "mine.parquet").touch()
    with pytest.raises(sojourn.InputError, match="contains other files"):
        workspace.pins_in_parts().write(tmp_path)


def test_the_shared_directory_is_private_and_cleaned_up_after_a_failure(
    workspace, cluster, shared_directory, tmp_path
):
    def interrupt_run():
        (run_directory,) = shared_directory.iterdir()
        assert stat.S_IMODE(run_directory.stat().st_mode) == 0o700
        assert {file.suffix for file in run_directory.rglob("*.*")} == {".safetensors"}
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), call_after_first_part(NEXT_PLACE_STEP, interrupt_run):
        workspace.next_places_in_parts(cluster=cluster).write(tmp_path / "next")
    assert not (tmp_path / "next").exists()


def test_the_client_connects_only_to_loopback(fixes_directory, cluster):
    script = """
import sys
def print_host(event, details):
    if event in ("socket.connect", "socket.sendto", "socket.bind"):
        print(details[1][0])
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        print(details[0])
sys.addaudithook(print_host)
import sojourn
sojourn.detect_stays(sys.argv[1], cluster=sys.argv[2])
"""
    command = [sys.executable, "-c", script, fixes_directory, cluster.address]
    hosts = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert hosts - {"::1"} == {"127.0.0.1"}


def get_error_line(*arguments, **environment):
    stderr = run_sojourn(*arguments, status=2, **environment).stderr
    (line,) = (line for line in stderr.splitlines() if not line.endswith("..."))
    return line


def test_without_a_scheduler_nothing_is_imported(fixes_directory, tmp_path):
    with socket.socket() as silent_socket:
        silent_socket.bind(("127.0.0.1", 0))
        silent_socket.listen()  # Accepts but never responds, like an HTTP server.
        cluster_flags = "--cluster", f"127.0.0.1:{silent_socket.getsockname()[1]}", "--cluster-wait", 1
        assert "No Dask scheduler responds" in get_error_line(
            "import", fixes_directory, "-w", tmp_path / "new", *cluster_flags
        )
    assert not (tmp_path / "new").exists()


def test_a_version_mismatch_is_rejected(fixes_directory, cluster_flags, tmp_path):
    package_copy = shutil.copytree(Path(sojourn.__file__).parent, tmp_path / "other" / "sojourn")
    with (package_copy / "core" / "errors.py").open("a") as file:
        file.write("# A change.\n")
    assert "same version of Sojourn" in get_error_line(
        "stays", fixes_directory, *cluster_flags, PYTHONPATH=str(package_copy.parent)
    )


@pytest.mark.skipif(sys.platform != "linux", reason="requires a path that resolves differently per process")
def test_directories_inaccessible_to_workers_are_rejected(
    workspace, cluster, fixes_directory, shared_directory, tmp_path, monkeypatch
):
    shutil.copytree(fixes_directory, tmp_path / "only-here")
    monkeypatch.chdir(tmp_path)
    working_directory = Path("/proc/self/cwd")
    with pytest.raises(sojourn.ClusterError, match=r"cannot access the directory.*`shared_folder`"):
        workspace.pins(cluster=replace(cluster, shared_folder=working_directory / shared_directory.name))
    with pytest.raises(sojourn.ClusterError, match=r"cannot access the directory.*only-here"):
        sojourn.detect_stays(working_directory / "only-here", cluster=cluster)
    with pytest.raises(sojourn.ClusterError, match=r"cannot access the directory.*pins"):
        workspace.pins_in_parts(cluster=cluster).write(working_directory / "pins")


def test_an_input_error_on_a_worker_is_raised_on_the_client(fixes_directory, cluster, tmp_path):
    directory = shutil.copytree(fixes_directory, tmp_path / "fixes")
    (directory / "1.parquet").write_bytes((directory / "1.parquet").read_bytes()[:1000])
    with pytest.raises(sojourn.InputError, match=r"1\.parquet: The Parquet file is corrupt"):
        sojourn.detect_stays(directory, cluster=cluster)


def test_missing_workers_address_or_dask_are_reported(workspace, shared_directory, monkeypatch):
    with (
        start_cluster(worker_count=0) as idle_cluster,
        pytest.raises(sojourn.ClusterError, match="no workers"),
    ):
        wait = timedelta(seconds=4)
        workspace.pins(
            cluster=sojourn.Cluster(idle_cluster.scheduler_address, shared_folder=shared_directory, wait=wait)
        )
    with pytest.raises(sojourn.InputError, match="not a scheduler's address"):
        workspace.pins(cluster="")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(sojourn.ClusterError, match=r"pip install .*\[cluster\]"):
        workspace.pins(cluster=idle_cluster.scheduler_address)


def test_a_lost_scheduler_ends_the_run(workspace, shared_directory):
    with start_cluster(worker_count=1) as temporary_cluster:
        cluster = sojourn.Cluster(
            temporary_cluster.scheduler_address, shared_folder=shared_directory, wait=timedelta(seconds=4)
        )
        with (
            pytest.raises(sojourn.ClusterError),
            call_after_first_part(NEXT_PLACE_STEP, temporary_cluster.close),
        ):
            workspace.next_places_for_all(cluster=cluster)


def test_killing_a_worker_does_not_change_the_result(workspace, dask_client, cluster, tmp_path):
    worker_pid = min(dask_client.run(os.getpid).values())
    with call_after_first_part(NEXT_PLACE_STEP, lambda: os.kill(worker_pid, signal.SIGKILL)):
        workspace.next_places_in_parts(at=QUERY_TIME, cluster=cluster).write(tmp_path / "cluster")
    workspace.next_places_in_parts(at=QUERY_TIME).write(tmp_path / "local")
    assert_same_parts(tmp_path / "cluster", tmp_path / "local")


def test_repeated_worker_failures_end_an_import_without_data_loss(
    simulated_city, dask_client, cluster, empty_workspace
):
    class ExitPlugin(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **details):
            if finish == "executing":
                os._exit(1)

    dask_client.register_plugin(ExitPlugin(), name="exit")
    with pytest.raises(sojourn.ClusterError, match=r"workers exited.*rows are stored"):
        user_fixes = simulated_city.fixes.filter(user="phone-1")
        empty_workspace.add(Data(fixes=user_fixes), cluster=cluster)
    assert empty_workspace.add(Data(fixes=user_fixes)).fixes == 0
    assert len(empty_workspace.stays()) == len(sojourn.detect_stays(user_fixes))
