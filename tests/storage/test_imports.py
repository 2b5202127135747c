import subprocess
import sys
import threading
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import (
    MONDAY,
    build_large_visit_table,
    build_visits,
    execute_sql,
    get_recommended_places,
    run_on_progress_step,
)

import sojourn
from sojourn.core import local_time, progress
from sojourn.storage import batches


def count_stored_rows(location, table):
    return execute_sql(location, f"SELECT count(*) FROM {table}")[0][0]


def test_importing_again_changes_nothing(trained_workspace, location, simulated_city):
    before, row_counts = (
        trained_workspace.next_places_for_all(),
        [count_stored_rows(location, name) for name in ("visits", "catalogue", "friends")],
    )
    result = trained_workspace.add(simulated_city)
    assert (result.visits, result.places, result.friendships) == (0, 0, 0)
    assert [count_stored_rows(location, name) for name in ("visits", "catalogue", "friends")] == row_counts
    assert_frame_equal(trained_workspace.next_places_for_all(), before)


def test_import_order_does_not_affect_recommendations(trained_workspace, empty_workspace, simulated_city):
    for part in simulated_city.visits.sample(fraction=1, shuffle=True, seed=0).iter_slices(3000):
        empty_workspace.add_visits(part)
    empty_workspace.add_friends(simulated_city.friends.select(user="friend", friend="user").reverse())
    empty_workspace.add_places(simulated_city.places.reverse())
    empty_workspace.train()
    assert_frame_equal(
        empty_workspace.next_places_for_all(), trained_workspace.next_places_for_all(), check_exact=True
    )


def test_an_invalid_file_aborts_the_whole_import(empty_workspace, tmp_path):
    build_visits("ana", ["cafe"]).write_parquet(tmp_path / "good.parquet")
    (tmp_path / "bad.csv").write_text("user,place,time\nana,cafe,never\n")
    with pytest.raises(sojourn.InputError, match=r"bad\.csv"):
        empty_workspace.import_files(tmp_path / "good.parquet", tmp_path / "bad.csv")
    assert empty_workspace.info()["visits"] == 0


def test_a_long_import_is_invisible_and_blocks_no_writer_until_it_ends(empty_workspace, empty_location):
    observed_counts = []
    with sojourn.open(empty_location) as other_workspace:

        def write_and_count():
            with sojourn.show_progress(progress.discard_progress):
                other_workspace.add_visits(build_visits("ana", [f"cafe-{len(observed_counts)}"]))
                observed_counts.append(
                    (other_workspace.info()["visits"], count_stored_rows(empty_location, "visits"))
                )

        with run_on_progress_step("Storing visits", write_and_count):
            empty_workspace.add_visits(build_large_visit_table())
        assert [visible for visible, _ in observed_counts] == [1, 2, 3, 4]
        assert observed_counts[-1][1] > 20_000
        assert other_workspace.info()["visits"] == 35_004


def test_an_interrupted_import_leaves_no_rows(empty_workspace, empty_location):
    def raise_interrupt():
        if count_stored_rows(empty_location, "visits"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), run_on_progress_step("Storing visits", raise_interrupt):
        empty_workspace.add_visits(build_large_visit_table())
    assert [count_stored_rows(empty_location, name) for name in ("visits", "changes", "batches")] == [0, 0, 0]


KILLED_IMPORT_SCRIPT = """
import contextlib, itertools, os, sys, sojourn
calls = itertools.count()
def track_progress(label, total):
    storing = label == "Storing visits"
    return contextlib.nullcontext(lambda amount: storing and next(calls) == 2 and os._exit(9))
with sojourn.show_progress(track_progress):
    sojourn.open(sys.argv[1]).import_files(sys.argv[2])
"""


def test_a_killed_import_is_invisible_and_is_deleted_later(
    empty_workspace, empty_location, tmp_path, monkeypatch
):
    location, file = empty_location, tmp_path / "visits.parquet"
    build_large_visit_table().write_parquet(file)
    assert subprocess.run([sys.executable, "-c", KILLED_IMPORT_SCRIPT, location, file]).returncode == 9
    assert count_stored_rows(location, "visits") > 0
    assert empty_workspace.info()["visits"] == 0
    assert empty_workspace.import_files(file).visits == empty_workspace.info()["visits"] == 35_000

    monkeypatch.setattr(
        batches, "get_current_time", lambda: local_time.get_current_time() + local_time.HOUR_US
    )
    empty_workspace.import_files(file)
    assert count_stored_rows(location, "visits") == 35_000


