import struct
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import FAST_TRAINING_SETTINGS, MONDAY, build_visits, execute_sql, read_stored_bytes, run_sojourn

import sojourn
from sojourn.index.vocabulary import compute_id_hashes
from sojourn.storage.database import Database
from sojourn.storage.models import read_artifact
from sojourn.storage.schema import metadata

USER, HOME, HOME_LAT = "zebulon-quux", "secret-lair", 39.4712345


def find_residual_user_data(location):
    patterns = [USER.encode(), HOME.encode(), struct.pack(">d", HOME_LAT)]
    patterns += [compute_id_hashes([name]).tobytes() for name in (USER, HOME)]
    content = read_stored_bytes(location)
    return [pattern for pattern in patterns if pattern in content]


@pytest.fixture
def other_users_visits(simulated_city):
    return simulated_city.visits.sort("time").head(1400)


@pytest.fixture
def workspace(empty_workspace, simulated_city, other_users_visits):
    empty_workspace.add_places(simulated_city.places)
    empty_workspace.add_visits(other_users_visits)
    empty_workspace.add_places({"place": [HOME], "lat": [HOME_LAT], "lon": [-0.4], "private": [True]})
    empty_workspace.add_visits(
        other_users_visits.filter(user="1").with_columns(
            pl.col("place").replace("home-1", HOME), user=pl.lit(USER)
        )
    )
    times = [MONDAY + timedelta(minutes=minute) for minute in range(30)]
    empty_workspace.add_fixes(pl.DataFrame({"user": USER, "time": times, "lat": HOME_LAT, "lon": -0.45}))
    empty_workspace.add_friends({"user": ["2"], "friend": [USER]})
    return empty_workspace


def test_erasure_removes_the_user_from_files_models_and_open_workspaces(
    workspace, empty_location, tmp_path, simulated_city, other_users_visits
):
    workspace.train(model="sstp", settings=FAST_TRAINING_SETTINGS["sstp"])
    workspace.train("services")
    workspace.delete_visits(workspace.visits(USER).head(1))
    workspace.give_feedback(USER, "Bar", accepted=True)
    workspace.hide_pin(USER, HOME)
    key = workspace.keys.make("user", user=USER)
    similar_users, places = workspace.congenial_users("1"), workspace.next_places("3")
    assert similar_users["user"][0] == USER
    assert workspace.keys.find(key)
    assert len(find_residual_user_data(empty_location)) == 5

    assert "Erased user" in run_sojourn("forget", USER, "-w", empty_location).stderr
    assert find_residual_user_data(empty_location) == []
    assert workspace.keys.find(key) is None
    assert_frame_equal(workspace.congenial_users("1", k=9), similar_users[1:])
    assert workspace.next_places("3")["place"][0] == places["place"][0]
    with sojourn.open(tmp_path / "reference") as reference_workspace:
        reference_workspace.add_places(simulated_city.places)
        reference_workspace.add_visits(other_users_visits)
        assert workspace.info() == reference_workspace.info()


def test_imports_reject_erased_rows_and_accept_newer_rows(workspace, empty_location, tmp_path):
    paths = [tmp_path / f"{table}.parquet" for table in ("visits", "fixes", "places", "friends")]
    for path in paths:
        workspace.export(path.stem, path)
    workspace.forget(USER)
    imported = workspace.import_files(paths)
    assert [bool(report.left_out["of someone who was forgotten"]) for report in imported.report] == [True] * 4
    assert find_residual_user_data(empty_location) == []
    assert workspace.add_visits(build_visits(USER, ["venue-1"], start=datetime.now(UTC))).visits == 1


def test_a_private_place_with_another_visitor_remains_private(workspace):
    workspace.add_visits(build_visits("2", [HOME] * 5))
    workspace.forget(USER)
    assert workspace.visits("2").filter(place=HOME)["lat"][0] == HOME_LAT
    assert HOME not in workspace.places()["place"]


def test_a_user_erased_during_training_is_not_in_the_saved_model(workspace, empty_location):
    @contextmanager
    def display_progress(label, total):
        if label == "Finding similar users":
            workspace.forget(USER)
        yield lambda amount: None

    with sojourn.show_progress(display_progress):
        workspace.train("services", model="congenial")
    assert find_residual_user_data(empty_location) == []
    assert len(workspace.congenial_users("1"))


def test_an_erased_uncatalogued_place_can_be_added_to_the_catalogue(workspace):
    workspace.add_visits(build_visits(USER, ["louvre"]))
    workspace.forget(USER)
    assert workspace.add_places({"place": ["louvre"]}).places == 1


def test_a_private_place_is_erased_after_its_visits_were_deleted(workspace, empty_location):
    workspace.delete_visits(workspace.visits(USER).filter(place=HOME))
    workspace.forget(USER)
    assert find_residual_user_data(empty_location) == []


def test_a_concurrent_import_does_not_restore_the_erased_user(workspace):
    @contextmanager
    def display_progress(label, total):
        if label == "Storing visits":
            workspace.forget(USER)
        yield lambda amount: None

    with (
        sojourn.show_progress(display_progress),
        pytest.raises(sojourn.WorkspaceError, match="erased concurrently"),
    ):
        workspace.add_visits(build_visits(USER, ["venue-1"]))
    assert workspace.users(USER).is_empty()


