"""Behaviour specific to PostgreSQL. The other storage tests also run on it."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from postgres import PASSWORD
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
from sojourn.core import progress


@pytest.fixture
def create_location(postgres_server):
    with postgres_server.open_database_factory() as create_database:
        yield create_database


def get_next_places(client, user="ana"):
    return client.get(f"users/{user}/next-places", params={"k": 100}).raise_for_status().json()["places"]


def post_visit(client, place):
    return client.post("visits", json={"user": "ana", "place": place, "time": MONDAY.isoformat()})


def test_two_servers_agree_after_late_commits_an_erasure_and_a_restart(
    trained_workspace, location, postgres_server
):
    with (
        start_server(location) as server_a,
        start_server(location) as server_b,
        server_a.create_client() as client_a,
        server_b.create_client(server_a.key) as client_b,
    ):
        post_visit(client_a, "first").raise_for_status()
        assert "first" in [row["place"] for row in get_next_places(client_b)]

        # The import begins before these writes, and commits after both servers have applied them.
        def write_and_compare():
            with sojourn.show_progress(progress.discard_progress):
                post_visit(client_b, "concurrent").raise_for_status()
                assert get_next_places(client_a) == get_next_places(client_b)
                assert client_a.get("users/u1/timeline").status_code == 404

        with run_on_progress_step("Storing visits", write_and_compare):
            trained_workspace.add_visits(build_large_visit_table())
        assert (
            get_next_places(client_a, "u1")
            == get_next_places(client_b, "u1")
            == trained_workspace.next_places("u1", k=100).to_dicts()
        )

        postgres_server.stop()
        try:
            failed_responses = [
                client_a.get("ready"),
                client_b.get("users/ana/next-places"),
                post_visit(client_a, "lost"),
            ]
            assert [response.status_code for response in failed_responses] == [503] * 3
            assert not any(str(postgres_server.port) in response.text for response in failed_responses)
        finally:
            postgres_server.start()
        post_visit(client_b, "after").raise_for_status()
        assert get_next_places(client_a) == get_next_places(client_b)
        assert set(trained_workspace.visits("ana")["place"]) == {"first", "concurrent", "after"}

        client_a.delete("users/ana").raise_for_status()
        assert client_b.get("users/ana/timeline").status_code == 404
        assert get_next_places(client_a, "1") == get_next_places(client_b, "1")
        assert PASSWORD not in server_a.log_path.read_text()


def test_a_backup_copies_a_database_to_a_directory(trained_workspace, tmp_path):
    trained_workspace.backup(tmp_path / "copy")
    with sojourn.open(tmp_path / "copy") as copy:
        assert copy.next_places("1").equals(trained_workspace.next_places("1"))
        assert copy.models() == trained_workspace.models()


def test_tables_in_other_schemas_are_unchanged(create_location):
    with psycopg.connect(url := create_location(), autocommit=True) as connection:
        connection.execute("CREATE TABLE visits AS SELECT 1 AS own; CREATE TABLE alembic_version (own text)")
        with sojourn.open(url) as workspace:
            assert workspace.add_visits(build_visits("ana", ["cafe"])).visits == 1
        assert connection.execute("SELECT * FROM public.visits").fetchall() == [(1,)]


def test_invalid_urls_are_reported_without_the_password(create_location):
    url = create_location()
    for invalid_url, expected_message in (
        (url, "There is no workspace"),
        (f"{url}_absent", "createdb"),
        (f"{url}?nonsense=1", "must have the form"),
        (url.replace(PASSWORD, f"{PASSWORD}/a@b"), "must have the form"),
        (url.replace("//", "/"), "must be a URL string"),
        (f"dbname=city password={PASSWORD}", "must be a URL string"),
        (url.replace("postgresql", "mysql"), "not a mysql://"),
    ):
        with pytest.raises(sojourn.SojournError, match=expected_message) as raised:
            sojourn.open(invalid_url, create=False)
        assert PASSWORD not in str(raised.value)
    sojourn.open(url).close()
    assert PASSWORD not in run_sojourn("info", "-w", url).stdout


def test_erasure_removes_the_user_from_planner_statistics(empty_workspace, empty_location):
    empty_workspace.add(sojourn.simulate_city(people=0, phones=1, days=15, venues=50))
    statistics_query = "SELECT tablename FROM pg_stats WHERE most_common_vals::text LIKE '%phone-1%'"
    execute_sql(empty_location, "ANALYZE")
    assert execute_sql(empty_location, statistics_query)
    empty_workspace.forget("phone-1")
    assert execute_sql(empty_location, statistics_query) == []
    assert empty_workspace.add_visits(build_visits("ana", ["cafe"])).visits == 1


def test_a_locked_database_does_not_block_the_health_check(empty_workspace, empty_location):
    blocked_locks_query = "SELECT 1 FROM pg_locks WHERE NOT granted"
    with (
        start_server(empty_location) as server,
        server.create_client() as client,
        ThreadPoolExecutor() as pool,
    ):
        with psycopg.connect(empty_location) as connection:
            connection.execute("LOCK TABLE sojourn.status")
            blocked_request = pool.submit(client.get, "info")
            wait_until(lambda: execute_sql(empty_location, blocked_locks_query))
            assert client.get("health").status_code == 200
            assert not blocked_request.done()
        assert blocked_request.result().status_code == 200


def test_an_oversized_id_and_a_role_without_privileges_are_reported(empty_workspace, empty_location):
    with pytest.raises(sojourn.InputError, match="cannot store"):
        empty_workspace.add_visits(
            build_visits("ana", ["".join(chr(0x4E00 + step * 7919 % 20_000) for step in range(1000))])
        )
    execute_sql(empty_location, "CREATE ROLE outsider LOGIN")
    with pytest.raises(sojourn.WorkspaceError, match="permission denied for schema sojourn"):
        sojourn.open(empty_location.replace("//sojourn:", "//outsider:"))
