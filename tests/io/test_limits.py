import gzip
import json
import subprocess
import sys

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

import sojourn
from sojourn.io import blocks, delimited, json_stream, limits, xml_trajectories

ROW = {"user": "a", "place": "b", "time": 1721098800}
HEADER, LINE = "user,place,time", "a,b,1721098800"
GPX = '<gpx><trk>{}<trkpt lat="1" lon="2"><time>2024-07-16T03:00:00Z</time></trkpt></trk></gpx>'
READ_ALL_SCRIPT = """
import re, sys, pathlib, sojourn
for path in sys.argv[1:]:
    try:
        sojourn.read(path)
    except sojourn.InputError as error:
        print(error)
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def build_csv(extra_column_count, line):
    return HEADER + "".join(f",c{index}" for index in range(extra_column_count)) + "\n" + line


@pytest.mark.skipif(sys.platform != "linux", reason="peak RSS is read from /proc")
def test_oversized_files_are_rejected_in_bounded_memory(tmp_path):
    cases = {
        "wide.csv": (build_csv(50_000, LINE + ",1" * 50_000).encode(), "10,000 columns"),
        "ragged.csv": (build_csv(9000, f"{LINE}\n" * 50_000).encode(), "far fewer cells"),
        "rows.csv.gz": (gzip.compress(build_csv(0, f"{LINE}\n" * 8_000_000).encode(), 6), "expands to"),
        "string.json": (json.dumps([ROW | {"note": "a" * 20_000_000}]).encode(), "longer than"),
    }
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-c", READ_ALL_SCRIPT, *cases]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    *errors, peak_rss_kb = output.splitlines()
    for error, (_, expected) in zip(errors, cases.values(), strict=True):
        assert expected in error
    assert int(peak_rss_kb) < 1_000_000


def write_workbook(path, stray_row, stray_column):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ROW)
        sheet.write_row(1, 0, ROW.values())
        sheet.write(stray_row, stray_column, "x")
        sheet.write_blank(1_048_575, 16_383, None, workbook.add_format({"bold": True}))


@pytest.mark.parametrize("container", ["csv", "json", "jsonl", "geojson", "parquet", "xlsx"])
def test_the_column_limit_applies_to_every_format(tmp_path, monkeypatch, container):
    rows, path = [ROW | {f"key{index}": 1} for index in range(20)], tmp_path / "file"
    features = [{"type": "Feature", "properties": row} for row in rows]
    {
        "csv": lambda: pl.DataFrame(rows).write_csv(path),
        "json": lambda: path.write_text(json.dumps(rows)),
        "jsonl": lambda: path.write_text("\n".join(map(json.dumps, rows))),
        "geojson": lambda: path.write_text(json.dumps({"features": features})),
        "parquet": lambda: pl.DataFrame(rows).write_parquet(path),
        "xlsx": lambda: write_workbook(path, 0, 22),
    }[container]()
    monkeypatch.setattr(limits, "MAX_COLUMN_COUNT", 23)
    assert len(sojourn.read(path).visits)
    monkeypatch.setattr(limits, "MAX_COLUMN_COUNT", 22)
    with pytest.raises(sojourn.InputError, match="more than 22 columns"):
        sojourn.read(path)


def test_a_sparse_sheet_is_rejected_before_it_is_allocated(tmp_path):
    write_workbook(tmp_path / "book.xlsx", 1_000_000, 19)
    with pytest.raises(sojourn.InputError, match="1,000,001 rows and 20 columns"):
        sojourn.read(tmp_path / "book.xlsx")


def test_the_row_limit_depends_on_the_file_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROW_COUNT_ALWAYS_ALLOWED", 1000)
    repeated = pl.DataFrame([ROW] * 50_000)
    repeated.write_parquet(tmp_path / "repeated.parquet")
    (tmp_path / "repeated.gz").write_bytes(gzip.compress(repeated.write_csv().encode()))
    (tmp_path / "empty_lines.gz").write_bytes(gzip.compress(build_csv(0, LINE + "\n" * 5000).encode()))
    for path in tmp_path.iterdir():
        with pytest.raises(sojourn.InputError, match="expands to more than"):
            sojourn.read(path)
    distinct = repeated.with_columns(pl.col("time") + pl.int_range(50_000))
    (tmp_path / "distinct.gz").write_bytes(gzip.compress(distinct.write_csv().encode()))
    assert len(sojourn.read(tmp_path / "distinct.gz").visits) == 50_000


def test_the_token_limit_applies_to_single_tokens(tmp_path, monkeypatch):
    for module in (json_stream, xml_trajectories):
        monkeypatch.setattr(module, "BYTES_PER_PARSE", 101)
        monkeypatch.setattr(module, "MAX_TOKEN_BYTES", 2000)
    path = tmp_path / "file"
    for content in (json.dumps([ROW | {"a": '"\\' * 300, "b": [1] * 5000}]), GPX.format("<a/>" * 5000)):
        path.write_text(content)
        assert sojourn.read(path).report[0].kept == 1
    for content in (
        json.dumps([ROW | {"note": 'a", \\' * 1000}]),
        '[{"value": 0.' + "1" * 5000 + "}]",
        GPX.format(f'<a b="{"c" * 5000}"/>'),
        GPX.format(f"<!--{'c' * 5000}-->"),
    ):
        path.write_text(content)
        with pytest.raises(sojourn.InputError, match="longer than 2,000 bytes"):
            sojourn.read(path)


@pytest.mark.parametrize("writer", [pl.DataFrame.write_csv, pl.DataFrame.write_ndjson])
def test_splitting_by_cell_count_keeps_rows_and_line_numbers(tmp_path, monkeypatch, writer):
    rows = [ROW | {"place": None if index == 30 else f"two\nlines {index}"} for index in range(40)]
    writer(pl.DataFrame(rows), tmp_path / "file")
    expected = sojourn.read(tmp_path / "file")
    for module in (blocks, delimited):
        monkeypatch.setattr(module, "MAX_CELLS_PER_BLOCK", 20)
    actual = sojourn.read(tmp_path / "file")
    assert_frame_equal(actual.visits, expected.visits)
    assert actual.report == expected.report


def test_rows_padded_to_a_spreadsheets_width_are_read(tmp_path):
    (tmp_path / "file").write_text("".join(line + "," * 16_381 + "\n" for line in (HEADER, LINE)))
    assert len(sojourn.read(tmp_path / "file").visits) == 1
