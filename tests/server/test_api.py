import io
import json
import zipfile
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import polars as pl
import pytest
from pydantic import TypeAdapter
from serving import start_server
from support import CENTRE, build_visits

import sojourn
from sojourn.server import limits, response_models
from sojourn.server.routes import admin, analytics, recommendations, trackers, users, writes

MONDAY = datetime(2025, 1, 27, tzinfo=UTC)  # The day after the last day of the simulated data.
POSITION = {"lat": CENTRE[0], "lon": CENTRE[1]}
ROUTE_MODULES = (recommendations, analytics, admin, trackers, users, writes)
NDJSON_HEADERS = {"Accept": "application/x-ndjson"}


def build_check_ins(user, place, count=8, **extra_fields):
    times = (MONDAY + timedelta(hours=5 * step) for step in range(count))
    return [{"user": user, "place": place, "time": time.isoformat(), **extra_fields} for time in times]


def validate_response(response):
    """Fail on a field that the route's OpenAPI model lacks, and on a missing or mistyped one."""
    path, method = response.request.url.path.removeprefix("/v1"), response.request.method
    routes = (route for module in ROUTE_MODULES for route in module.router.routes)
    route = next(route for route in routes if method in route.methods and route.path_regex.match(path))
    TypeAdapter(route.response_model).validate_json(response.content, extra="forbid")


def get_validated_json(response):
    assert response.status_code == 200, response.text
    if response.headers["content-type"] == "application/json":
        validate_response(response)
    return response.json()


@pytest.fixture
def create_client(server, workspace):
    clients = []

    def create_scoped_client(scope, user=None):
        clients.append(server.create_client(workspace.keys.make(scope, user=user)))
        return clients[-1]

    yield create_scoped_client
    for client in clients:
        client.close()


def test_recommendations_equal_those_of_the_library_and_name_their_model(operator, workspace):
    parameters = {"at": "2025-01-27 08:30", "k": 4}
    places = get_validated_json(
        operator.get("users/1/next-places", params=parameters | {"category": ["bar", "gym"]})
    )
    assert places == {
        "model": "ranker",
        "version": 1,
        "computed_for": "2025-01-27T07:30:00Z",
        "time_source": "request",
        "places": workspace.next_places("1", category=["bar", "gym"], **parameters).to_dicts(),
    }
    services = get_validated_json(
        operator.get("users/1/next-services", params=parameters | {"near": "39.47,-0.4"})
    )
    assert (services["version"], services["services"]) == (
        2,
        workspace.next_services("1", near=CENTRE, **parameters).to_dicts(),
    )
    pins = get_validated_json(operator.get("users/1/pins"))
    assert (pins["version"], pins["pins"]) == (3, workspace.pins("1").drop("user").to_dicts())
    candidates = get_validated_json(operator.get("users/1/pins?pinned_only=false&damped=false"))["pins"]
    assert candidates == workspace.pins("1", pinned_only=False, damped=False).drop("user").to_dicts()
    assert len(candidates) > len(pins["pins"])
    lon, lat = pins["pins"][0]["lon"], pins["pins"][0]["lat"]
    bbox_geojson = get_validated_json(
        operator.get("users/1/pins", params={"format": "geojson", "bbox": f"{lon},{lat},{lon},{lat}"})
    )
    assert [feature["geometry"]["coordinates"] for feature in bbox_geojson["features"]] == [[lon, lat]]