def test_threads_and_workspaces_see_each_others_writes(trained_workspace, location):
    with sojourn.open(location) as other_workspace:
        initial_visit_count, missed_write_flags = other_workspace.info()["visits"], []

        def write_and_read(user, writer, reader):
            for step in range(15):
                writer.add_visits(
                    build_visits(user, [f"{user}-{step}"], start=MONDAY + timedelta(hours=step))
                )
                missed_write_flags.append(f"{user}-{step}" not in get_recommended_places(reader, user))

        jobs = [
            ("a", trained_workspace, other_workspace),
            ("b", other_workspace, trained_workspace),
            ("c", trained_workspace, trained_workspace),
        ]
        threads = [threading.Thread(target=write_and_read, args=job) for job in jobs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert missed_write_flags == [False] * 45
        assert trained_workspace.info()["visits"] == initial_visit_count + 45


def test_catalogue_attributes_override_visits_and_the_first_stored_visit_breaks_ties(empty_workspace):
    def get_name_and_category():
        return empty_workspace.next_places("ana")["name", "category"].row(0)

    empty_workspace.add_visits(build_visits("ana", ["p"], name="Later", category="Bar"))
    empty_workspace.train()
    empty_workspace.add_visits(build_visits("bo", ["p"], start=MONDAY - timedelta(days=1), name="Earlier"))
    assert get_name_and_category() == ("Later", "Bar")
    empty_workspace.add_places({"place": ["p"], "name": ["Listed"]})
    empty_workspace.add_places({"place": ["p"], "category": ["Pub"]})
    assert get_name_and_category() == ("Listed", "Pub")


def test_close_missing_closes_absent_places_and_reopens_restored_ones(trained_workspace, simulated_city):
    public_places = simulated_city.places.filter(pl.col("category") != "Home")
    all_places = set(get_recommended_places(trained_workspace, "1"))
    assert trained_workspace.add_places(public_places.slice(10), close_missing=True).closed_places == 10
    assert set(get_recommended_places(trained_workspace, "1")) == all_places - set(
        public_places["place"][:10]
    )
    assert trained_workspace.info()["visits"] == len(simulated_city.visits)
    assert trained_workspace.add_places(public_places, close_missing=True).places == 10
    assert set(get_recommended_places(trained_workspace, "1")) == all_places


@pytest.mark.parametrize(
    "places", [{"place": []}, {"place": ["a", "b"], "lat": ["1", "?"], "lon": ["1", "1"]}]
)
def test_close_missing_with_empty_or_invalid_input_closes_nothing(trained_workspace, places):
    with pytest.raises(sojourn.InputError):
        trained_workspace.add_places(places, close_missing=True)
    assert trained_workspace.info()["closed_places"] == 0


@pytest.mark.parametrize(
    ("category", "private"),
    [
        *(
            (name, 1)
            for name in ("Home (private)", "home", "Residence > Home", "Home - private", "Friend's house")
        ),
        *(
            (name, 0)
            for name in (
                "Funeral Home",
                "Shopping > Home",
                "Furniture / Home Store",
                "Steakhouse",
                "Ramen / Noodle House",
            )
        ),
    ],
)
def test_home_categories_are_private(empty_workspace, category, private):
    empty_workspace.add_visits(build_visits("ana", ["p"], category=category))
    assert empty_workspace.info()["private_places"] == private


def test_places_without_coordinates_use_the_workspace_timezone(empty_workspace, empty_location):
    week = timedelta(weeks=1)
    empty_workspace.add_visits(build_visits("ana", ["p"] * 10, start=MONDAY - 10 * week, every=week))
    empty_workspace.train("next", model="frequent")
    assert "weekday nights" in empty_workspace.next_places("ana", at=MONDAY)["reason"][0]
    sojourn.open(empty_location, timezone="Asia/Tokyo").close()
    assert "weekday mornings" in empty_workspace.next_places("ana", at=MONDAY)["reason"][0]
