"""Routing of user ids, the result cache, and the command that creates a key."""

import json
import shlex

import pytest
from serving import start_server

import sojourn


@pytest.mark.parametrize(
    ("path", "expected_status"), [("ana/pins", 405), ("ana/pinz", 404), ("ana/", 404), ("a%2Fb/c", 404)]
)
def test_a_literal_slash_never_names_a_user_to_erase(operator, workspace, path, expected_status):
    user = path.replace("%2F", "/")
    workspace.add_visits([{"user": user, "place": "venue-1", "time": "2025-01-20T09:00Z"}])
    assert operator.delete(f"users/{path}").status_code == expected_status
    assert operator.get(f"users/{path}/places").json()[0]["place"] == "venue-1"
    assert operator.delete(f"users/{user.replace('/', '%2F')}").status_code == 200
    assert not workspace.knows(user)


def test_a_cached_forecast_survives_a_live_write_but_no_import_or_large_write(operator, workspace, tmp_path):
    def count_events():
        response = operator.get("forecasts", params={"model": "last", "resolution": 0}).raise_for_status()
        return sum(node["events"] for node in response.json()["nodes"])

    def build_visits(day, count):
        times = (f"2025-01-{day}T09:{index // 60:02}:{index % 60:02}Z" for index in range(count))
        return [
            {"user": str(1 + index % 20), "place": place, "time": time} for index, time in enumerate(times)
        ]

    place, initial_count = workspace.places()["place"][0], count_events()
    operator.post("visits", json=build_visits(20, 1)).raise_for_status()
    assert count_events() == initial_count
    # This process writes as another worker or the command line does.
    (path := tmp_path / "visits.jsonl").write_text(json.dumps(build_visits(21, 1)[0]))
    workspace.import_files(path)
    assert count_events() == initial_count + 2
    workspace.add_visits(build_visits(22, 500))
    assert count_events() == initial_count + 502


def test_serve_creates_the_workspace_and_names_it_to_local_callers_only(tmp_path):
    location = tmp_path / "ana's <city>"
    command = f"sojourn keys -w {shlex.quote(str(location))} --new operator"
    with start_server(location) as server, server.create_client("invalid") as client:
        assert command in client.get("info").json()["error"]
        assert "&lt;city&gt;" in client.get(server.url).text
        for headers in ({"Host": "maps.example.org"}, {"X-Forwarded-For": "192.0.2.1"}):
            for response in (
                client.get("info", headers=headers),
                client.get(server.url, headers=headers),
            ):
                assert "sojourn keys -w WORKSPACE --new operator" in response.text
                assert tmp_path.name not in response.text
    sojourn.open(location, create=False).close()


def test_only_the_operator_makes_a_private_place_public(server, operator, workspace):
    workspace.add_places({"place": ["villa"], "private": [True]})
    with server.create_client(workspace.keys.make("app")) as app:
        for client, is_public in ((app, False), (operator, True)):
            client.post("places", json={"place": "villa", "private": False}).raise_for_status()
            assert ("villa" in workspace.places()["place"]) == is_public


def test_an_unknown_user_is_not_erased_and_a_tombstone_can_be_lifted(operator):
    visit = {"user": "returning", "place": "venue-1", "time": "2025-01-20T09:00Z"}
    assert operator.delete("users/returning").status_code == 404
    assert operator.post("visits", json=visit).json()["visits"] == 1
    operator.delete("users/returning").raise_for_status()
    assert operator.post("visits", json=visit).json()["visits"] == 0
    assert [operator.delete("tombstones/returning").status_code for _ in range(2)] == [200, 404]
    assert operator.post("visits", json=visit).json()["visits"] == 1
