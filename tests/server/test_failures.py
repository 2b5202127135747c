"""Interrupted requests, shutdown and unexpected exceptions."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from serving import start_server, wait_until

import sojourn
from sojourn.server import app, settings
from sojourn.workspace import maintenance
from sojourn.workspace.retention import Retention

COORDINATES = "48.85837,2.29448"
CSV_CONTENT = f"user,place,lat,lon,time\nana,tower,{COORDINATES},2025-01-20T09:00Z\n".encode()


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    """Set the temporary directory of the servers that the test starts."""
    (directory := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    return directory


def find_uploads(directory):
    return list(directory.rglob("*.csv"))


@contextmanager
def start_partial_upload(server, key, directory):
    """Send the first bytes of a larger body, and wait until the server has created the file."""
    upload_count = len(find_uploads(directory))
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as connection:
        request_head = (
            f"POST /v1/imports?filename=a.csv HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}"
        )
        connection.sendall(f"{request_head}\r\nContent-Length: 99999\r\n\r\n".encode() + CSV_CONTENT)
        wait_until(lambda: len(find_uploads(directory)) > upload_count)
        yield connection


def test_no_upload_outlives_its_request_or_the_restart_after_sigkill(tmp_path, temporary_directory):
    location = tmp_path / "city"
    sojourn.open(location).close()
    with (
        start_server(location) as first_server,
        start_partial_upload(first_server, first_server.key, temporary_directory),
    ):
        with start_server(location) as second_server, second_server.create_client(first_server.key) as client:
            assert len(find_uploads(temporary_directory)) == 1  # The first server still owns it.
            with start_partial_upload(second_server, first_server.key, temporary_directory):
                pass
            wait_until(lambda: len(find_uploads(temporary_directory)) == 1)
            assert client.post("imports?filename=a.csv", content=b"\0").status_code == 422
            wait_until(lambda: len(find_uploads(temporary_directory)) == 1)
        first_server.process.kill()
    with start_server(location) as restarted_server:
        assert f"sojourn keys -w {location} --new operator" in restarted_server.log_path.read_text()
        assert list(temporary_directory.iterdir()) == []


@pytest.fixture
def create_application(tmp_path, monkeypatch):
    """Create the ASGI application in this process, so that a test can inject exceptions."""
    with sojourn.open(tmp_path / "city") as workspace:
        key = workspace.keys.make("operator")
    server_settings = settings.ServerSettings(
        location=str(tmp_path / "city"), origins=["https://app.example"]
    )
    monkeypatch.setenv(settings.SETTINGS_VARIABLE, server_settings.model_dump_json())
    monkeypatch.setattr(app.gc, "freeze", lambda: None)
    monkeypatch.setattr(app, "threadpool_limits", lambda *_: None)

    def create_application_and_client():
        application = app.create_app()
        transport, headers = httpx.ASGITransport(application), {"Authorization": f"Bearer {key}"}
        return application, httpx.AsyncClient(transport=transport, base_url="http://test", headers=headers)

    return create_application_and_client


def run_in_thread(coroutine):
    """Run `coroutine` in a new thread, since Playwright may have an event loop in the main thread."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, coroutine).result()


def raise_with_coordinates(*_):
    raise ValueError(COORDINATES)


def test_unexpected_exceptions_are_logged_without_values_and_errors_are_json(
    create_application, monkeypatch, caplog
):
    monkeypatch.setattr(sojourn.Workspace, "users", raise_with_coordinates)
    monkeypatch.setattr(Retention, "is_due", raise_with_coordinates)

    async def send_requests():
        application, client = create_application()
        async with application.router.lifespan_context(application), client:
            await asyncio.to_thread(wait_until, lambda: "maintenance" in caplog.text, 10)
            preflight_headers = {"Origin": "https://other.example", "Access-Control-Request-Method": "GET"}
            return [
                await client.get("/v1/users"),
                await client.get("/static/missing.js"),
                await client.get("/static/main.js", headers={"Range": "bytes=999999-"}),
                await client.options("/v1/places", headers=preflight_headers),
            ]

    responses = run_in_thread(send_requests())
    assert [response.status_code for response in responses] == [500, 404, 416, 400]
    assert all(response.json()["error"] for response in responses)
    for operation in ("The warm-up", "The maintenance check", "A request"):
        assert f"{operation} failed" in caplog.text
    assert "raise_with_coordinates" in caplog.text and "ValueError" in caplog.text
    assert COORDINATES not in caplog.text + responses[0].text


def test_a_failed_background_snapshot_is_logged_without_values(empty_workspace, monkeypatch, caplog):
    monkeypatch.setattr(maintenance, "MIN_ROWS_FOR_ASYNC_SNAPSHOT", 0)
    monkeypatch.setattr(maintenance.snapshots, "MIN_ROWS_BETWEEN_SNAPSHOTS", 1)
    monkeypatch.setattr(maintenance.snapshots, "save_snapshot", raise_with_coordinates)
    assert (
        empty_workspace.add_visits([{"user": "ana", "place": "cafe", "time": "2025-01-20T09:00Z"}]).visits
        == 1
    )
    empty_workspace.close()
    assert "Saving the snapshot failed" in caplog.text and "ValueError" in caplog.text
    assert COORDINATES not in caplog.text


def test_sigterm_ends_unfinished_requests_with_json_and_removes_uploads(tmp_path, temporary_directory):
    with sojourn.open(location := tmp_path / "city") as workspace:
        workspace.add_visits([{"user": "ana", "place": "cafe", "time": "2025-01-20T09:00Z"}])
        with (
            start_server(location) as server,
            server.create_client() as client,
            ThreadPoolExecutor(1) as executor,
        ):
            # Jobs block on the write lock, so they outlast the shutdown timeout on any machine.
            with workspace._database.begin_write():
                training = executor.submit(client.post, "trainings", json={"task": "next"})
                headers = {"Accept": "application/x-ndjson"}
                with (
                    client.stream(
                        "POST", "imports?filename=a.csv", content=CSV_CONTENT, headers=headers
                    ) as job,
                    start_partial_upload(server, server.key, temporary_directory) as upload,
                ):
                    server.process.terminate()
                    *_, last_line = map(json.loads, job.iter_lines())
                    assert upload.recv(4096).startswith(b"HTTP/1.1 503")
                server.process.wait()
            response = training.result()
    assert (response.status_code, last_line["status"]) == (503, 503)
    assert "shutting down" in response.json()["error"] and "shutting down" in last_line["error"]
    assert list(temporary_directory.iterdir()) == []
