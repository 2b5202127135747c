"""Compare reading with Polars (CSV) and gpxpy (GPX), and measure the memory to import a 2 GB Records.json.

Usage: python benchmarks/reading.py

All files are simulated, and need 3 GB of temporary space.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from harness import measure_best_time, print_comparison, print_measurements, run_in_subprocess

RECORDS_BYTES = 2 * 10**9
GPX_POINT_COUNT = 200_000
CSV_COPY_COUNT = 10


def write_input_files(directory: str) -> None:
    import polars as pl

    import sojourn

    city = sojourn.simulate_city(people=400, phones=20)
    iso_time = pl.col("time").dt.strftime("%FT%TZ")
    visits = city.visits.select("user", "place", "time").join(
        city.places.drop("private", "closed"), on="place"
    )
    for name, table in (("fixes", city.fixes), ("visits", visits)):
        pl.concat([table.with_columns(iso_time)] * CSV_COPY_COUNT).write_csv(f"{directory}/{name}.csv")

    rows = city.fixes.select("lat", "lon", iso_time).head(GPX_POINT_COUNT).rows()
    points = (
        f'<trkpt lat="{lat}" lon="{lon}"><ele>12.5</ele><time>{timestamp}</time></trkpt>\n'
        for lat, lon, timestamp in rows
    )
    gpx_header = '<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>\n'
    Path(directory, "track.gpx").write_text(f"{gpx_header}{''.join(points)}</trkseg></trk></gpx>")

    # Short records maximise the number of fixes: one every 20 s, along the simulated trajectories.
    record_template = json.dumps(
        dict.fromkeys(("latitudeE7", "longitudeE7"), "%d")
        | {"accuracy": 20, "source": "WIFI", "deviceTag": 1184882232, "timestampMs": "%s"},
        indent=2,
    ).replace('"%d"', "%d")
    with Path(directory, "Records.json").open("w") as file:
        file.write('{"locations": [')
        record_count = 0
        while file.tell() < RECORDS_BYTES:
            file.writelines(
                ("," if record_index else "")
                + record_template % (lat * 1e7, lon * 1e7, 1_300_000_000_000 + record_index * 20_000)
                for record_index, (lat, lon, _) in enumerate(rows, record_count)
            )
            record_count += len(rows)
        file.write("]}")
    with sojourn.open(f"{directory}/warm") as workspace:  # Fills the kernel cache.
        workspace.add_fixes(city.fixes.head(5000))
        workspace.info()
    print_measurements({})


def read_with_sojourn(path: str) -> None:
    import sojourn

    seconds, data = measure_best_time(lambda: sojourn.read(path))
    print_measurements({"seconds": seconds, "rows": len(data.fixes) + len(data.visits)})


def read_with_polars(path: str) -> None:
    import polars as pl

    seconds, table = measure_best_time(lambda: pl.read_csv(path, try_parse_dates=True))
    print_measurements({"seconds": seconds, "rows": len(table)})


def read_with_gpxpy(path: str) -> None:
    import gpxpy

    seconds, gpx_document = measure_best_time(lambda: gpxpy.parse(Path(path).read_text()))
    print_measurements({"seconds": seconds, "rows": gpx_document.get_track_points_no()})


def time_import(path: str) -> None:
    import sojourn

    start_time = time.perf_counter()
    with sojourn.open(f"{path}-workspace") as workspace:
        row_count = workspace.import_files(path).fixes
    print_measurements({"seconds": time.perf_counter() - start_time, "rows": row_count})


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        run_in_subprocess("reading.py", "prepare", directory)
        for name, peer in (("fixes.csv", "polars"), ("visits.csv", "polars"), ("track.gpx", "gpxpy")):
            path, environment = f"{directory}/{name}", "stays" if peer == "gpxpy" else None
            sojourn_result, peer_result = (
                run_in_subprocess("reading.py", "sojourn", path),
                run_in_subprocess("reading.py", peer, path, peer=environment),
            )
            print_comparison({name: sojourn_result, peer: peer_result})
            print(f"{sojourn_result['seconds'] / peer_result['seconds']:.2f} times the time of {peer}\n")
        print_comparison(
            {"Records.json": run_in_subprocess("reading.py", "importing", f"{directory}/Records.json")}
        )


if __name__ == "__main__":
    steps = {
        "prepare": write_input_files,
        "sojourn": read_with_sojourn,
        "polars": read_with_polars,
        "gpxpy": read_with_gpxpy,
        "importing": time_import,
    }
    steps[sys.argv[1]](sys.argv[2]) if sys.argv[1:] else main()