@pytest.mark.parametrize(
    "write",
    [
        lambda workspace: workspace.add_visits(build_visits(USER, ["venue-1"])),
        lambda workspace: workspace.add_places({"place": [HOME], "name": ["Lair"]}),
        lambda workspace: workspace.hide_pin(USER, HOME),
        lambda workspace: workspace.correct_visit(workspace.stays(USER)["visit"][0], None),
        lambda workspace: workspace.give_feedback(USER, "Bar", accepted=True),
        lambda workspace: workspace.next_services("1", k=20, record=True),
    ],
    ids=["visit", "place", "hidden pin", "correction", "feedback", "impressions of another user"],
)
def test_a_write_blocked_by_an_erasure_stores_no_erased_data(workspace, empty_location, monkeypatch, write):
    workspace.train("services", model="congenial")
    begin_write = Database.begin_write

    def erase_then_begin_write(database):
        monkeypatch.undo()
        workspace.forget(USER)
        return begin_write(database)

    monkeypatch.setattr(Database, "begin_write", erase_then_begin_write)
    with suppress(sojourn.WorkspaceError):
        write(workspace)
    assert find_residual_user_data(empty_location) == []


def test_an_erased_future_dated_visit_cannot_be_imported_again(workspace):
    future_visits = build_visits(USER, ["venue-1"], start=datetime.now(UTC) + timedelta(hours=5))
    workspace.add_visits(future_visits)
    workspace.forget(USER)
    assert workspace.add_visits(future_visits).visits == 0


def test_erasure_covers_unpublished_batches_and_corrupt_models(workspace, empty_location):
    workspace.train("services", model="congenial")
    execute_sql(empty_location, "UPDATE files SET sha256 = '' WHERE name = 'model/1'")
    execute_sql(empty_location, "DELETE FROM files WHERE name LIKE 'snapshot%'")
    execute_sql(empty_location, "UPDATE batches SET sequence = NULL WHERE id > 2")
    workspace.forget(USER)
    assert find_residual_user_data(empty_location) == []


def test_an_unknown_id_is_rejected_and_gets_no_tombstone(workspace, empty_location):
    assert "no user 'typo'" in run_sojourn("forget", "typo", "-w", empty_location, status=2).stderr
    assert workspace.add_visits(build_visits("typo", ["venue-1"])).visits == 1
    assert [workspace.forget(USER), workspace.forget(USER)] == [True, False]


def test_lifting_the_tombstone_lets_the_whole_history_be_imported(workspace, empty_location, tmp_path):
    paths = [tmp_path / f"{table}.parquet" for table in ("visits", "fixes", "places", "friends")]
    for path in paths:
        workspace.export(path.stem, path)
    expected = workspace.info()
    workspace.forget("3")
    workspace.forget(USER)
    workspace.add_visits(build_visits(USER, ["venue-1"], start=datetime.now(UTC)))
    workspace.forget(USER)
    run_sojourn("forget", USER, "--lift-tombstone", "-w", empty_location)
    workspace.import_files(paths)
    assert not workspace.knows("3")
    workspace.lift_tombstone("3")
    workspace.import_files(paths)
    assert workspace.info() == expected
    with pytest.raises(sojourn.InputError, match="no tombstone"):
        workspace.lift_tombstone(USER)


def test_erased_friendships_are_rejected_after_the_user_has_new_visits(workspace):
    workspace.forget(USER)
    workspace.add_visits(build_visits(USER, ["venue-1"], start=datetime.now(UTC)))
    assert workspace.add_friends({"user": [USER, USER], "friend": ["2", "3"]}).friendships == 1


def test_a_public_catalogue_place_survives_the_erasure_of_its_only_visitor(workspace):
    workspace.add_places({"place": ["louvre"], "category": ["Museum"]})
    workspace.add_visits(build_visits(USER, ["louvre"], private=True, category="Home"))
    workspace.forget(USER)
    assert workspace.places().filter(place="louvre")["category"].to_list() == ["Museum"]


def test_deleting_a_visit_removes_its_place_and_time_from_all_tables(empty_workspace, empty_location):
    empty_workspace.add_visits(build_visits(USER, ["venue-1"]))
    deleted_visits = build_visits(USER, [HOME], start=MONDAY + timedelta(days=1, microseconds=123))
    empty_workspace.add_visits(deleted_visits)
    assert empty_workspace.delete_visits(deleted_visits) == 1
    rows = str([execute_sql(empty_location, f"SELECT * FROM {table}") for table in metadata.tables])
    assert HOME not in rows
    assert str(deleted_visits["time"].to_physical()[0]) not in rows


def test_a_failed_deletion_deletes_neither_the_stay_nor_the_check_in(workspace, monkeypatch):
    def raise_disk_full(*arguments):
        raise sojourn.WorkspaceError("The disk is full.")

    expected = workspace.visits(USER)
    assert 0 < expected["visit"].null_count() < len(expected)
    monkeypatch.setattr("sojourn.storage.inserts._log_deletions", raise_disk_full)
    with pytest.raises(sojourn.WorkspaceError, match="disk is full"):
        workspace.delete_visits(expected)
    assert_frame_equal(workspace.visits(USER), expected)


def test_erasure_subtracts_the_user_from_the_counts_of_a_pin_model(tmp_path, simulated_city):
    def read_counts(location):
        database = Database(location, create=False)
        with database.begin_read() as connection:
            arrays = read_artifact(connection, 1).get_values()
        database.close()
        return arrays["place_sums"], arrays["category_sums"], arrays["totals"]

    for name, rows in (
        ("erased", simulated_city.visits),
        ("reference", simulated_city.visits.remove(user="1")),
    ):
        with sojourn.open(tmp_path / name) as workspace:
            workspace.add_places(simulated_city.places)
            workspace.add_visits(rows)
            workspace.train("pins")
            if name == "erased":
                workspace.forget("1")
    for actual, expected in zip(
        read_counts(tmp_path / "erased"), read_counts(tmp_path / "reference"), strict=True
    ):
        assert actual == pytest.approx(expected)
