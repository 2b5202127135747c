import shutil
from datetime import UTC, datetime, timedelta

import geopandas
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import build_visits, execute_sql, run_on_progress_step, run_sojourn

import sojourn
from sojourn.workspace.erasure import ERASED_USER_REASON
from sojourn.workspace.exports import EXPORT_TABLE_NAMES

STORED_TABLES = ("places", "friends", "fixes", "corrections", "visits", "feedback", "hidden_pins")
VISIT_COLUMNS = ["user", "place", "time", "kind", "duration", "name", "category", "lat", "lon"]


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    source_directory = tmp_path_factory.mktemp("exported")
    with sojourn.open(source_directory) as workspace:
        workspace.add(sojourn.simulate_city(people=5, phones=1, days=5, venues=60))
        edge_case_values = {
            "name": '=1+1, "Léa"\nupstairs',
            "category": "'-x",
            "duration": timedelta(seconds=1.2),
            "kind": "view",
        }
        workspace.add_visits(build_visits("007", ["+1", "NA", " padded", "1e3"], **edge_case_values))
        workspace.add_places({"place": ["venue-1"], "closed": [True]})
        first, second, third = workspace.visits("phone-1")["visit"][:3]
        workspace.correct_visit(first, "venue-2")
        workspace.correct_visit(second, None)
        workspace.delete_visit(third)
        for time, category, accepted in ((1, "Bar", "NULL"), (2, "Bar", "true"), (2, "NA", "false")):
            execute_sql(  # `give_feedback` would need a trained model.
                source_directory,
                f"INSERT INTO suggestions VALUES ('1', :time, :category, '', :last_visit, {accepted})",
                time=1_736_200_000_000_000 + time,
                category=category,
                last_visit=0 if time == 1 else 1_736_100_000_000_000,
            )
        for user in ("1", "phone-1"):
            workspace.hide_pin(user, workspace.visits(user)["place"][-1])
    return source_directory


def test_importing_exported_fixes_and_corrections_restores_visits(
    source_directory, empty_workspace, tmp_path
):
    with sojourn.open(source_directory) as original:
        for table in ("places", "fixes", "corrections", "stays"):
            assert original.export(table, tmp_path / f"{table}.csv") > 0
            empty_workspace.import_files(tmp_path / f"{table}.csv")
        assert_frame_equal(empty_workspace.visits("phone-1"), original.visits("phone-1"), check_exact=True)


def test_a_user_export_contains_no_other_users_rows(source_directory, tmp_path):
    with sojourn.open(source_directory) as workspace:
        for table in (*STORED_TABLES, "stays", "trips", "days"):
            workspace.export(table, tmp_path / f"{table}.parquet", user="1")
        with pytest.raises(sojourn.InputError, match="no user '9'"):
            workspace.export("visits", tmp_path / "9.csv", user="9")
    tables = {path.stem: pl.read_parquet(path) for path in tmp_path.iterdir()}
    assert set(tables.pop("places")["place"]) == set(tables["visits"]["place"])
    assert all("1" in pair for pair in tables.pop("friends").rows())
    assert set(pl.concat(table["user"] for table in tables.values())) == {"1"}


def test_geoparquet_opens_in_geopandas(source_directory, tmp_path):
    run_sojourn("export", "stays", "-w", source_directory, "-o", tmp_path / "stays.geoparquet")
    stays = geopandas.read_parquet(tmp_path / "stays.geoparquet")
    assert stays.crs.equals("OGC:CRS84")
    assert stays.geometry.y.between(39, 40).all()


def export_tables(workspace, output_directory, suffix="csv", user=None):
    output_directory.mkdir()
    for table in EXPORT_TABLE_NAMES:
        workspace.export(table, output_directory / f"{table}.{suffix}", user=user)
    return output_directory


def assert_same_tables(actual, expected, tmp_path, tables=STORED_TABLES, user=None):
    for table in tables:
        frames = []
        for workspace in (actual, expected):
            workspace.export(table, tmp_path / "table.parquet", user=user)
            frame = pl.read_parquet(tmp_path / "table.parquet")
            frames.append(frame[VISIT_COLUMNS] if table == "visits" else frame)
        assert_frame_equal(*frames, check_exact=True)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "geojson", "geoparquet"])