def test_an_untimed_request_uses_the_clock_only_in_a_live_workspace(tmp_path):
    current_time, day = datetime.now(UTC), timedelta(days=1)

    def get_query_times(resource, field):
        bodies = [
            get_validated_json(client.get(f"users/a/{resource}?format={name}"))
            for name in ("json", "geojson")
        ]
        (source,) = {body["time_source"] for body in bodies}
        return source, [datetime.fromisoformat(body[field]) for body in bodies]

    with sojourn.open(tmp_path) as workspace:
        for user in "abc":
            workspace.add_visits(build_visits(user, ["cafe"] * 9, MONDAY - 8 * day, day, category="Bar"))
        workspace.train()
        with start_server(tmp_path) as server, server.create_client() as client:
            workspace.add_visits(build_visits("b", ["cafe"], current_time))
            workspace.add_visits(build_visits("c", ["cafe"], current_time - 8 * day))
            for resource in ("next-places", "next-services"):
                assert get_query_times(resource, "computed_for") == ("history", [MONDAY] * 2)
            source, (as_of, geojson_as_of) = get_query_times("pins", "as_of")
            assert (source, as_of.date(), geojson_as_of) == (
                "history",
                (current_time - 7 * day).date(),
                as_of,
            )

            workspace.add_visits(build_visits("c", ["cafe"], current_time - 6 * day))
            for resource in ("next-places", "next-services"):
                source, times = get_query_times(resource, "computed_for")
                assert source == "clock"
                assert current_time < times[0] < times[1] < datetime.now(UTC)
            body = get_validated_json(client.get("users/a/next-places"))
            assert body["places"] == workspace.next_place_rows("a", now=body["computed_for"])
            assert body["places"] != workspace.next_place_rows("a")
            source, (as_of, _) = get_query_times("pins", "as_of")
            assert source == "clock"
            assert current_time.date() <= as_of.date() - day <= datetime.now(UTC).date()
            body = get_validated_json(client.get("users/a/pins?as_of=2025-01-27"))
            assert (body["as_of"], body["time_source"], len(body["pins"])) == ("2025-01-27", "request", 1)


@pytest.mark.parametrize("user", ["007", "a/b c?", "<img src=x>", "Zoë/next-places"])
def test_a_write_is_idempotent_and_affects_the_next_recommendation(operator, user):
    rows = build_check_ins(user, f"kiosk of {user}", **POSITION)
    assert [
        get_validated_json(operator.post("visits", json=body))["visits"] for body in (rows[0], rows, rows)
    ] == [1, 7, 0]
    assert get_validated_json(operator.get(f"users/{quote(user, safe='')}/next-places"))["places"][0][
        "reason"
    ].startswith("New user, going by 8 visits")


def test_rejected_rows_are_counted_by_reason(operator):
    rows = [
        *build_check_ins("late", "venue-1", 2),
        {"user": "late", "place": "venue-1", "time": "2099-01-01T00:00Z"},
    ]
    summary = get_validated_json(operator.post("visits", json=rows))
    assert (summary["visits"], summary["left_out"]) == (2, {"dated more than a day ahead of the clock": 1})


def test_feedback_hidden_pins_and_closed_places_change_recommendations(operator):
    def get_first_item(resource, name):
        return get_validated_json(operator.get(f"users/2/{resource}"))[name][0]

    recommendation, pin, place = (
        get_first_item("next-services", "services"),
        get_first_item("pins", "pins"),
        get_first_item("next-places", "places"),
    )
    get_validated_json(
        operator.post("feedback", json={"user": 2, "category": recommendation["category"], "accepted": False})
    )
    assert get_first_item("next-services", "services") != recommendation
    get_validated_json(operator.post("hidden-pins", json={"user": "2", "place": pin["place"]}))
    assert get_first_item("pins", "pins")["place"] != pin["place"]
    assert (
        get_validated_json(operator.post("places", json={"place": place["place"], "closed": True}))["places"]
        == 1
    )
    assert get_first_item("next-places", "places")["place"] != place["place"]


def test_visited_places_include_private_places_and_are_sorted_by_visit_count(operator):
    rows = build_check_ins("regular", "venue-1", 2) + build_check_ins(
        "regular", "den", 3, private=True, **POSITION
    )
    get_validated_json(
        operator.post("visits", json=rows + build_check_ins("regular", "home-5", 4, kind="view"))
    )
    places = [
        response_models.VisitedPlace(**place)
        for place in get_validated_json(operator.get("users/regular/places"))
    ]
    assert [(place.place, place.visits) for place in places] == [("den", 3), ("venue-1", 2)]
    assert places[0].lat == POSITION["lat"]


def test_a_timeline_is_one_local_day_and_can_be_corrected(operator, create_client):
    day = get_validated_json(operator.get("users/phone-1/timeline", params={"day": "2025-01-08"}))
    assert {visit["local_time"][:10] for visit in day["visits"]} == {"2025-01-08"} < set(day["days"])
    assert all("2025-01-07T23:00" <= fix["time"] < "2025-01-08T23:00" for fix in day["track"])
    assert len(day["track"]) > len(day["stays"]) >= len(day["visits"]) > 0
    correction = {"visit": day["visits"][0]["visit"], "place": "venue-9"}
    assert create_client("user", "phone-2").post("corrections", json=correction).status_code == 404
    phone = create_client("user", "phone-1")
    assert phone.post("corrections", json=correction | {"place": "home-1"}).status_code == 422
    get_validated_json(phone.post("corrections", json=correction))
    corrected_day = get_validated_json(
        create_client("app").get("users/phone-1/timeline", params={"day": "2025-01-08"})
    )
    assert (corrected_day["visits"][0]["place"], corrected_day["track"]) == ("venue-9", [])


