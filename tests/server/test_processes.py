import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from serving import start_server
from support import run_sojourn

import sojourn


def test_two_workers_share_writes_models_and_metrics(workspace_directory):
    with start_server(
        workspace_directory, "--workers", 2, "--allow-origin", "https://app.example", "--user-rate", 0.2
    ) as server:
        with sojourn.open(workspace_directory) as workspace:
            new_version = workspace.train("next", model="frequent").models[0].version
            user_key = workspace.keys.make("user", user="1")

            def write_and_query(user_index):
                if user_index == 12:
                    workspace.activate(new_version)
                with server.create_client() as writer, server.create_client() as reader:
                    visits = [
                        {"user": f"u{user_index}", "place": f"p{user_index}", "time": 1.74e9 + step}
                        for step in range(5)
                    ]
                    assert writer.post("visits", json=visits).status_code == 200
                    body = reader.get(f"users/u{user_index}/next-places").json()
                assert body["places"][0]["place"] == f"p{user_index}"
                return body["version"]

            with ThreadPoolExecutor(4) as pool:
                versions = list(pool.map(write_and_query, range(24)))
        assert (versions[0], versions[12], versions[-1]) == (1, new_version, new_version)
        with server.create_client() as client:
            assert (
                'sojourn_requests_total{route="add_visits",status="200"} 24.0' in client.get("metrics").text
            )
            response_headers = client.get("places", headers={"Origin": "https://app.example"}).headers
            assert response_headers["access-control-allow-origin"] == "https://app.example"
        with server.create_client(user_key) as client:
            assert [client.get("places").status_code for _ in range(3)] == [200, 200, 429]


def test_an_acknowledged_write_survives_sigkill_and_an_existing_key_is_not_printed(workspace_directory):
    key = json.loads(run_sojourn("keys", "-w", workspace_directory, "--new", "operator", "--json").stdout)[
        "key"
    ]
    with start_server(workspace_directory) as server, server.create_client(key) as client:
        assert (server.key, server.url[:17]) == (None, "http://127.0.0.1:")
        assert client.post("visits", json={"user": "ana", "place": "cafe", "time": 1.74e9}).status_code == 200
        os.kill(server.process.pid, signal.SIGKILL)
    with sojourn.open(workspace_directory) as workspace:
        assert workspace.visits("ana")["place"].to_list() == ["cafe"]


def test_a_port_in_use_is_reported(workspace_directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_sojourn(
            "serve", "-w", workspace_directory, "--port", listener.getsockname()[1], status=2
        )
    assert "Address already in use" in result.stderr


def test_generated_requests_get_no_server_error_and_match_the_specification(workspace_directory, tmp_path):
    with sojourn.open(workspace_directory) as workspace:
        key = workspace.keys.make("operator")
    with start_server(workspace_directory) as server:
        checks = (
            "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        )
        options = [
            "--checks",
            checks,
            "--max-examples",
            os.environ.get("EXAMPLES", "8"),
            "--seed",
            "1",
            "--phases",
            "fuzzing",
        ]
        exclude_job_routes = ["--exclude-path-regex", "forecasts|associations|evaluations|trainings|imports"]
        command = [
            Path(sys.executable).with_name("st"),
            "run",
            f"{server.url}v1/openapi.json",
            *options,
            *exclude_job_routes,
        ]
        result = subprocess.run(
            [*command, "-H", f"Authorization: Bearer {key}"], capture_output=True, text=True, cwd=tmp_path
        )
        assert result.returncode == 0, result.stdout[-6000:]
        assert httpx.get(f"{server.url}v1/openapi.json", trust_env=False).json()["security"] == [{"key": []}]
