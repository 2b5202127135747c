"""The map page in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import start_server

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
CHROMIUM_FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking"]
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.skipif(not CHROMIUM_PATH, reason="there is no Chromium on the PATH")
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    """Open a page that fails the test on a script error, a dialog, a CSP violation or an external request."""
    violations = []
    with browser.new_context(viewport={"width": 900, "height": 600}, timezone_id="Asia/Tokyo") as context:
        page = context.new_page()
        page.on("pageerror", violations.append)
        page.on("dialog", violations.append)
        page.on(
            "console", lambda message: "Content Security" in message.text and violations.append(message.text)
        )
        context.on(
            "request",
            lambda request: (
                "127.0.0.1" in request.url
                or request.url.startswith("data:")
                or violations.append(request.url)
            ),
        )
        yield page
    assert violations == []


def type_text(control, text):
    """Press real keys. Playwright's `fill` sets the value, and so bypasses keyboard handlers."""
    control.click()
    control.page.keyboard.type(text)
    expect(control).to_have_value(text, timeout=5000)


def test_recommendations_update_with_the_time_slider_and_feedback(page, server, workspace):
    workspace.add_places({"place": ["home-7"], "name": [MARKUP]})
    page.goto(f"{server.url}#key={server.key}")
    type_text(page.get_by_label("Find a user"), "7")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="7", exact=True)).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("Tab")
    expect(page.locator("#user-matches button").first).to_be_focused()
    expect(page.locator("#next-places .title")).to_have_text(
        workspace.next_places("7", k=5)["name"].to_list()
    )
    expect(page.locator("#pins")).to_contain_text(MARKUP)
    expect(page.locator(".marker.next")).to_have_count(5)
    assert "key" not in page.url

    with page.expect_response(lambda response: "next-services" in response.url and "at=" in response.url):
        page.locator("#time-slider").press("End")
    expect(page.locator("#next-categories")).to_have_attribute("aria-busy", "false")
    last_visit_time = workspace.day("7").visits["local_time"][-1]
    expect(page.locator("#time-label")).to_contain_text(f"Jan, {last_visit_time[11:13]}:")
    first_category = page.locator("#next-categories .title").first.inner_text()
    page.get_by_role("button", name=f"Dismiss {first_category}").press("Enter")
    expect(page.get_by_role("status").last).to_have_text(f"{first_category}: dismissed.")
    page.get_by_role("button", name=f"Hide {MARKUP}").click()
    expect(page.locator("#pins")).not_to_contain_text(MARKUP)
    assert "home-7" not in workspace.pins("7")["place"]


def test_day_navigation_and_visit_correction_work_at_phone_width(page, server, workspace):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{server.url}#key={server.key}")
    type_text(page.get_by_label("Find a user"), "phone-1")
    page.get_by_role("button", name="phone-1").click()
    expect(page.locator("#visits select").first).to_be_visible()
    page.get_by_label("Day", exact=True).press_sequentially("0109")  # The month and the day, in en-US.
    expect(page.get_by_label("Later day")).to_be_enabled()
    page.get_by_label("Earlier day").click()
    expect(page.get_by_label("Day", exact=True)).to_have_value("2025-01-08")
    visits = workspace.day("phone-1", "2025-01-08").visits
    expect(page.locator("#visits li").first).to_contain_text(visits["local_time"][0][11:16])
    page.locator("#visits select").first.select_option("Delete this visit")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#visits li")).to_have_count(len(visits) - 1)
    assert visits["visit"][0] not in workspace.visits("phone-1")["visit"]
    assert page.evaluate(
        "document.documentElement.scrollWidth <= innerWidth && panel.scrollWidth <= panel.clientWidth"
    )


def test_the_city_and_models_views_work_with_the_keyboard(page, server):
    page.goto(f"{server.url}#key={server.key}")
    expect(page.locator("#next-places li").first).to_be_visible()
    page.get_by_role("tab", name="User").press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator("#step-label")).to_contain_text("(forecast)")
    expect(page.locator("#chart")).to_contain_text("visits expected, likely")
    page.locator("#step-slider").press("Home")
    expect(page.locator("#step-label")).not_to_contain_text("forecast")
    expect(page.locator("#associations .list, #associations .empty")).to_be_visible()

    page.get_by_role("tab", name="Models").click()
    expect(page.locator("#active-models")).to_contain_text("Next places: ranker")
    page.get_by_role("button", name="Evaluate").click()
    expect(page.get_by_role("rowheader")).to_have_text(
        ["ranker, time given", "ranker", "frequent", "markov", "popular"]
    )


