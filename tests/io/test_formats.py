"""Each format is read from a small synthetic file with the same two fixes or the same visit."""

import json
import struct
from datetime import UTC, datetime, timedelta

import geopandas
import osmium
import polars as pl
import pytest
from fitdecode.utils import compute_crc
from polars.testing import assert_frame_equal
from support import REAL_DATA_DIRECTORY, requires_real_data
from traces import Trace

import sojourn
from sojourn.io import xml_trajectories

TIMES = ["2024-07-16T03:00:00Z", "2024-07-16T03:01:00Z"]
SECONDS = [1721098800, 1721098860]
POINTS = [(-33.875, 151.25), (-33.75, 151.125)]
ROWS = [(time, seconds, *point) for time, seconds, point in zip(TIMES, SECONDS, POINTS, strict=True)]
START = datetime(2024, 7, 16, 3, tzinfo=UTC)
FIXES = [(START + timedelta(minutes=index), *point) for index, point in enumerate(POINTS)]


def format_rows(template, separator="\n"):
    return separator.join(
        template.format(time=time, seconds=seconds, lat=lat, lon=lon) for time, seconds, lat, lon in ROWS
    )


def build_feature(point, **properties):
    return {
        "type": "Feature",
        "geometry": {"type": "Point", "coordinates": point[::-1]},
        "properties": properties,
    }


def build_fit_file():
    definition = struct.pack("<BBBHB9B", 0x40, 0, 0, 20, 3, 253, 4, 0x86, 0, 4, 0x85, 1, 4, 0x85)
    records = (
        struct.pack("<BIii", 0, seconds - 631065600, round(lat / 180 * 2**31), round(lon / 180 * 2**31))
        for _, seconds, lat, lon in ROWS
    )
    body = definition + b"".join(records)
    content = struct.pack("<BBHI4s", 12, 16, 100, len(body), b".FIT") + body
    return content + struct.pack("<H", compute_crc(content))


GPX = (
    '<gpx xmlns="http://www.topografix.com/GPX/1/{}"><time>2001-01-01T00:00:00Z</time>'
    "<trk><trkseg>{}</trkseg></trk></gpx>"
)
TRACK_POINTS = format_rows('<trkpt lon="{lon}" lat="{lat}"><ele>3</ele><time>\n{time}\n</time></trkpt>')
TRACKS = {
    "GPX 1.0": "\n<?xml version='1.0'?>" + GPX.format(0, TRACK_POINTS),
    "GPX 1.1 without zones": GPX.format(1, TRACK_POINTS.replace("Z", "")),
    "GPX in UTF-16": GPX.format(1, TRACK_POINTS).encode("utf-16"),
    "TCX": "<TrainingCenterDatabase>{}</TrainingCenterDatabase>".format(
        format_rows(
            "<Trackpoint><Time>{time}</Time><Position><LatitudeDegrees>{lat}</LatitudeDegrees>"
            "<LongitudeDegrees>{lon}</LongitudeDegrees></Position></Trackpoint>"
        )
    ),
    "FIT": build_fit_file(),
    "GeoJSON points": {
        "type": "FeatureCollection",
        "features": [build_feature((lat, lon), time=time) for time, _, lat, lon in ROWS],
    },
    "GeoJSON line": {
        "type": "Feature",
        "geometry": {"type": "LineString", "coordinates": [point[::-1] for point in POINTS]},
        "properties": {"coordTimes": TIMES},
    },
    "Overland": {
        "locations": [build_feature((lat, lon), timestamp=time, device_id="") for time, _, lat, lon in ROWS]
    },
    "OwnTracks": format_rows('{time}\t*\t{{"_type":"location","tst":{seconds},"lat":{lat},"lon":{lon}}}')
    + '\nx {"_type":"lwt"}',
    "JSON Lines": format_rows('{{"timestamp":{seconds},"latitude":{lat},"lng":"{lon}","more":{{"a":1}}}}'),
    "JSON array": [{"time": time, "lat": lat, "lon": lon} for time, _, lat, lon in ROWS],
    "Records.json, with an overflowed latitude": {
        "locations": [
            {
                "timestampMs": f"{seconds}000",
                "latitudeE7": int(lat * 1e7) + 2**32,
                "longitudeE7": int(lon * 1e7),
            }
            for _, seconds, lat, lon in ROWS
        ]
    },
    "Android": {
        "semanticSegments": [{"timelinePath": [{"point": "-33.875°, 151.25°", "time": TIMES[0]}]}],
        "rawSignals": [
            {"wifiScan": {}},
            {"position": {"LatLng": "-33.75°, 151.125°", "timestamp": TIMES[1]}},
        ],
    },
    "iOS": [
        {
            "startTime": "2024-07-16T12:00:00.000+10:00",
            "timelinePath": [
                {"point": f"geo:{lat},{lon}", "durationMinutesOffsetFromStartTime": str(60 + index)}
                for index, (lat, lon) in enumerate(POINTS)
            ],
        }
    ],
    "E7 columns": "time,latitudeE7,longitudeE7\n"
    + "\n".join(f"{time},{lat * 1e7:.0f},{lon * 1e7:.0f}" for time, _, lat, lon in ROWS),
    "hemispheres": "time;lat;lon\n" + f"{TIMES[0]};33,875S;E 151,25\n{TIMES[1]};33°45'S;151°07'30″E",
    "trackintel CSV": "id,user_id,tracked_at,geom\n" + format_rows("1,me,{time},POINT ({lon} {lat})"),
}


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, **options):
        content = json.dumps(content, indent=1) if isinstance(content, dict | list) else content
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return sojourn.read(tmp_path / "file", **options)

    return read_content