def test_owntracks_posts_single_fixes_with_basic_authentication(server, workspace, operator):
    key, start = workspace.keys.make("user", user="owner"), int(MONDAY.timestamp())
    with server.create_client("none", auth=("any name", key)) as phone:
        for minute in range(40):
            message = {
                "_type": "location",
                "tst": start + 60 * minute,
                "acc": 10,
                "topic": "owntracks/x/y",
                **POSITION,
            }
            assert get_validated_json(phone.post("owntracks", json=message)) == []
        for invalid_body in (
            b"",
            b'{"_type": "lwt"}',
            b'{"_type": "location", "lat": 116, "lon": 39, "tst": 1700000000}',
            b'{"_type": "location", "lat": 0, "lon": 0, "tst": 1700000000}',
        ):
            assert get_validated_json(phone.post("owntracks", content=invalid_body)) == []
        assert "encrypted" in phone.post("owntracks", json={"_type": "encrypted"}).json()["error"]
    day = get_validated_json(operator.get("users/owner/timeline"))
    assert (len(day["track"]), [visit["duration"] for visit in day["visits"]]) == (40, [39 * 60])
    assert "sojourn_phone_fixes_left_out_total 2.0" in operator.get("metrics").text


def test_overland_posts_batches(create_client, workspace):
    point = {"type": "Point", "coordinates": CENTRE[::-1]}
    fix_properties = [
        {"timestamp": f"2025-01-27T08:0{minute}:00-0700", "device_id": ""} for minute in range(5)
    ]
    batch = {
        "locations": [
            {"type": "Feature", "geometry": point, "properties": properties} for properties in fix_properties
        ]
    }
    assert "`user` is required" in create_client("app").post("overland", json=batch).json()["error"]
    assert get_validated_json(create_client("user", "rover").post("overland", json=batch)) == {"result": "ok"}
    assert len(workspace.day("rover").track) == 5


@pytest.mark.parametrize(
    ("method", "path", "body", "allowed_scopes"),
    [
        ("GET", "users/3/next-places", None, "operator app user"),
        ("GET", "users/4/next-places", None, "operator app"),
        ("GET", "users/4/next-services", None, "operator app"),
        ("GET", "users/4/pins", None, "operator app"),
        ("GET", "users/4/timeline", None, "operator app"),
        ("GET", "users/4/places", None, "operator app"),
        (
            "POST",
            "visits",
            build_check_ins("3", "venue-1", 1) + build_check_ins("4", "venue-1", 1),
            "operator app",
        ),
        ("POST", "fixes", {"user": "4", "time": 1737936000, **POSITION}, "operator app"),
        ("POST", "feedback", {"user": "4", "category": "Bar", "accepted": True}, "operator app"),
        ("POST", "hidden-pins", {"user": "4", "place": "home-4"}, "operator app"),
        ("POST", "owntracks?user=4", {}, "operator app"),
        ("POST", "places", {"place": "new"}, "operator app"),
        ("GET", "metrics", None, "operator app"),
        ("GET", "users/3/export", None, "operator"),
        ("DELETE", "users/nobody", None, "operator"),
        ("GET", "users", None, "operator"),
        ("GET", "info", None, "operator"),
    ],
)
def test_each_route_allows_only_its_scopes(create_client, server, method, path, body, allowed_scopes):
    if method == "DELETE":
        get_validated_json(create_client("app").post("visits", json=build_check_ins("nobody", "venue-1", 1)))
    for scope, user in (("operator", None), ("app", None), ("user", "3")):
        assert create_client(scope, user).request(method, path, json=body).status_code == (
            200 if scope in allowed_scopes else 403
        )
    with server.create_client("sj_wrong") as unauthenticated_client:
        assert unauthenticated_client.request(method, path, json=body).status_code == 401