def test_importing_all_exported_tables_is_complete_and_idempotent(
    source_directory, empty_workspace, tmp_path, suffix
):
    with sojourn.open(source_directory) as original:
        directory = export_tables(original, tmp_path / "export", suffix)
        imported = empty_workspace.import_files(directory / "*")
        assert (imported.feedback, imported.hidden_pins) == (3, 2)
        skipped = [report.table for report in imported.report if "derived" in (report.unused or "")]
        assert skipped == ["days", "stays", "trips"]
        second_import = empty_workspace.import_files(directory)
        assert (
            second_import.visits,
            second_import.fixes,
            second_import.places,
            second_import.feedback,
            second_import.hidden_pins,
        ) == (0,) * 5
        assert_same_tables(empty_workspace, original, tmp_path, (*STORED_TABLES, "days"))
        assert empty_workspace.info() == original.info()


@pytest.mark.parametrize("user", ["1", "phone-1"])
def test_a_zipped_user_export_can_be_imported(source_directory, empty_workspace, tmp_path, user):
    with sojourn.open(source_directory) as original:
        directory = export_tables(original, tmp_path / "export", user=user)
        empty_workspace.import_files(shutil.make_archive(directory, "zip", directory))
        assert_same_tables(empty_workspace, original, tmp_path, user=user)


def test_visits_of_stays_without_fixes_are_imported(source_directory, empty_workspace, tmp_path):
    with sojourn.open(shutil.copytree(source_directory, tmp_path / "original")) as original:
        times = original.visits("phone-1")["time"]
        for visit in original.visits("phone-1")["visit"][-6:]:
            original.correct_visit(visit, None)
        assert original.retention.set(datetime.now(UTC) - times[len(times) // 2]) > 0
        empty_workspace.import_files(export_tables(original, tmp_path / "export", user="phone-1"))
        assert_same_tables(empty_workspace, original, tmp_path, user="phone-1")


def test_feedback_and_hidden_pins_of_an_erased_user_are_rejected(source_directory, tmp_path):
    with sojourn.open(shutil.copytree(source_directory, tmp_path / "original")) as workspace:
        directory = export_tables(workspace, tmp_path / "export", user="1")
        workspace.forget("1")
        imported = workspace.import_files(directory / "feedback.csv", directory / "hidden_pins.csv")
        assert [report.left_out for report in imported.report] == [
            {ERASED_USER_REASON: 3},
            {ERASED_USER_REASON: 1},
        ]
        assert workspace.export("feedback", tmp_path / "feedback.csv") == 0
        assert workspace.export("hidden_pins", tmp_path / "pins.csv") == 1


def test_an_erasure_during_the_import_rolls_back_feedback_and_hidden_pins(empty_workspace, tmp_path):
    (directory := tmp_path / "files").mkdir()
    # The columns of the first release, without `last_visit` and `hidden`.
    (directory / "feedback.csv").write_text("user,time,category,accepted\nana,1721098800,Bar,true\n")
    (directory / "hidden_pins.csv").write_text("user,place\nbo,bar\n")
    build_visits("cy", ["bar"]).write_csv(directory / "visits.csv")
    imported = empty_workspace.import_files(directory)
    assert (imported.feedback, imported.hidden_pins) == (1, 1)
    (directory / "feedback.csv").write_text("user,time,category,accepted\nana,1721098801,Bar,true\n")
    (directory / "hidden_pins.csv").write_text("user,place\nbo,cafe\n")
    with (
        run_on_progress_step("Storing visits", lambda: empty_workspace.forget("ana")),
        pytest.raises(sojourn.WorkspaceError),
    ):
        empty_workspace.import_files(directory)
    assert [
        empty_workspace.export(table, tmp_path / "table.csv") for table in ("feedback", "hidden_pins")
    ] == [0, 1]