@pytest.mark.parametrize("format_name", TRACKS)
def test_a_track_format_is_detected_from_the_content(read_content, format_name):
    data = read_content(TRACKS[format_name])
    fixes = data.fixes
    has_user_column = format_name == "trackintel CSV"
    assert ("so 'me' is used" in str(data.report)) != has_user_column
    assert fixes.select("time", pl.col("lat", "lon").round(6)).rows() == FIXES
    assert fixes["user"].to_list() == ["me"] * 2
    data_with_user = read_content(TRACKS[format_name], user="ana")
    assert data_with_user.fixes["user"].to_list() == ["ana"] * 2
    assert "'me'" not in str(data_with_user.report)


@pytest.mark.parametrize(
    "format_name", ["GPX 1.0", "TCX", "FIT", "GeoJSON points", "Android", "iOS", "Overland"]
)
def test_a_truncated_file_is_rejected(read_content, format_name):
    content = (
        json.dumps(TRACKS[format_name])
        if isinstance(TRACKS[format_name], dict | list)
        else TRACKS[format_name]
    )
    with pytest.raises(sojourn.InputError, match="truncated"):
        read_content(content[:-3])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<!DOCTYPE gpx [<!ENTITY here "1">]><gpx>&here;</gpx>', "declares entities"),
        ("<gpx>" + "<a>" * 200, "nested more than 100"),
        ("[" * 600 + "]" * 600, "nested more than 500"),
        ('<gpx><rte><rtept lat="1" lon="2"/></rte></gpx>', "routes, which have no times"),
        ({"settings": {"theme": "dark"}}, "needs a 'place' column"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_oversized_or_unusable_file_is_rejected_with_the_cause(read_content, content, message):
    with pytest.raises(sojourn.InputError, match=message):
        read_content(content)


def test_a_point_without_a_time_does_not_inherit_an_adjacent_time(read_content, monkeypatch):
    untimed_points = '<trkpt lat="1" lon="2"><time/></trkpt><trkpt lat="1" lon="2"/>'
    content = GPX.format(1, untimed_points + TRACK_POINTS + untimed_points).replace(
        "</trk>", f"</trk><wpt><time>{TIMES[0]}</time></wpt>"
    )
    monkeypatch.setattr(xml_trajectories, "BYTES_PER_PARSE", 7)
    monkeypatch.setattr(xml_trajectories, "ROWS_PER_BLOCK", 1)
    data = read_content(content)
    assert data.fixes["time", "lat", "lon"].rows() == FIXES
    assert data.report[0].first_left_out == {"no time": [1, 2, 5]}


END_TIME = "2024-07-16T05:00:00Z"
VISITS = {
    "Android": {
        "semanticSegments": [
            {
                "startTime": TIMES[0],
                "endTime": END_TIME,
                "visit": {"topCandidate": {"placeId": "p", "placeLocation": {"latLng": "-33.875°, 151.25°"}}},
            }
        ]
    },
    "iOS": [
        {
            "startTime": TIMES[0],
            "endTime": END_TIME,
            "visit": {"topCandidate": {"placeID": "p", "placeLocation": "geo:-33.875,151.25"}},
        }
    ],
    "Semantic": {
        "timelineObjects": [
            {
                "placeVisit": {
                    "location": {"placeId": "p", "latitudeE7": -338750000, "longitudeE7": 1512500000},
                    "duration": {"startTimestamp": TIMES[0], "endTimestamp": END_TIME},
                }
            }
        ]
    },
}


@pytest.mark.parametrize("format_name", VISITS)
def test_google_visits_are_private_and_not_duplicated_by_detected_stays(
    read_content, empty_workspace, format_name
):
    empty_workspace.add(read_content(VISITS[format_name], user="ana"))
    trace = (
        Trace(start=START - timedelta(minutes=9), origin=POINTS[0])
        .add_fix()
        .add_stay(50)
        .add_gap(1, resume_at_m=200)
        .add_stay(75)
    )
    empty_workspace.add_fixes(trace.add_move(5000, 10).add_stay(30).fixes)
    visits = empty_workspace.visits()
    assert len(empty_workspace.stays()) == 3
    assert visits["place", "time", "duration", "lat"].row(0) == ("p", START, timedelta(hours=2), POINTS[0][0])
    assert len(visits) == empty_workspace.info()["private_places"] == 2


CHECK_INS = {
    "Swarm": {
        "items": [
            {
                "createdAt": "2024-07-16 03:00:00.000000",
                "timeZoneOffset": 600,
                "venue": {"id": "p"},
                "lat": -33.875,
                "lng": 151.25,
            }
        ]
    },
    "Swarm API": {
        "items": [
            {"createdAt": SECONDS[0], "venue": {"id": "p", "location": {"lat": -33.875, "lng": 151.25}}}
        ]
    },
    "Foursquare": "me\tp\t4bf5\tCafé\t-33.875\t151.25\t600\tTue Jul 16 03:00:00 +0000 2024\r\n",
    "SNAP": "me\t2024-07-16T03:00:00Z\t-33.875\t151.25\tp\n",
}


@pytest.mark.parametrize("format_name", CHECK_INS)
def test_a_check_in_format_is_detected_from_the_content(read_content, format_name):
    visits = read_content(CHECK_INS[format_name]).visits
    assert visits["user", "place", "time", "lat", "lon"].rows() == [("me", "p", *FIXES[0])]
    assert visits["category"].item() == ("Café" if format_name == "Foursquare" else None)


def test_a_private_swarm_check_in_is_private(read_content):
    fields = [{"visibility": "private"}, {"private": True}, {"visibility": "closeFriends"}, {}]
    items = [{"createdAt": SECONDS[0], "venue": {"id": "p"}} | extra for extra in fields]
    assert read_content({"items": items}).visits["private"].to_list() == [True, True, False, False]


def test_openstreetmap_nodes_and_areas_are_read_as_places(tmp_path):
    corners = [(2.0, 48.0), (2.2, 48.0), (2.2, 48.2), (2.0, 48.2)]
    with osmium.SimpleWriter(str(tmp_path / "map.osm.pbf")) as writer:
        for index, (corner, tags) in enumerate(
            zip(corners, [{"amenity": "cafe", "name": "Léa"}, {"amenity": "bench"}, {}, {}], strict=True), 1
        ):
            writer.add_node(osmium.osm.mutable.Node(id=index, location=corner, tags=tags))
        writer.add_way(osmium.osm.mutable.Way(id=1, nodes=[1, 2, 3, 4, 1], tags={"shop": "yes"}))
        writer.add_relation(
            osmium.osm.mutable.Relation(
                id=1, members=[("w", 1, "outer")], tags={"type": "multipolygon", "leisure": "park"}
            )
        )
    places = sojourn.read(tmp_path / "map.osm.pbf").places.sort("place")
    assert places["place", "category", "name"].rows() == [
        ("node/1", "cafe", "Léa"),
        ("relation/1", "park", None),
        ("way/1", "shop", None),
    ]
    assert places["lat"].to_list() == pytest.approx([48, 48.1, 48.1])


@pytest.mark.parametrize(
    "row",
    [
        {
            "id": "p",
            "names": {"primary": "Léa"},
            "categories": {"primary": "Café"},
            "operating_status": "permanently_closed",
            "geometry": struct.pack("<BIdd", 1, 1, 151.25, -33.875),
        },
        {
            "fsq_place_id": "p",
            "name": "Léa",
            "latitude": -33.875,
            "longitude": 151.25,
            "date_created": "2012-01-01",
            "date_closed": "2020-01-01",
            "fsq_category_labels": ["Dining and Drinking > Cafe, Coffee, and Tea House > Café"],
        },
    ],
)
def test_overture_and_foursquare_catalogues_are_read_as_places(tmp_path, row):
    pl.DataFrame([row]).write_parquet(tmp_path / "places.parquet")
    assert sojourn.read(tmp_path / "places.parquet").places.rows() == [
        ("p", *POINTS[0], "Léa", "Café", None, True)
    ]


def test_a_workbook_gives_the_same_rows_as_its_csv(tmp_path):
    rows = pl.DataFrame(
        {"User ID": ["007", "7"], "Venue": [12, 13], "Lat": [-33.875, None], "Lng": [151.25, None]}
    )
    rows = rows.with_columns(Date=START.date(), Time=START.time())
    rows.write_excel(tmp_path / "visits.xlsx", position="B3")
    rows.write_csv(tmp_path / "visits.csv")
    assert_frame_equal(
        *(sojourn.read(tmp_path / name, timezone="UTC").visits for name in ("visits.xlsx", "visits.csv"))
    )


def test_geopandas_frames_are_accepted_in_any_projection():
    fixes = Trace().add_fix().add_stay(30).fixes
    table = fixes.to_pandas().rename(columns={"user": "traj_id", "time": "t"}).set_index("t")
    geo_frame = geopandas.GeoDataFrame(
        table[["traj_id"]], geometry=geopandas.points_from_xy(table.lon, table.lat), crs=4326
    )
    assert_frame_equal(
        sojourn.detect_stays(geo_frame.to_crs(3857).rename_geometry("geom")), sojourn.detect_stays(fixes)
    )


def test_posts_series_and_edges_are_inferred_from_their_columns(read_content, empty_workspace):
    assert read_content(f"time,lat,lon,topic\n{TIMES[0]},1,2,rain\n").posts.rows() == [
        (START, None, 1, 2, "rain")
    ]
    assert read_content("source,target,weight\n007,7,0.5\n").edges.rows() == [("007", "7", 0.5, None)]
    for text, time in (("17", 17), ("2024-07-16 03:00", START.replace(tzinfo=None)), (TIMES[0], START)):
        data = read_content(f'node,time,value\na,{text},"1,200.5"\n')
        assert data.series.rows() == [("a", time, 1200.5)]
    with pytest.raises(sojourn.InputError, match="contains series"):
        empty_workspace.add(data)
    with pytest.raises(sojourn.InputError, match="decimal mark"):
        read_content('node,time,value\na,1,"1,200"\n')


# Counts of kept rows and skipped items, summed from those listed with the samples.
SAMPLES = {
    "gpx": (1015, 88),
    "tcx": (112, 0),
    "fit": (615, 0),
    "google_records": (3, 0),
    "google_semantic": (6, 6),
    "google_timeline_android": (98, 6),
    "google_timeline_ios": (40, 24),
    "owntracks": (42, 6),
    "overland": (1, 1),
    "gpslogger_csv": (3, 0),
    "generic_csv": (14, 0),
    "geojson": (11, 0),
    "swarm": (4, 1),
    "osm_pbf": (1394, 392),
    "overture": (3425, 0),
    "fsq_os_places": (766, 0),
}


@requires_real_data
@pytest.mark.parametrize("directory_name", SAMPLES)
def test_public_samples_have_the_expected_row_counts(directory_name):
    reports = sojourn.read(REAL_DATA_DIRECTORY / "formats" / directory_name).report
    assert (
        sum(report.kept for report in reports),
        sum(sum(report.passed_over.values()) for report in reports),
    ) == SAMPLES[directory_name]