def test_jobs_and_visit_deletion_are_forbidden_without_the_required_scope(create_client):
    app, phone = create_client("app"), create_client("user", "3")
    responses = [
        app.post("imports", content=b"x"),
        app.post("trainings", json={}),
        app.get("evaluations/next"),
    ]
    responses += [phone.get("forecasts"), phone.get("associations")]
    responses += [app.post("corrections", json={"user": "3", "visit": "x", "deleted": True})]
    assert {response.status_code for response in responses} == {403}


def test_a_user_key_cannot_change_a_public_place_or_read_a_private_one(create_client, workspace):
    phone, original_places = create_client("user", "guest"), workspace.places().sort("place")
    get_validated_json(
        create_client("app").post(
            "visits",
            json=[
                row
                for user in "567"
                for row in build_check_ins(user, "stall", 1, name="Stall", category="Bar")
            ],
        )
    )
    forged_attributes = {
        "time": "2001-01-01T00:00Z",
        "name": "Mine",
        "category": "Home",
        "private": True,
        "lat": 1,
        "lon": 1,
    }
    summaries = [
        get_validated_json(phone.post("visits", json={"place": place} | forged_attributes))
        for place in ("stall", "venue-1", "home-5", "absent")
    ]
    assert summaries[2] == summaries[3]
    assert workspace.places().filter(place="stall")["name", "lat"].rows() == [("Stall", None)]
    assert workspace.places().remove(place="stall").sort("place").equals(original_places)
    visits_by_place = {
        row["place"].rpartition(":")[2]: row
        for row in get_validated_json(phone.get("users/guest/timeline", params={"day": "2001-01-01"}))[
            "visits"
        ]
    }
    assert (visits_by_place["home-5"]["lat"], visits_by_place["home-5"]["name"]) == (1, "Mine")
    assert (
        get_validated_json(
            phone.post("visits", json=forged_attributes | {"place": visits_by_place["absent"]["place"]})
        )["visits"]
        == 0
    )


def test_a_revoked_key_is_rejected_immediately_and_no_secret_is_stored(
    create_client, workspace, workspace_directory, server
):
    app = create_client("app")
    get_validated_json(app.get("places"))
    workspace.keys.revoke(workspace.keys.all()[-1].id)
    assert app.get("places").status_code == 401
    assert not any(server.key.encode() in path.read_bytes() for path in workspace_directory.iterdir())
    assert server.log_path.read_text().count("sj_") == 2  # In the URL and on the line below it.
    assert "/users/" not in server.log_path.read_text()


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("users/1/next-places?k=101", None, "k"),
        ("users/1/next-places?at=soon", None, "at"),
        ("users/1/next-places?near=116,39", None, "near"),
        ("users/1/next-places?category=Barr", None, "category"),
        ("users/1/pins?bbox=1,2", None, "bbox"),
        ("users/1/next-places?radius=500", None, "radius"),
        ("users/1/pins?candidates=true", None, "candidates"),
        ("trainings", {"task": "pins", "window": 30}, "window"),
        ("forecasts?horizon=0", None, "horizon"),
        ("forecasts?until=soon", None, "until"),
        (
            "visits",
            [*build_check_ins("1", "x", 1), {"user": "1", "place": "x", "time": "2025-01-01 10:00"}],
            "1.time",
        ),
        ("fixes", {"user": "1", "time": 1737936000, "lat": 116, "lon": 39}, "0.lat"),
        ("visits", build_check_ins("1", "x", 1) * (limits.MAX_BATCH_ROWS + 1), "body"),
        ("feedback", {"user": "1", "category": "Barr", "accepted": True}, "category"),
    ],
)
def test_a_validation_error_names_its_field(operator, path, body, field):
    response = operator.request("POST" if body else "GET", path, json=body)
    assert (response.status_code, response.json()["field"]) == (422, field)


def test_an_oversized_body_is_rejected_with_or_without_content_length(operator):
    block = b" " * (1 << 20)
    for content in (block * 9, iter([block] * 9)):
        assert (
            operator.post("visits", content=content, headers={"Content-Type": "application/json"}).status_code
            == 413
        )


def test_cors_is_disabled_by_default(operator):
    headers = {"Origin": "https://elsewhere.example", "Access-Control-Request-Method": "GET"}
    for response in (operator.options("places", headers=headers), operator.get("places", headers=headers)):
        assert "access-control-allow-origin" not in response.headers


