import json
from datetime import UTC, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import run_sojourn
from traces import START, Trace, compute_position, from_minutes

import sojourn
from sojourn.execution import shuffle
from sojourn.io import parquet

PLT_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
PLT_HEADER = (
    "Geolife trajectory\nWGS 84\nAltitude is in Feet\nReserved 3\n0,2,255,My Track,0,0,2,8421376\n0\n"
)


def build_two_stay_trace(user):
    return (
        Trace(user, noise_m=0).add_fix().add_stay(20).add_move(2000, 10).add_stay(40).add_move(4000, 10).fixes
    )


def write_plt(path, fixes):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [
        f"{lat},{lon},0,492,{(time - PLT_EPOCH) / from_minutes(24 * 60):.10f},{time:%F,%T}\n"
        for _, time, lat, lon in fixes.rows()
    ]
    path.write_text(PLT_HEADER + "".join(lines), newline="\r\n")


def test_a_geolife_directory_gives_stays_trips_and_days(tmp_path):
    fixes = pl.concat([build_two_stay_trace("000"), build_two_stay_trace("010")])
    for (user,), user_fixes in fixes.group_by("user"):
        write_plt(tmp_path / "Data" / user / "Trajectory" / "b.plt", user_fixes[:50])
        write_plt(tmp_path / "Data" / user / "Trajectory" / "a.plt", user_fixes[50:])
    write_plt(tmp_path / "Data/010/Trajectory/empty.plt", fixes.clear())
    write_plt(tmp_path / "Data/010/Trajectory/invalid.plt", fixes[:1].with_columns(lat=400.0))
    result = run_sojourn(
        "stays", "Data", "-o", "s.parquet", "--trips", "t.csv", "--days", "d.csv", cwd=tmp_path
    )
    assert "1 rejected: coordinates out of range" in result.stderr
    assert_frame_equal(pl.read_parquet(tmp_path / "s.parquet"), sojourn.detect_stays(fixes))
    assert [len(pl.read_csv(tmp_path / name)) for name in ("t.csv", "d.csv")] == [2, 2]


def test_unsorted_fixes_in_many_blocks_are_all_stored(empty_workspace, tmp_path, monkeypatch):
    fixes = pl.concat(build_two_stay_trace(str(user)) for user in range(9))
    fixes.sample(fraction=1, shuffle=True, seed=0).write_parquet(tmp_path / "fixes.parquet")
    monkeypatch.setattr(parquet, "ROWS_PER_READ", 100)
    monkeypatch.setattr(shuffle, "FIXES_PER_BLOCK", 300)
    monkeypatch.setattr(shuffle, "BUCKET_COUNT", 4)
    assert empty_workspace.import_files(tmp_path / "fixes.parquet").fixes == len(fixes)
    expected = sojourn.detect_stays(fixes)
    assert_frame_equal(empty_workspace.stays().select(expected.columns), expected)


def test_detector_parameters_are_set_by_flags(tmp_path):
    build_two_stay_trace("ana").drop("user").write_csv(tmp_path / "f.csv")
    command = [
        "stays",
        tmp_path / "f.csv",
        "--user",
        "ana",
        "--json",
        "--method",
        "sliding",
        "--set",
        "max_gap=1h",
    ]
    assert len(json.loads(run_sojourn(*command, "--min-duration", "30min").stdout)) == 1
    assert "would be overwritten" in run_sojourn(*command, "-o", tmp_path / "f.csv", status=2).stderr
    assert (
        "--min-duration must be a duration" in run_sojourn(*command, "--min-duration", "30", status=2).stderr
    )


def test_fixes_are_imported_listed_and_corrected(tmp_path):
    build_two_stay_trace("ana").write_csv(tmp_path / "fixes.csv")
    pl.DataFrame(
        [{"place": name, **compute_position(east)} for name, east in (("a", 2000), ("b", 2050))]
    ).write_csv(tmp_path / "places.csv")
    environment = {"cwd": tmp_path, "SOJOURN_WORKSPACE": "city"}
    run_sojourn("import", "fixes.csv", "places.csv", **environment)
    visit = json.loads(run_sojourn("visits", "ana", "--json", **environment).stdout)[1]
    assert (visit["place"], visit["alternatives"][0]["place"]) == ("a", "b")
    run_sojourn("visits", "-o", "visits.csv", **environment)
    run_sojourn("correct", visit["visit"], "--place", "b", **environment)
    assert "corrected" in run_sojourn("visits", **environment).stdout
    assert json.loads(run_sojourn("stays", "--json", **environment).stdout)[1]["place"] == "b"


def test_detectors_are_scored_against_labelled_stops(tmp_path):
    build_two_stay_trace("ana").write_parquet(tmp_path / "fixes.parquet")
    (tmp_path / "stops.csv").write_text(
        f"User;Started at;Finished at\nana;{START};{START + from_minutes(20)}\n"
    )
    result = run_sojourn("evaluate", "stays", "fixes.parquet", "--stops", "stops.csv", "--json", cwd=tmp_path)
    assert json.loads(result.stdout)[0] == pytest.approx(
        {"method": "robust", "stays": 2, "precision": 0.5, "recall": 1, "f1": 2 / 3}
    )
