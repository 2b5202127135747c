"""The peers of `stays.py`, configured like `sliding`: 100 m, 5 minutes, 15-minute gaps, no last stay."""

import sys
import time

from harness import measure_best_time, print_measurements


def run_fastmob(path: str) -> None:
    import polars as pl
    from fastmob.preprocessing import stay_locations

    fixes = pl.read_parquet(path).rechunk()
    columns = {"uid_col": "user", "datetime_col": "time", "lat_col": "lat", "lng_col": "lon"}
    settings = {
        "minutes_for_a_stop": 5,
        "spatial_radius_km": 0.1,
        "no_data_for_minutes": 15,
        "include_last": False,
    }
    # Report the faster of two schemas: the original, or integer ids with naive timestamps.
    simple_typed_fixes = fixes.with_columns(
        pl.col("user").cast(pl.Int64), pl.col("time").dt.replace_time_zone(None)
    )
    seconds, stays = min(
        (
            measure_best_time(lambda table=table: stay_locations(table, **columns, **settings))
            for table in (fixes, simple_typed_fixes)
        ),
        key=lambda timing: timing[0],
    )
    print_measurements({"seconds": seconds, "fixes_per_ms": len(fixes) / seconds / 1e3, "stays": len(stays)})


def run_trackintel(directory: str) -> None:
    from trackintel.io import read_geolife

    start_time = time.perf_counter()
    fixes, _ = read_geolife(directory)
    _, stays = fixes.generate_staypoints(dist_threshold=100, time_threshold=5, gap_threshold=15)
    seconds = time.perf_counter() - start_time
    print_measurements({"seconds": seconds, "fixes_per_ms": len(fixes) / seconds / 1e3, "stays": len(stays)})


if __name__ == "__main__":
    {"fastmob": run_fastmob, "trackintel": run_trackintel}[sys.argv[1]](sys.argv[2])
