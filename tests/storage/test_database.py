import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from polars.testing import assert_frame_equal
from support import build_large_visit_table, build_visits, execute_sql, read_stored_bytes

import sojourn
from sojourn.storage import files, schema, snapshots
from sojourn.storage.database import Database


def get_active_versions(workspace):
    return [model.version for model in workspace.models() if model.active]


def test_the_migrations_build_the_declared_schema(empty_location):
    database = Database(empty_location, create=True)
    with database.begin_read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
    database.close()


def test_only_the_owner_can_read_a_workspace_or_its_log(tmp_path):
    with sojourn.open(tmp_path / "city") as workspace:
        workspace.add_visits(build_visits("ana", ["cafe"]))
        paths = [tmp_path / "city", *(tmp_path / "city").iterdir()]
        assert tmp_path / "city" / "sojourn.db-wal" in paths
        assert [stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths] == [0] * 4


def test_threads_can_create_workspaces_concurrently(create_location):
    def create_workspace(location):
        with sojourn.open(location) as workspace:
            return workspace.info()["visits"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(create_workspace, [create_location(), create_location()] * 3)) == [0] * 6


def test_a_newer_schema_is_rejected_and_unchanged(location):
    execute_sql(location, "UPDATE alembic_version SET version_num = '99'")
    content = read_stored_bytes(location)
    with pytest.raises(sojourn.WorkspaceError, match="format 99"):
        sojourn.open(location)
    assert read_stored_bytes(location) == content


def test_an_invalid_workspace_location_is_reported(tmp_path):
    (tmp_path / "sojourn.db").write_text("not a database, though long enough to look at" * 9)
    with pytest.raises(sojourn.WorkspaceError, match="not a database"):
        sojourn.open(tmp_path)
    with pytest.raises(sojourn.WorkspaceError, match="a file, not a directory"):
        sojourn.open(tmp_path / "sojourn.db")


def test_opening_and_querying_reads_only_the_snapshot(location):
    with sojourn.open(location) as workspace:
        expected = workspace.next_places("1")
    execute_sql(location, "DELETE FROM visits")
    with sojourn.open(location) as workspace:
        assert_frame_equal(workspace.next_places("1"), expected)


@pytest.mark.parametrize("corruption_sql", ["UPDATE files SET content = :content", "DELETE FROM files"])
def test_a_corrupt_snapshot_is_rebuilt_from_the_visits(trained_workspace, location, corruption_sql):
    expected = trained_workspace.next_places_for_all()
    execute_sql(location, f"{corruption_sql} WHERE name LIKE 'snapshot/%/sightings'", content=bytes(240))
    with sojourn.open(location) as workspace:
        assert_frame_equal(workspace.next_places_for_all(), expected, check_exact=True)


def test_a_corrupt_model_is_reported_and_cannot_be_activated(location):
    execute_sql(location, "UPDATE files SET content = :content WHERE name = 'model/1'", content=bytes(99))
    with sojourn.open(location) as workspace:
        with pytest.raises(sojourn.WorkspaceError, match="version 1 is damaged"):
            workspace.next_places("1")
        workspace.activate(2)
        with pytest.raises(sojourn.WorkspaceError, match="version 1 is damaged"):
            workspace.activate(1)
        assert len(workspace.next_places("1")) == 10


def test_only_the_first_model_and_its_retrained_versions_activate_by_default(empty_workspace):
    empty_workspace.add_visits(build_visits("ana", ["cafe"]))
    with pytest.raises(sojourn.NotTrainedError, match="sojourn train"):
        empty_workspace.next_places("ana")
    for model, activate, expected in (
        ("frequent", False, 1),
        ("markov", False, 1),
        ("frequent", False, 3),
        ("markov", True, 4),
    ):
        empty_workspace.train("next", model=model, activate=activate)
        assert get_active_versions(empty_workspace) == [expected]
    assert [empty_workspace.roll_back().version, empty_workspace.roll_back().version] == [2, 1]
    with pytest.raises(sojourn.InputError, match="no earlier model"):
        empty_workspace.roll_back()


def test_an_activation_reaches_an_open_workspace(trained_workspace, location):
    before = trained_workspace.next_places("1")
    with sojourn.open(location) as other_workspace:
        other_workspace.activate(4)
        assert_frame_equal(trained_workspace.next_places("1"), other_workspace.next_places("1"))
    assert not trained_workspace.next_places("1").equals(before)


def test_a_failed_training_keeps_the_active_model(trained_workspace):
    @contextmanager
    def fail_during_training(label, total):
        if label == "Growing trees":
            raise MemoryError
        yield lambda amount: None

    before, versions = trained_workspace.next_places("1"), trained_workspace.models()
    with pytest.raises(MemoryError), sojourn.show_progress(fail_during_training):
        trained_workspace.train()
    assert trained_workspace.models() == versions
    assert_frame_equal(trained_workspace.next_places("1"), before)


def test_training_all_tasks_skips_those_with_too_little_data(empty_workspace):
    assert empty_workspace.train().skipped == dict.fromkeys(
        ["next", "services", "pins"], "There are no visits to train on."
    )
    with pytest.raises(sojourn.TooLittleDataError):
        empty_workspace.train("next")
    with pytest.raises(sojourn.InputError, match="ranker, frequent"):
        empty_workspace.train("next", model="oracle")


def test_a_multipart_snapshot_fully_replaces_the_previous_one(empty_workspace, empty_location, monkeypatch):
    for module in (files, snapshots):
        monkeypatch.setattr(module, "PART_SIZE_BYTES", 100_000)
    for visit_count in (10_000, 20_000):
        empty_workspace.add_visits(build_large_visit_table(visit_count))
    names = execute_sql(empty_location, "SELECT name FROM files")
    assert len({name.split("/")[1] for (name,) in names}) == 1
    assert len(names) > len(set(names))
    execute_sql(empty_location, "DELETE FROM visits")
    with sojourn.open(empty_location) as workspace:
        assert workspace.info()["visits"] == 20_000
