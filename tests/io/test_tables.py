import json
import unicodedata
from datetime import timedelta

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import MONDAY, build_visits, get_recommended_places

import sojourn
from sojourn.io import text_decoding
from sojourn.io.writing import write_table

CLEAN_CSV = """user,place,time,lat,lon,name,category
007,1e3,2024-07-06T03:00:00Z,48.85,2.35,Chez Léa,Café
7,1000,2024-07-06T04:00:00Z,48.86,2.36,"Le ""Zinc""\",Bar à vin
1234567890123456789,NA,2024-07-06T05:00:00Z,,,Crêperie de l'église,Crêperie
"""


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, **options):
        path = tmp_path / "file.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return sojourn.read(path, **options)

    return read_content


def test_ids_are_preserved_as_text(read_content):
    rows = read_content(CLEAN_CSV).visits
    assert rows["user"].to_list() == ["007", "7", "1234567890123456789"]
    assert rows["place"].to_list() == ["1e3", "1000", "NA"]
    assert rows["name"][1] == 'Le "Zinc"'


CSV_VARIANTS = {
    "semicolons and decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "spaces after commas": CLEAN_CSV.replace(",", ", "),
    "windows": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "old mac": CLEAN_CSV.replace("\n", "\r"),
    "title and empty rows": 'Visits, by user "July\n\n' + CLEAN_CSV.replace("\n", "\n\n,,,,,,\n"),
    "two files joined": CLEAN_CSV.replace("\n7,", "\n" + CLEAN_CSV.partition("\n")[0] + "\n7,"),
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "other names": "User ID,venueId,TIMESTAMP,Latitude,Lng,Venue Name,venueCategory\n"
    + CLEAN_CSV.partition("\n")[2],
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_the_same_rows(read_content, variant):
    data = read_content(CSV_VARIANTS[variant])
    assert_frame_equal(data.visits, read_content(CLEAN_CSV).visits)
    assert data.report[0].read == 3


def test_decomposed_utf_8_ids_are_preserved(read_content):
    name = unicodedata.normalize("NFD", "Noë Môfâ-Boçtümä")
    assert read_content(f"user,place,time\n{name},p,1721098800\n").visits["user"].item() == name


def test_rejected_rows_are_counted_by_reason_with_line_numbers(read_content):
    invalid_lines = [
        "a,,2024-07-06T03:00Z,,,,",
        "",
        "a,p,2024-07-06T03:00Z,1,999,,",
        "a,p,2024-07-06T03:00Z,1,2,Smith, John,Bar",
    ]
    (report,) = read_content(CLEAN_CSV + "\n".join(invalid_lines)).report
    assert (report.read, report.kept) == (6, 3)
    assert report.first_left_out == {
        "no place": [5],
        "coordinates out of range": [7],
        "more cells than the header has columns": [8],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("user,place,time\n", "no rows"),
        ("user,place,time\na,b,never\n", "None of its 1 rows.*\n.*unreadable time"),
        ("taxi,place,time\na,b,1721098800\na,c,1721098801\nb,c,1721098802\n", "`columns` to user=taxi"),
        ("name,place,time\nAna,b,1721098800\nBo,b,1721098801\nBo,b,1721098802\n", "`columns` to user=name"),
        ("user,time\nb,1721098800\n", "`columns` to place=NAME"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x01\x02\x03", "format is not supported"),
        (b"<html><body>Archive overview</body></html>", "format is not supported"),
        ("user,place,time\na," + "b" * 3_000_000 + ",1\n", "line is longer"),
        ("user,place,timestamp,datetime\na,b,1,2\n", "could each be the time"),
        ("user,place,time,time\na,b,1,2\n", "could each be the time"),
        ("user,place,time,lat,lon\na,b,1721098800,116.3,39.9\n", "look swapped"),
        ('user,place,time\na,"b,1721098800\nc,d,1721098800\n', "quotes are unbalanced"),
        (
            'user,place,time\na,"b,1721098800\nc,d,1721098800\ne,f",1721098800\n',
            "contains the following rows",
        ),
        (b"PAR1 and then nothing", "corrupt or truncated"),
        (b"PK\x03\x04", "archive is corrupt"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_unusable_file_is_rejected_with_the_cause(read_content, content, message):
    with pytest.raises(sojourn.InputError, match=message):
        read_content(content)


@pytest.mark.parametrize(
    ("content", "options", "field"),
    [
        ("user,place,time\na,b,2024-07-06 03:00\n", {}, "timezone"),
        ("user,place,time\na,b,2024-07-06 03:00\n", {"timezone": "local"}, "timezone"),
        ("user,place,time\na,b,01/02/2024 03:00Z\n", {}, "date_order"),
        ("user,time\na,1721098800\n", {}, "columns"),
        ("a,b\n1,2\n", {}, "columns"),
        (CLEAN_CSV, {"columns": {"user": "absent"}}, "columns"),
        (CLEAN_CSV, {"columns": {"absent": "user"}}, "columns"),
        (CLEAN_CSV, {"table": "absent"}, "table"),
        (CLEAN_CSV, {"user": "ana"}, "user"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_error_names_the_python_parameter_that_resolves_it(read_content, content, options, field):
    with pytest.raises(sojourn.InputError, match=f"`{field}`") as raised:
        read_content(content, **options)
    assert raised.value.field == field
    assert "--" not in str(raised.value)


def test_the_columns_and_user_options_are_applied(read_content):
    rows = read_content(
        "Shop,Seen,kind\nBakery,1721098800,food\n",
        user="ana",
        columns={"place": "shop", "time": "Seen", "kind": ""},
    )
    assert rows.visits["user", "place", "kind"].rows() == [("ana", "Bakery", "visit")]


def test_user_names_are_not_read_as_place_names(read_content):
    data = read_content("user_id,name,venue_id,time\n1,Alice,v1,1721098800\n2,Bob,v1,1721098801\n")
    assert data.visits["name"].null_count() == 2
    assert "names people" in str(data.report)


def test_the_result_does_not_depend_on_the_block_size(read_content, monkeypatch):
    rows = [f'u{day},"two\nlines",{day:02}/07/2024 10:00Z' for day in (20, *range(1, 29))]
    content = "\n".join(["user,place,time", *rows, "u,p,never", "u,p,ever"])
    expected = read_content(content)
    monkeypatch.setattr(text_decoding, "BLOCK_SIZE_BYTES", 70)
    assert_frame_equal(read_content(content).visits, expected.visits)
    assert read_content(content).report == expected.report
    assert list(expected.report[0].first_left_out.values()) == [[60, 61]]


def test_places_and_friends_are_inferred_from_their_columns(read_content):
    places = read_content("id,name,closed\n1,Bakery,yes\n2,Bar,\n").places
    assert places["place", "closed"].rows() == [("1", True), ("2", None)]
    assert read_content("user,friend\na,b\nb,c\nc,c\n").friends.rows() == [("a", "b"), ("b", "c")]


@pytest.mark.parametrize(
    "convert", [pl.DataFrame.to_pandas, pl.DataFrame.to_arrow, pl.DataFrame.lazy, pl.DataFrame.to_dicts]
)
def test_frames_of_other_libraries_are_accepted(empty_workspace, convert):
    rows = build_visits(42, [7, 8], duration=timedelta(minutes=5), unused=1.5)
    assert empty_workspace.add_visits(convert(rows)).visits == 2
    empty_workspace.train()
    assert sorted(get_recommended_places(empty_workspace, "42")) == ["7", "8"]


def test_float_ids_are_converted_to_integers_unless_they_lost_digits(empty_workspace):
    rows = pd.DataFrame(
        {"user": [42, None], "place": ["a", "b"], "time": MONDAY, "shape": [object(), object()]}
    )
    assert empty_workspace.add_visits(rows).report[0].left_out == {"no user": 1}
    assert empty_workspace.add_visits(build_visits("42", ["a"])).visits == 0
    with pytest.raises(sojourn.InputError, match="lost digits"):
        empty_workspace.add_visits(rows.assign(user=[1234567890123456789, None]))


def test_formulas_are_escaped_in_csv_and_round_trip(read_content, tmp_path):
    names = ["=1+1", "@sum", "-2", "'=1", "'plain", "<img src=x>"]
    places = pl.DataFrame({"place": names, "name": names, "lat": -1.5, "lon": -2.5})
    write_table(places, tmp_path / "out.csv")
    assert [line[0] for line in (tmp_path / "out.csv").read_text().splitlines()[1:]] == list("'''''<")
    assert_frame_equal(
        read_content((tmp_path / "out.csv").read_bytes()).places.select(places.columns), places
    )
    write_table(places, tmp_path / "out.geojson")
    feature = json.loads((tmp_path / "out.geojson").read_text())["features"][0]
    assert (feature["geometry"]["coordinates"], feature["properties"]["name"]) == ([-2.5, -1.5], "=1+1")


def test_decomposed_accents_give_the_same_names_and_categories(read_content):
    assert_frame_equal(
        read_content(unicodedata.normalize("NFD", CLEAN_CSV)).visits, read_content(CLEAN_CSV).visits
    )


def test_a_duration_may_have_spaces_between_thousands(read_content):
    rows = read_content("user;place;time;duration\na;b;1721098800;5\xa0400\n").visits
    assert rows["duration"].item() == timedelta(seconds=5400)


@pytest.mark.parametrize("prefix", ["// Exported on Monday", "```json"])
def test_json_after_a_comment_is_not_parsed_as_csv(read_content, prefix):
    with pytest.raises(sojourn.InputError, match="Line 1 is a comment"):
        read_content(prefix + '\n[{"user": "a", "place": "b", "time": 1721098800}]')


def test_a_json_line_with_an_unpaired_surrogate_is_rejected(read_content):
    lines = [json.dumps({"user": "a", "place": place, "time": 1721098800}) for place in ("😀", "\ud83d")]
    data = read_content("\n".join(lines))
    assert data.visits["place"].to_list() == ["😀"]
    assert data.report[0].first_left_out == {"an unpaired surrogate escape": [2]}
