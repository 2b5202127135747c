"""How a place's attributes are resolved, and when it is visible to users who have not visited it."""

from datetime import timedelta

import polars as pl
import pytest
from support import MONDAY, build_visits

import sojourn

NOON = MONDAY + timedelta(hours=12)
STATION = {"name": "Penn Station", "category": "Train Station", "lat": 51.5, "lon": -0.1}


def build_visits_by_users(user_count, start=NOON, **columns):
    return pl.concat(build_visits(f"u{index}", ["p"], start=start, **columns) for index in range(user_count))


def get_public_attributes(workspace):
    return workspace.places().drop("place").to_dicts()


@pytest.mark.parametrize("source", ["catalogue", "all visitors", "one visitor"])
@pytest.mark.parametrize(
    "attributes",
    [{"private": True}, {"category": "Home"}, {"name": "Mine", "category": "Bar", "lat": 1.0, "lon": 2.0}],
)
def test_one_users_visits_do_not_change_a_public_place(empty_workspace, source, attributes):
    if source == "catalogue":
        empty_workspace.add_places([{"place": "p"} | STATION])
    else:
        empty_workspace.add_visits(build_visits_by_users(3 if source == "all visitors" else 1, **STATION))
        empty_workspace.add_visits(build_visits_by_users(3 if source == "all visitors" else 5))
    # Without a confirmed public category, many private visits would look like a resident's.
    visit_count = 1 if source == "one visitor" else 20
    empty_workspace.add_visits(
        build_visits("other", ["p"] * visit_count, start=NOON - timedelta(days=400), **attributes)
    )
    assert get_public_attributes(empty_workspace) == [STATION]


def test_a_majority_of_users_overrides_the_first_attributes(empty_workspace):
    empty_workspace.add_visits(
        build_visits("other", ["p"] * 9, start=NOON - timedelta(days=9), name="Typo", lat=9.0, lon=9.0)
    )
    jitter = pl.int_range(pl.len()) * 1e-5
    empty_workspace.add_visits(build_visits_by_users(3, **STATION).with_columns(pl.col("lat") + jitter))
    assert get_public_attributes(empty_workspace) == [pytest.approx(STATION, abs=1e-4)]


def test_the_catalogue_private_flag_overrides_visits(empty_workspace):
    empty_workspace.add_visits(build_visits_by_users(3, category="Home"))
    for private, expected_count in ((False, 1), (True, 0), (None, 0), (False, 1)):
        empty_workspace.add_places({"place": ["p"], "private": [private]})
        assert len(empty_workspace.places()) == expected_count


def test_visits_can_make_a_catalogue_place_with_only_a_position_private(empty_workspace):
    empty_workspace.add_places({"place": ["p"], "lat": [51.5], "lon": [-0.1]})
    empty_workspace.add_visits(build_visits_by_users(1, category="Home"))
    assert empty_workspace.places().is_empty()


def test_a_home_keeps_its_attributes_and_privacy_after_other_users_visit(empty_workspace):
    empty_workspace.add_visits(build_visits("owner", ["p"], start=NOON, category="Home", lat=51.5, lon=-0.1))
    empty_workspace.add_visits(build_visits_by_users(4))
    assert empty_workspace.places().is_empty()
    assert empty_workspace.visits("owner").select("category", "lat").row(0) == ("Home", 51.5)


@pytest.mark.parametrize(("category", "min_visitors"), [("Coffee Shop", 3), ("Building", 5), (None, 5)])
def test_a_place_outside_the_catalogue_needs_min_visitors(empty_workspace, category, min_visitors):
    empty_workspace.add_visits(
        build_visits_by_users(min_visitors - 1, name="The Smiths, 12 Elm St", category=category)
    )
    assert empty_workspace.places().is_empty()
    empty_workspace.add_visits(build_visits_by_users(min_visitors, category=category))
    assert len(empty_workspace.places()) == 1


@pytest.mark.parametrize(
    "pattern", [{"start": MONDAY + timedelta(hours=23)}, {"duration": timedelta(hours=9)}]
)
@pytest.mark.parametrize(("category", "expected_count"), [(None, 0), ("Bar", 1)])
def test_a_residential_visit_pattern_hides_an_unclassified_place(
    empty_workspace, pattern, category, expected_count
):
    rows = build_visits_by_users(8, category=category, **pattern)
    empty_workspace.add_visits(rows)
    empty_workspace.train("next")
    assert len(empty_workspace.places()) == len(empty_workspace.next_places("newcomer")) == expected_count
    assert len(empty_workspace.events().rows) == len(sojourn.events_of(rows).rows) == 8 * expected_count