def test_sign_in_import_and_training_work_from_an_empty_workspace(page, tmp_path):
    rows = "".join(f"ana,café,48.85,2.35,2024-07-{day:02} 08:00\n" for day in range(1, 9))
    with start_server(tmp_path / "new") as server:
        page.goto(f"{server.url}#key=wrong")
        expect(page.get_by_role("alert")).to_contain_text("not valid")
        expect(page.get_by_role("dialog")).to_contain_text(f"keys -w {tmp_path / 'new'} --new operator")
        type_text(page.get_by_label("Key", exact=True), server.key)
        page.keyboard.press("Enter")
        expect(page.get_by_text("Drop a file anywhere")).to_be_visible()
        page.get_by_role("tab", name="User").click()
        expect(page.locator("#user-matches")).to_contain_text("no users yet")
        data_transfer = page.evaluate_handle(
            "text => { const data = new DataTransfer();"
            " data.items.add(new File([text], 'log.csv')); return data; }",
            f"user,place,lat,lon,time\n{rows}",
        )
        page.dispatch_event("#map", "drop", {"dataTransfer": data_transfer})
        expect(page.locator("#import-results .error")).to_contain_text("zone")
        type_text(page.get_by_label("Time zone, if missing"), "local")
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#import-results pre")).to_contain_text("8 new visits")
        page.get_by_role("tab", name="User").click()
        expect(page.locator("#next-places")).to_contain_text("No model is trained")
        page.get_by_role("tab", name="Models").click()
        page.get_by_role("button", name="Train").click()
        expect(page.locator("#training-result")).to_contain_text("Next categories skipped")
        page.get_by_role("tab", name="User").click()
        expect(page.locator("#next-places .title")).to_have_text(["café"])


def test_unnamed_places_are_listed_without_their_long_ids(page, server, workspace):
    visit = {"user": "exported", "place": "ChIJN1t_tDeuEmsRUsoyG83frY4", "lat": 39.5, "lon": -0.4}
    workspace.add_visits([visit | {"time": "2025-01-08T09:00Z", "private": True}])
    page.goto(f"{server.url}#key={server.key}")
    type_text(page.get_by_label("Find a user"), "exported")
    page.get_by_role("button", name="exported").click()
    expect(page.locator("#visited-places li")).to_have_text(["Unnamed place frY41 visit"])


def test_an_encoding_error_focuses_the_encoding_control(page, server, workspace):
    error = {"status": 422, "error": "log.csv: Line 2 is not UTF-8.", "field": "encoding"}
    page.route(
        lambda url: "/imports?" in url and "encoding=" not in url,
        lambda route: route.fulfill(content_type="application/x-ndjson", body=json.dumps(error) + "\n"),
    )
    page.goto(f"{server.url}#key={server.key}")
    expect(page.locator("#next-places li").first).to_be_visible()
    content = "user,place,time\nlatin,Café Müller,2025-01-08T09:00Z\n".encode("cp1252")
    page.locator("#file-input").set_input_files(
        {"name": "log.csv", "mimeType": "text/csv", "buffer": content}
    )
    expect(page.locator("#import-results .error")).to_contain_text("Line 2")
    expect(page.locator("#import-results .error")).to_contain_text("Set “Text encoding” above")
    expect(page.get_by_label("Text encoding")).to_be_focused()
    page.keyboard.type("cp1252")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#import-results pre")).to_contain_text("1 new visit")
    assert workspace.visits("latin")["place"].to_list() == ["Café Müller"]
    expect(page.get_by_label("Text encoding")).to_have_value("")  # It would corrupt a later UTF-8 file.


def test_an_idle_page_discards_all_data_once_its_key_is_revoked(page, server, workspace):
    page.goto(f"{server.url}#key={workspace.keys.make('operator')}")
    expect(page.locator(".marker.next")).to_have_count(5)
    expect(page.locator("#panel [aria-busy=true]")).to_have_count(0)
    workspace.keys.revoke(workspace.keys.all()[-1].id)
    expect(page.get_by_role("alert")).to_contain_text("revoked", timeout=20_000)
    expect(page.locator("#panel li, #user-matches button, .marker, .place-name, canvas")).to_have_count(0)
    expect(page.locator("#summary")).to_be_empty()
    assert page.evaluate("sessionStorage.length") == 0


def test_the_api_docs_need_no_external_request_and_have_safe_examples(page, server):
    page.goto(f"{server.url}v1/docs")
    expect(
        page.get_by_text("Where the user will go next").or_(page.get_by_text("Next Places")).first
    ).to_be_visible()
    page.get_by_role("button", name="post /v1/visits").first.click()
    example = page.locator(".body-param__example")
    expect(example).to_contain_text("example-user")
    expect(example).not_to_contain_text("private")
