import gzip
import io
import json
import subprocess
import sys
import zipfile

import polars as pl
import pytest
from support import run_sojourn

import sojourn
from sojourn.io import sources

CSV = b"user,place,time\nana,cafe,1721098800\n"
RECORDS = json.dumps(
    {"locations": [{"timestamp": "2024-07-16T03:00:00Z", "latitudeE7": 1, "longitudeE7": 2}]}
)
SAVED_PLACE = {
    "type": "Feature",
    "geometry": {"type": "Point", "coordinates": [1, 2]},
    "properties": {"date": "2024-07-16T03:00:00Z", "google_maps_url": ""},
}


def build_zip(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def test_a_takeout_archive_is_imported_as_downloaded(empty_workspace, tmp_path):
    members = {
        "Takeout/archive_browser.html": "<html></html>",
        "Takeout/Location History/Records.json": RECORDS,
        "Takeout/Location History/Settings.json": '{"createdTime": "2020-01-01T00:00:00Z"}',
        "Takeout/Location History/Semantic/2024_JULY.json": '{"timelineObjects": []}',
        "Takeout/Maps/Saved Places.json": json.dumps({"features": [SAVED_PLACE]}),
        "Takeout/route.gpx": '<gpx><rte><rtept lat="1" lon="2"/></rte></gpx>',
        "Takeout/README.txt": "Your data.\nThank you.",
        "__MACOSX/._Records.json": "\0\5\26",
        "more.csv.gz": gzip.compress(CSV),
    }
    (tmp_path / "takeout.zip").write_bytes(build_zip(members))
    imported = empty_workspace.import_files(tmp_path / "takeout.zip")
    assert (imported.fixes, imported.visits) == (1, 1)
    assert sum(report.unused is not None for report in imported.report) == 7


def test_directories_and_glob_patterns_are_expanded(tmp_path):
    (tmp_path / "deep").mkdir()
    for index in range(25):
        (tmp_path / "deep" / f"[{index}].csv").write_bytes(CSV)
    (tmp_path / "notes.txt").write_text("Exported on Monday")
    assert len(sojourn.read(tmp_path / "**" / "*.csv").visits) == 25
    assert len(sojourn.read(tmp_path / "deep" / "[1].csv").visits) == 1
    assert "25 files (CSV): 25 rows of visits read" in str(sojourn.read(tmp_path).report)
    (tmp_path / "cut.json").write_text(RECORDS[:-4])
    with pytest.raises(sojourn.InputError, match=r"cut\.json: The JSON is corrupt"):
        sojourn.read(tmp_path)


def test_a_directory_without_readable_files_is_rejected(tmp_path):
    (tmp_path / "notes.txt").write_text("Exported on Monday")
    with pytest.raises(sojourn.InputError, match="nothing that can be read"):
        sojourn.read(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(CSV * 99)[:-9], "truncated"),
        (build_zip({"a.csv": CSV})[:-9], "truncated"),
        (gzip.compress(CSV + b"\n" * 3_000_000), "expands to over"),
        (build_zip({"a.csv": CSV + b"\n" * 3_000_000}), "expands to over"),
        (gzip.compress(gzip.compress(build_zip({"a": gzip.compress(CSV)}))), "inside 3 others"),
    ],
    ids=["truncated gzip", "truncated zip", "large gzip", "large zip", "deep"],
)
def test_a_truncated_or_oversized_archive_is_rejected(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(sources, "MIN_DECOMPRESSION_LIMIT_BYTES", 100_000)
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(sojourn.InputError, match=message):
        sojourn.read(tmp_path / "file")


def test_a_dry_run_reads_standard_input_and_writes_nothing(tmp_path):
    command = [sys.executable, "-m", "sojourn", "import", "-", "--dry-run", "-w", "city"]
    result = subprocess.run(command, input=gzip.compress(CSV), capture_output=True, cwd=tmp_path, check=True)
    assert b"standard input (CSV): 1 rows of visits read" in result.stderr
    assert b"2024-07-16 03:00 UTC" in result.stdout
    assert not list(tmp_path.iterdir())


def test_rejected_rows_are_written_even_if_the_file_is_rejected(tmp_path):
    (tmp_path / "v.csv").write_bytes(CSV + b"bo,=bar,never\n\ncy,a,b,c\n")
    result = run_sojourn("import", "v.csv", "--rejects", "bad.csv", "-w", "city", cwd=tmp_path, status=2)
    assert "Only 1 of its 3 rows" in result.stderr
    rejected = pl.read_csv(tmp_path / "bad.csv")
    assert rejected["rejected_line", "user", "place"].rows() == [(3, "bo", "'=bar"), (5, "cy", "a")]
    assert not (tmp_path / "city").exists()


@pytest.mark.parametrize("naive_time", ["2024-07-16 03:00:00", "16/07/2024 03:00"])
def test_a_naive_time_among_utc_times_uses_the_timezone_option(tmp_path, naive_time):
    rows = "user,time,lat,lon\n" + "a,2024-07-16T03:00:00Z,1.5,2.5\n" * 500 + f"a,{naive_time},1.5,2.5\n"
    (tmp_path / "f.csv").write_text(rows)
    assert sojourn.read(tmp_path / "f.csv", timezone="Asia/Tokyo").fixes["time"][-1].hour == 18


PLT = "Geolife trajectory\n" + "heading\n" * 5 + "39.9,116.3,0,492,45489.125,2024-07-16,03:00:00\n"


def test_every_file_in_a_directory_is_read_or_reported(tmp_path):
    contents = {
        "000/Trajectory/track.plt": PLT.encode(),
        "000/Trajectory/no_fixes.plt": b"Geolife trajectory\n",
        "000/labels.txt": b"Start Time\tEnd Time\tTransportation Mode\n2008/04/02 11:24:21\t\tbus\n",
        "visits.csv": CSV,
        "misnamed.plt": CSV,
        ".hidden.csv": CSV,
        ".cache/visits.csv": CSV,
        "directories.zip": build_zip({"directory/": ""}),
        "single.zip": build_zip({"README.txt": "Thank you.", ".member.csv": CSV}),
    } | {f"note{index}.txt": b"Exported on Monday" for index in range(25)}
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link").symlink_to(tmp_path / "000")
    data = sojourn.read(tmp_path)
    assert (len(data.fixes), len(data.visits)) == (1, 2)
    skipped = ["no_fixes.plt", "labels.txt", ".hidden.csv", ".cache", "directories.zip", "README.txt", "link"]
    for name in (*skipped, ".member.csv", "note0.txt", "note24.txt"):
        assert f"/{name}" in str(data.report)


def test_an_empty_file_matched_by_a_pattern_is_reported(tmp_path):
    (tmp_path / "visits.csv").write_bytes(CSV)
    (tmp_path / "friends.csv").write_text("user,friend\n")
    data = sojourn.read(tmp_path / "*.csv")
    assert len(data.visits) == 1
    assert "friends.csv (CSV): not used. It has no rows" in str(data.report)