RESIDENTIAL_CATEGORIES = [
    *("Apartments", "Condo", "Dorm", "Residential Building (Apartment / Condo)", "Zuhause", "Casa", "自宅"),
    *(
        "Home ",
        "HOME",
        "Home (private)",
        "My flat",
        "Mom's house",
        "College Residence Hall",
        "Mi casa",
        "Дом",
    ),
    *("Community and Government > Residential Building > Home (private)", "building=house", "Home 🏠", "บ้าน"),
]
PUBLIC_CATEGORIES = [
    *("Funeral Home", "Furniture / Home Store", "Ramen / Noodle House", "Opera House", "guest_house"),
    *("Casa de Cambio", "The Home Depot", "Apartment Rental Agency", "Steakhouse", "Warehouse"),
]


def test_residential_categories_are_private_in_catalogues_and_in_visits(empty_workspace):
    categories = RESIDENTIAL_CATEGORIES + PUBLIC_CATEGORIES
    empty_workspace.add_places({"place": [f"listed {name}" for name in categories], "category": categories})
    rows = (
        build_visits_by_users(5, category=name).with_columns(place=pl.lit(f"{name}.")) for name in categories
    )
    empty_workspace.add_visits(pl.concat(rows))
    assert sorted(empty_workspace.places()["category"]) == sorted(PUBLIC_CATEGORIES * 2)


def test_adding_a_stored_visit_again_as_private_marks_it(empty_workspace):
    empty_workspace.add_visits(build_visits_by_users(3, **STATION))
    assert empty_workspace.add_visits(build_visits_by_users(3, private=True, **STATION)).visits == 0
    assert empty_workspace.places().is_empty()


@pytest.mark.parametrize("private", [True, None])
def test_the_category_filter_reveals_no_category_of_a_hidden_place(empty_workspace, private):
    empty_workspace.add_visits(build_visits_by_users(1, category="Rehab Centre", private=private))
    empty_workspace.train("next")
    assert empty_workspace.next_places("u0", category="rehab centre")["place"].to_list() == ["p"]
    for category in ("Rehab Centre", "Rehab Center"):
        with pytest.raises(sojourn.InputError, match=rf"^No place has the category '{category}'\.$"):
            empty_workspace.next_places("other", category=category)


NIGHT = MONDAY + timedelta(hours=23)


@pytest.mark.parametrize("attributes", [{"category": "Bar"}, {}])
def test_one_user_cannot_publish_a_residential_place(empty_workspace, attributes):
    empty_workspace.add_visits(build_visits_by_users(5, start=NIGHT))
    empty_workspace.add_visits(build_visits("other", ["p"] * 30, NOON, timedelta(days=1), **attributes))
    assert empty_workspace.places().is_empty()


def test_a_private_duplicate_in_one_import_makes_the_visit_private(empty_workspace):
    rows = [build_visits_by_users(3, private=private, **STATION) for private in (False, True)]
    assert empty_workspace.add_visits(pl.concat(rows)).visits == 3
    assert empty_workspace.places().is_empty()


@pytest.mark.parametrize("attributes", [{"private": True}, {"category": "Home"}])
def test_a_hidden_place_stays_hidden_after_export_and_import(empty_workspace, tmp_path, attributes):
    empty_workspace.add_visits(build_visits("owner", ["p"] * 20, NOON, timedelta(days=1), **attributes))
    empty_workspace.add_visits(build_visits_by_users(5, name="The Smiths"))
    empty_workspace.export("visits", tmp_path / "visits.csv")
    with sojourn.open(tmp_path / "copy") as copy:
        copy.import_files(tmp_path / "visits.csv")
        assert len(empty_workspace.places()) == len(copy.places()) == 0


def test_a_users_places_export_neither_reveals_nor_publishes_a_private_place(empty_workspace, tmp_path):
    empty_workspace.add_places({"place": ["p", "home"], "category": ["Bar", "Home"]})
    empty_workspace.add_visits(build_visits("ana", ["p", "home"], kind="view"))
    assert empty_workspace.export("places", tmp_path / "places.csv", user="ana") == 1
    empty_workspace.add_places({"place": ["p"], "private": [True]})
    empty_workspace.import_files(tmp_path / "places.csv")
    assert empty_workspace.places().is_empty()


def test_one_user_does_not_add_a_name_to_a_public_place_but_two_do(empty_workspace):
    empty_workspace.add_visits(build_visits_by_users(3, category="Train Station"))
    for user, expected_name in (("ana", None), ("bo", "Penn Station")):
        empty_workspace.add_visits(build_visits(user, ["p"], NOON - timedelta(days=400), name="Penn Station"))
        assert empty_workspace.places()["name"].to_list() == [expected_name]
