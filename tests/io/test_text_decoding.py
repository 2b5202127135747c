import gzip
import json
import zipfile

import polars as pl
import pytest

import sojourn
from sojourn.io import text_decoding

NAME = "Café Müller"
ROWS = [{"user": "ana", "place": place, "time": 1721098800} for place in ["bar"] * 30 + [NAME]]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
# NAME is on line 32 of each.
DOCUMENTS = {
    "CSV": pl.DataFrame(ROWS).write_csv(),
    "JSON": "[\n" + ",\n".join(LINES) + "]",
    "JSON Lines": "\n".join([LINES[0], *LINES]),
    "Foursquare": "".join(
        f"ana\t{row['place']}\t4bf5\tBar\t1.5\t2.5\t600\tTue Jul 16 03:00:00 +0000 2024\n"
        for row in [ROWS[0], *ROWS]
    ),
}
GPX = (
    '<gpx>\n<trk><name>{}</name><trkpt lat="1" lon="2"><time>2024-07-16T03:00:00Z</time></trkpt></trk></gpx>'
)


def assert_encoding_error(path, message, **options):
    with pytest.raises(sojourn.InputError, match=message) as raised:
        sojourn.read(path, **options)
    assert raised.value.field == "encoding"


@pytest.mark.parametrize("format_name", DOCUMENTS)
def test_text_is_decoded_as_utf_8_or_as_specified(tmp_path, monkeypatch, format_name):
    # The first non-ASCII byte is in a late block.
    monkeypatch.setattr(text_decoding, "BLOCK_SIZE_BYTES", 200)
    path, document = tmp_path / "file", DOCUMENTS[format_name]
    for encoding, option in (("utf-8-sig", None), ("utf-16", "utf-16"), ("cp1252", "cp1252")):
        path.write_bytes(document.encode(encoding))
        assert sojourn.read(path, encoding=option).visits["place"][-1] == NAME
    assert_encoding_error(path, "Line 32 is not valid UTF-8.*`encoding`.*cp1252")


@pytest.mark.parametrize(
    "content",
    [
        DOCUMENTS["CSV"].encode("cp1252"),
        DOCUMENTS["CSV"].replace(NAME, "bar").encode("utf-16-le"),
        ("user,place,time\n" + "ana,東京タワー,1721098800\n" * 9).encode("utf-16"),
        "user,place,time\nana,Москва,1721098800\n".encode("utf-16"),
    ],
    ids=["cp1252", "UTF-16 without BOM", "UTF-16 Japanese", "UTF-16 Cyrillic"],
)
def test_an_undecodable_file_in_a_directory_or_archive_is_an_error(tmp_path, content):
    (directory := tmp_path / "files").mkdir()
    (directory / "bad.csv.gz").write_bytes(gzip.compress(content))
    (directory / "good.csv").write_text(DOCUMENTS["CSV"])
    with zipfile.ZipFile(tmp_path / "files.zip", "w") as archive:
        for path in directory.iterdir():
            archive.write(path, path.name)
    for source in (directory, tmp_path / "files.zip"):
        assert_encoding_error(source, r"bad\.csv\.gz: Line \d+ ")


def test_xml_is_decoded_as_declared_or_as_specified(tmp_path):
    path = tmp_path / "track.gpx"
    path.write_bytes(('<?xml version="1.0" encoding="ISO-8859-1"?>' + GPX.format(NAME)).encode("latin-1"))
    assert len(sojourn.read(path).fixes) == 1
    path.write_bytes(GPX.format("東京").encode("shift_jis"))
    assert len(sojourn.read(path, encoding="shift_jis").fixes) == 1
    assert_encoding_error(path, "Line 2 .*`encoding`")
    path.write_text('<?xml version="1.0" encoding="utf-16"?>' + GPX.format(NAME))
    assert len(sojourn.read(path, encoding="utf-8").fixes) == 1
    assert_encoding_error(path, "Line 1 .*`encoding`")


def test_the_encoding_option_does_not_apply_to_a_workbook(tmp_path):
    pl.DataFrame(ROWS).write_excel(tmp_path / "visits.xlsx")
    assert sojourn.read(tmp_path / "visits.xlsx", encoding="cp1252").visits["place"][-1] == NAME


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_unknown_encoding_is_rejected(tmp_path, encoding):
    (tmp_path / "visits.csv").write_text(DOCUMENTS["CSV"])
    assert_encoding_error(tmp_path / "visits.csv", f"Unknown text encoding '{encoding}'", encoding=encoding)
