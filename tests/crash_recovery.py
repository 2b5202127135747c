"""Kills Sojourn at random times and verifies the workspace. The test suite runs a few such kills.

Usage: python tests/crash_recovery.py [KILL_COUNT] [--postgresql]
"""

import itertools
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path

import httpx
import polars as pl
from polars.testing import assert_frame_equal
from postgres import run_postgres
from serving import start_server
from support import MONDAY, build_visits, execute_sql

import sojourn
from sojourn.storage import batches, inserts

SCENARIOS = ("import", "training", "migration", "serving", "erasure")
VISITS_PER_IMPORT, FIXES_PER_IMPORT = 600, 60
MAX_KILL_DELAY_S = {"training": 4.0, "migration": 0.15}  # The default is 1 s.


def import_user(workspace, user):
    """Import a user in several transactions, with fixes from which one stay is derived."""
    times = [MONDAY + timedelta(minutes=minute) for minute in range(FIXES_PER_IMPORT)]
    with tempfile.TemporaryDirectory() as directory:
        places = [f"venue-{step % 50}" for step in range(VISITS_PER_IMPORT)]
        build_visits(user, places, MONDAY - timedelta(days=40), timedelta(hours=1)).write_parquet(
            f"{directory}/a.parquet"
        )
        pl.DataFrame({"user": user, "time": times, "lat": 39.4, "lon": -0.5}).write_parquet(
            f"{directory}/b.parquet"
        )
        workspace.import_files(directory)


def run_worker(scenario, user_prefix, location):
    """Run until killed, and print the id of each acknowledged write."""
    batches.ROWS_PER_TRANSACTION = inserts.ROWS_PER_TRANSACTION = 100
    if scenario == "migration":
        with tempfile.TemporaryDirectory() as directory:
            sojourn.open(directory).close()  # Preload Alembic, so that the kill falls in the migration.
        print(flush=True)
        sojourn.open(location).close()
        time.sleep(60)
    workspace = sojourn.open(location, create=False)
    workspace.next_places("1")
    for iteration in itertools.count():
        if scenario == "training":
            training = workspace.train(
                "next", model=random.choice(["ranker", "markov"]) if iteration else "markov", activate=True
            )
            print(training.models[0].version, flush=True)
            continue
        import_user(workspace, user := f"{user_prefix}-{iteration}")
        if scenario == "erasure":
            workspace.forget(user)
        print(user, flush=True)


def kill_worker(scenario, user_prefix, location, delay_s):
    command = [sys.executable, __file__, "worker", scenario, user_prefix, str(location)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
        first_line = worker.stdout.readline()
        time.sleep(delay_s)
        assert worker.poll() is None, "The worker exited before it was killed."
        worker.kill()
        return (first_line + worker.stdout.read()).split()


def kill_server(user_prefix, location, key, delay_s):
    acknowledged = []
    with (
        start_server(location) as server,
        server.create_client(key) as client,
        suppress(httpx.TransportError),
    ):
        for iteration in itertools.count():
            rows = build_visits(user := f"{user_prefix}-{iteration}", ["venue-1", "venue-2", "venue-3"]).cast(
                {"time": pl.String}
            )
            client.post("visits", json=rows.to_dicts()).raise_for_status()
            acknowledged.append(user)
            if iteration == 0:
                threading.Timer(delay_s, server.process.kill).start()
    return acknowledged


def verify_workspace(scenario, user_prefix, location, acknowledged):
    with sojourn.open(location, create=False) as workspace:
        if isinstance(location, Path):
            assert execute_sql(location, "PRAGMA integrity_check") == [("ok",)]
        assert len(workspace.next_places("1")) == 10
        if scenario == "training":
            assert workspace.last_model().version >= int(acknowledged[-1])
            return
        workspace.maintenance.run_maintenance()  # Reads do not finish an interrupted derivation.
        users = workspace.users(f"{user_prefix}-")["user"].to_list()
        assert (
            not set(acknowledged) & set(users) if scenario == "erasure" else set(acknowledged) <= set(users)
        )
        assert len(set(users) - set(acknowledged)) <= 1
        for user in users:
            expected_counts = (3, 0) if scenario == "serving" else (VISITS_PER_IMPORT + 1, FIXES_PER_IMPORT)
            assert (len(workspace.visits(user)), len(workspace.day(user).track)) == expected_counts
            assert workspace.users(user)["visits"][0] == expected_counts[0]


def verify_snapshot(location):
    """Verify that the stored snapshot gives the same recommendations as a rebuild from the rows."""
    recommendations = []
    for _ in range(2):
        with sojourn.open(location) as workspace:
            recommendations.append(pl.concat(workspace.next_places(str(user)) for user in range(1, 6)))
        execute_sql(location, "UPDATE status SET snapshot = NULL, rows_in_snapshot = 0")
    assert_frame_equal(*recommendations, check_exact=True)


def kill_and_check(scenarios, location, create_location, seed):
    """Run each scenario on the trained workspace at `location`, and count the interrupted writes."""
    rng, interrupted_counts = random.Random(seed), Counter()
    with sojourn.open(location) as workspace:
        key = workspace.keys.make("app")
    for iteration, scenario in enumerate(scenarios):
        user_prefix, delay_s = f"killed{iteration}", rng.uniform(0, MAX_KILL_DELAY_S.get(scenario, 1.0))
        if scenario == "migration":
            kill_worker(scenario, user_prefix, new_workspace_location := create_location(), delay_s)
            try:
                sojourn.open(new_workspace_location, create=False).close()
            except sojourn.WorkspaceError as error:
                assert "There is no workspace" in str(error)
                interrupted_counts[scenario] += 1
            with sojourn.open(new_workspace_location) as workspace:
                assert workspace.add_visits(build_visits("ana", ["cafe"])).visits == 1
        elif scenario == "serving":
            verify_workspace(
                scenario, user_prefix, location, kill_server(user_prefix, location, key, delay_s)
            )
        else:
            verify_workspace(
                scenario, user_prefix, location, kill_worker(scenario, user_prefix, location, delay_s)
            )
    interrupted_counts["import"] = execute_sql(
        location, "SELECT count(*) FROM batches WHERE sequence IS NULL"
    )[0][0]
    verify_snapshot(location)
    return interrupted_counts


def main(kill_count, on_postgresql):
    """Use a new workspace for every ten kills, so that it stays small."""
    with ExitStack() as stack:
        directory, counter = Path(stack.enter_context(tempfile.TemporaryDirectory())), itertools.count()
        server = stack.enter_context(run_postgres()) if on_postgresql else None
        create_location = (
            stack.enter_context(server.open_database_factory())
            if server
            else lambda: directory / str(next(counter))
        )
        city, interrupted_counts = stack.enter_context(sojourn.open(directory / "city")), Counter()
        city.add(sojourn.simulate_city(people=15, venues=150, days=40))
        city.train("next")
        for completed_count in range(0, kill_count, 10):
            city.backup(location := create_location())
            interrupted_counts += kill_and_check(
                (SCENARIOS * 2)[: kill_count - completed_count],
                location,
                create_location,
                seed=completed_count,
            )
            print(
                f"{min(completed_count + 10, kill_count)} kills. Interrupted: {dict(interrupted_counts)}",
                flush=True,
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["worker"]:
        run_worker(*sys.argv[2:])
    main(
        next((int(argument) for argument in sys.argv[1:] if argument.isdecimal()), 200),
        "--postgresql" in sys.argv,
    )