def test_a_user_is_exported_and_then_erased(operator):
    get_validated_json(
        operator.post("feedback", json={"user": "phone-2", "category": "Bar", "accepted": True})
    )
    archive = zipfile.ZipFile(io.BytesIO(operator.get("users/phone-2/export").content))
    assert {"fixes.csv", "visits.csv", "stays.csv", "feedback.csv"} < set(archive.namelist())
    assert set(pl.read_csv(archive.read("visits.csv"))["user"]) == {"phone-2"}
    assert [get_validated_json(operator.delete("users/phone-2"))["known"] for _ in range(2)] == [True, False]
    assert operator.get("users/phone-2/timeline").status_code == 404
    assert [match["user"] for match in get_validated_json(operator.get("users?search=PHONE"))] == ["phone-1"]


def test_a_job_streams_progress_and_does_not_block_recommendations(operator):
    parameters = {"model": "seasonal", "horizon": 5, "past": 7, "resolution": 7}
    with operator.stream("GET", "forecasts", params=parameters, headers=NDJSON_HEADERS) as response:
        lines = response.iter_lines()
        assert "progress" in json.loads(next(lines))
        assert get_validated_json(operator.get("users/1/next-places"))["places"]
        *_, last_message = map(json.loads, lines)
    forecast = response_models.ForecastResponse.model_validate(
        get_validated_json(operator.get("forecasts", params=parameters))
    )
    assert forecast == response_models.ForecastResponse.model_validate(last_message["result"])
    assert {(len(node.past), len(node.value), len(node.outline)) for node in forecast.nodes} == {(7, 5, 7)}
    get_validated_json(operator.get("associations?by=category"))


def test_a_forecast_accepts_a_period_a_loss_and_a_seed(operator, workspace):
    series_options = {"resolution": 7, "since": "2025-01-08", "until": "2025-01-20"}
    forecast_options = {"model": "boosted", "horizon": 2, "loss": "absolute", "seed": 3}
    body = get_validated_json(
        operator.get("forecasts", params=series_options | forecast_options | {"past": 1000, "budget_s": 2})
    )
    assert body["past_times"][0] == "2025-01-08T00:00:00+01:00"
    assert body["times"][0] == "2025-01-20T00:00:00+01:00"
    events = workspace.events().during(series_options["since"], series_options["until"])
    series, edges = events.activity(by="area", **series_options), events.edges(by="area", resolution=7)
    forecaster = sojourn.fit_forecaster(series, edges=edges, budget=timedelta(seconds=2), **forecast_options)
    expected = forecaster.predict(series).sort("node", "time")["value"].to_list()
    assert [value for node in body["nodes"] for value in node["value"]] == pytest.approx(expected, abs=1e-3)


def test_an_upload_is_imported_or_rejected_with_its_file_name(operator):
    content = "user;venue;time\nup;Café;20.01.2025 09:00\n".encode()
    response = operator.post("imports", params={"filename": "../log.csv"}, content=content)
    assert (response.status_code, response.json()["error"][:7]) == (422, "log.csv")
    assert (
        get_validated_json(operator.post("imports", params={"timezone": "UTC"}, content=content))["visits"]
        == 1
    )
    assert get_validated_json(operator.get("users/up/timeline"))["visits"][0]["place"] == "Café"


def test_an_upload_accepts_a_column_mapping(operator):
    content = b"guest,shop,time\nnamed,kiosk,2025-01-20T09:00Z\n"
    assert operator.post("imports?column=guest", content=content).json()["field"] == "column"
    get_validated_json(
        operator.post("imports", params={"column": ["user=guest", "place=shop"]}, content=content)
    )
    assert get_validated_json(operator.get("users/named/places"))[0]["place"] == "kiosk"


def test_training_accepts_a_date_and_settings(operator, workspace):
    parameters = {"task": "pins", "model": "decay", "as_of": "2025-01-13"}
    response = operator.post("trainings", json=parameters | {"settings": {"window": 9999}})
    assert (response.status_code, "window" in response.json()["error"]) == (422, True)
    (model_version,) = get_validated_json(
        operator.post("trainings", json=parameters | {"settings": {"window": 5}})
    )["models"]
    assert 0 < model_version["visits"] < workspace.models()[2].visits / 2
