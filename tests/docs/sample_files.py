"""The simulated files, workspace and ids that the documentation's examples use."""

import json
from datetime import date, timedelta

import polars as pl

import sojourn

EXAMPLE_IDS = {"1": "42", "phone-1": "ana", "venue-1": "cafe-17", "venue-2": "bistro-7"}
EXAMPLE_VISIT_ID = "4821a95a1739e396"  # Replaced by the id of ana's first visit.


def write_sample_files(directory):
    """Write the files and the `city` workspace, and return the visit id that replaces `EXAMPLE_VISIT_ID`."""
    city = sojourn.simulate_city(people=6, phones=1, days=49, venues=25)
    visits, places, fixes, stops = (
        table.with_columns(pl.col("^(user|place)$").replace(EXAMPLE_IDS))
        for table in (city.visits, city.places, city.fixes, city.stops)
    )
    check_ins = visits.select("user", "place", "time").join(places.drop("private", "closed"), on="place")
    for name, table in {
        "checkins": check_ins,
        "places": places,
        "fixes": fixes,
        "stops": stops,
        "series": _build_series(),
    }.items():
        table.write_csv(directory / f"{name}.csv")
    _write_geolife(directory / "Data", fixes)
    _write_timeline(directory / "Timeline.json", check_ins.filter(user="42"))

    with sojourn.open(directory / "city") as workspace:
        workspace.import_files(directory / f"{name}.csv" for name in ("checkins", "places", "fixes"))
        workspace.add_visits([{"user": "42", "place": "cafe-17", "time": visits["time"].max()}])
        workspace.train()
        targets = workspace.split().filter("target")
        targets.select("visit", "place", rank=1).write_parquet(directory / "mine.parquet")
        return workspace.visits("ana")["visit"][0]


def _build_series():
    days = [date(2025, 1, 6) + timedelta(step) for step in range(56)]
    rows = [
        {"node": node, "time": day, "value": 10 + day.weekday() + (step * step + shift) % 3}
        for shift, node in enumerate("ab")
        for step, day in enumerate(days)
    ]
    return pl.DataFrame(rows)


def _write_geolife(directory, fixes):
    (trajectories := directory / "000" / "Trajectory").mkdir(parents=True)
    time = pl.col("time")
    rows = fixes.select(
        "lat", "lon", zero=0, feet=0, days=time.dt.epoch("s") / 86_400 + 25_569, date=time.dt.date()
    ).with_columns(time_of_day=fixes["time"].dt.strftime("%H:%M:%S"))
    header = (
        "Geolife trajectory\nWGS 84\nAltitude is in Feet\nReserved 3\n0,2,255,My Track,0,0,2,8421376\n0\n"
    )
    (trajectories / "20250106.plt").write_text(header + rows.write_csv(include_header=False))


def _write_timeline(path, visits):
    segments = [
        {
            "startTime": time.isoformat(),
            "endTime": (time + timedelta(minutes=20)).isoformat(),
            "visit": {"topCandidate": {"placeId": place, "placeLocation": {"latLng": f"{lat}°, {lon}°"}}},
        }
        for place, time, lat, lon in visits["place", "time", "lat", "lon"].rows()
    ]
    path.write_text(json.dumps({"semanticSegments": segments}))
