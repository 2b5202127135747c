"""Time every feature through Python, the command line and HTTP, on a tiny and a large, skewed input.

Usage: python benchmarks/interfaces.py DIRECTORY [FEATURE...]

The large simulated input has 100,000 users with three visits each, at 50,000 places on five continents. The
queried user has 50,000 visits and a year of fixes, one per minute. Trained workspaces are kept in DIRECTORY.
A first call runs in a new process (imports and opening included), or is a server's first such request.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from harness import (
    Measurements,
    measure_seconds,
    print_measurements,
    run_in_subprocess,
    start_server_with_client,
)

START_TIME = time.perf_counter()
CITY_CENTRES = ((40.4, -3.7), (40.7, -74.0), (35.7, 139.7), (-33.9, 151.2), (-23.5, -46.6))
INPUT_SIZES = {"tiny": (100, 20, 200, 1), "large": (100_000, 50_000, 50_000, 365)}  # See `write_input_files`.
DAY_COUNT, USER_ID, BUDGET_S = 120, "heavy", 10
FAST_REPEAT_COUNT, SLOW_REPEAT_COUNT = 15, 0  # Numbers of timed warm calls.


def write_input_files(
    directory: Path, user_count: int, place_count: int, heavy_visit_count: int, tracked_day_count: int
) -> None:
    import numpy as np
    import polars as pl
    from simulated import FIRST_DAY, simulate_places, simulate_visits

    directory.mkdir(parents=True)
    centres = np.array(CITY_CENTRES)[np.arange(place_count) * len(CITY_CENTRES) // place_count]
    catalogue = simulate_places(place_count).with_columns(
        lat=pl.col("lat") - 40.4 + centres[:, 0], lon=pl.col("lon") + 3.7 + centres[:, 1]
    )
    catalogue.write_parquet(directory / "places.parquet")
    visits = simulate_visits(3 * user_count, user_count, place_count, range(DAY_COUNT))
    heavy_visits = simulate_visits(heavy_visit_count, 1, place_count, range(DAY_COUNT)).with_columns(
        user=pl.lit(USER_ID)
    )
    light_visits = visits.with_columns(user=pl.format("user-{}", pl.int_range(pl.len()).shuffle(0) // 3))
    pl.concat([light_visits, heavy_visits]).write_parquet(directory / "visits.parquet")
    minutes, rng = np.arange(tracked_day_count * 1440), np.random.default_rng(0)
    stops = catalogue["lat", "lon"].to_numpy()[
        rng.zipf(1.5, len(minutes) // 240) % (place_count // len(CITY_CENTRES))
    ]
    lat, lon = (stops[minutes // 240] + rng.normal(0, 1e-4, (len(minutes), 2))).T
    times = pl.lit(FIRST_DAY + timedelta(DAY_COUNT - tracked_day_count)) + pl.duration(
        minutes=pl.lit(minutes)
    )
    pl.select(user=pl.lit(USER_ID), time=times, lat=lat, lon=lon).write_parquet(directory / "fixes.parquet")


def build_row(row_type: str) -> dict[str, Any]:
    """Build a row with a new timestamp. A `late` visit precedes nearly all of the user's visits."""
    offset_s = time.time() % 80_000
    timestamp = {"late": 1_736_200_000}.get(row_type, 1_746_490_000) + offset_s
    location = {"lat": 40.4, "lon": -3.7} if row_type == "fix" else {"place": "place-1"}
    return {"user": USER_ID, "time": timestamp, **location}


def write_row_file(row_type: str) -> str:
    values_by_column = build_row(row_type)
    Path("row.csv").write_text(
        f"{','.join(values_by_column)}\n{','.join(map(str, values_by_column.values()))}\n"
    )
    return "row.csv"


def run_forecast(workspace: Any) -> None:
    import sojourn

    series = workspace.activity(resolution=6)
    sojourn.fit_forecaster(series, horizon=6, budget=timedelta(seconds=BUDGET_S)).predict(series)


def run_associations(workspace: Any) -> None:
    import sojourn

    sojourn.find_associations(workspace.activity(resolution=6))


def reset_directory(directory: str) -> str:
    """Delete `directory` if it exists, and return its name."""
    shutil.rmtree(directory, ignore_errors=True)
    return directory


def import_into_new_workspace(_: Any) -> None:
    import sojourn

    with sojourn.open(reset_directory("new")) as workspace:
        workspace.import_files("places.parquet", "visits.parquet", "fixes.parquet")


def run_stay_detection(_: Any) -> None:
    import sojourn

    sojourn.detect_stays("fixes.parquet")


class Feature(NamedTuple):
    repeat_count: int
    python_call: Callable[[Any], Any]
    command: Callable[[], str] | str | None
    request: Callable[[Any], Any] | str | None  # A string is the path of a GET request.


def build_insert_feature(row_type: str, path: str) -> Feature:
    return Feature(
        FAST_REPEAT_COUNT,
        lambda workspace: getattr(workspace, f"add_{path}")([build_row(row_type)]),
        lambda: f"import {write_row_file(row_type)}",
        lambda client: client.post(path, json=build_row(row_type)),
    )


def build_insert_then_query_feature(row_type: str) -> Feature:
    """Build a feature that inserts and then queries, because only the next query applies a write."""
    insert_feature = build_insert_feature(row_type, "visits")
    return insert_feature._replace(
        python_call=lambda workspace: (insert_feature.python_call(workspace), workspace.next_places(USER_ID)),
        command=None,
        request=lambda client: (
            insert_feature.request(client).raise_for_status() and client.get(f"users/{USER_ID}/next-places")
        ),
    )


FEATURES = {
    "next": Feature(
        FAST_REPEAT_COUNT,
        lambda workspace: workspace.next_places(USER_ID),
        f"next {USER_ID}",
        f"users/{USER_ID}/next-places",
    ),
    "next, new only": Feature(
        FAST_REPEAT_COUNT,
        lambda workspace: workspace.next_places(USER_ID, new_only=True),
        f"next {USER_ID} --new-only",
        f"users/{USER_ID}/next-places?new_only=true",
    ),
    "services": Feature(
        FAST_REPEAT_COUNT,
        lambda workspace: workspace.next_services(USER_ID),
        f"services {USER_ID}",
        f"users/{USER_ID}/next-services",
    ),
    "pins": Feature(
        FAST_REPEAT_COUNT,
        lambda workspace: workspace.pins(USER_ID),
        f"pins {USER_ID}",
        f"users/{USER_ID}/pins",
    ),
    "a day": Feature(
        FAST_REPEAT_COUNT, lambda workspace: workspace.day(USER_ID), None, f"users/{USER_ID}/timeline"
    ),
    "users": Feature(
        FAST_REPEAT_COUNT, lambda workspace: workspace.users("999"), "users 999", "users?search=999"
    ),
    "info": Feature(FAST_REPEAT_COUNT, lambda workspace: workspace.info(), "info", "info"),
    "visits to a file": Feature(
        3,
        lambda workspace: workspace.export("visits", "out.parquet", user=USER_ID),
        f"export visits --user {USER_ID} -o out.parquet",
        None,
    ),
    "stays from a file": Feature(3, run_stay_detection, "stays fixes.parquet -o out.parquet", None),
    "add a visit": build_insert_feature("visit", "visits"),
    "late visit, then next": build_insert_then_query_feature("late"),
    "add a fix": build_insert_feature("fix", "fixes"),
    "feedback": Feature(
        FAST_REPEAT_COUNT,
        lambda workspace: workspace.give_feedback(USER_ID, "category-1", accepted=True),
        f"feedback {USER_ID} --accept category-1",
        lambda client: client.post(
            "feedback", json={"user": USER_ID, "category": "category-1", "accepted": True}
        ),
    ),
    "all pins": Feature(1, lambda workspace: workspace.pins(), "pins -o out.parquet", None),
    "all next": Feature(
        SLOW_REPEAT_COUNT,
        lambda workspace: workspace.next_places_for_all(),
        "next --all -o out.parquet",
        None,
    ),
    "activity": Feature(
        1, lambda workspace: workspace.activity(resolution=6), "activity --resolution 6 -o out.parquet", None
    ),
    "forecast": Feature(
        SLOW_REPEAT_COUNT,
        run_forecast,
        f"forecast --resolution 6 --budget {BUDGET_S}s -o out.parquet",
        f"forecasts?resolution=6&budget_s={BUDGET_S}",
    ),
    "associations": Feature(
        SLOW_REPEAT_COUNT, run_associations, "associations --resolution 6", "associations?resolution=6"
    ),
    "import": Feature(
        SLOW_REPEAT_COUNT,
        import_into_new_workspace,
        lambda: f"import places.parquet visits.parquet fixes.parquet -w {reset_directory('new')}",
        None,
    ),
    "import again": Feature(
        SLOW_REPEAT_COUNT,
        lambda workspace: workspace.import_files("visits.parquet"),
        "import visits.parquet",
        lambda client: client.post("imports", content=Path("visits.parquet").read_bytes()),
    ),
    "train": Feature(
        SLOW_REPEAT_COUNT,
        lambda workspace: workspace.train(),
        "train",
        lambda client: client.post("trainings", json={}),
    ),
    "evaluate next": Feature(
        SLOW_REPEAT_COUNT,
        lambda workspace: workspace.evaluate(max_targets=2000),
        "evaluate next --max-targets 2000",
        "evaluations/next",
    ),
    "backup": Feature(
        1,
        lambda workspace: workspace.backup(reset_directory("new")),
        lambda: f"backup {reset_directory('new')}",
        None,
    ),
    "forget": Feature(
        1,
        lambda workspace: workspace.forget("user-1"),
        "forget user-2",
        lambda client: client.delete("users/user-3"),
    ),
}


def time_python_calls(feature: Feature) -> Measurements:
    import sojourn

    with sojourn.open("copy") as workspace:
        feature.python_call(workspace)
        first_seconds = time.perf_counter() - START_TIME
        warm_seconds = [
            measure_seconds(lambda: feature.python_call(workspace)) for _ in range(feature.repeat_count)
        ]
    return {"first": first_seconds} | ({"warm": median(warm_seconds)} if warm_seconds else {})


def run_command(arguments: str) -> None:
    command = [sys.executable, "-m", "sojourn", *arguments.split()]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"SOJOURN_WORKSPACE": "copy"})


def time_feature(name: str, client: Any) -> list[float | None]:
    feature = FEATURES[name]
    python_times, (_, _, arguments, request) = run_in_subprocess("interfaces.py", "--one", name), feature
    durations = [
        python_times["first"],
        python_times.get("warm"),
        arguments and measure_seconds(lambda: run_command(arguments() if callable(arguments) else arguments)),
    ]
    if request is None:
        return [*durations, None, None]
    client.get("info")  # Applies the writes of the Python and command-line runs before timing starts.
    first_seconds, *warm_seconds = (
        measure_seconds(
            lambda: (request(client) if callable(request) else client.get(request)).raise_for_status()
        )
        for _ in range(1 + feature.repeat_count)
    )
    return [*durations, first_seconds, median(warm_seconds) if warm_seconds else None]


def format_duration(duration_s: float | None) -> str:
    if duration_s is None:
        return ""
    return (
        f"{duration_s:.{int(duration_s < 10)}f} s"
        if duration_s >= 1
        else f"{duration_s * 1e3:.{int(duration_s < 0.01)}f} ms"
    )


def main(directory: Path, feature_names: list[str]) -> None:
    for size, counts in INPUT_SIZES.items():
        if not (directory / size).exists():
            write_input_files(directory / size, *counts)
        os.chdir(directory / size)
        if not Path("city").exists():
            run_command("import places.parquet visits.parquet fixes.parquet -w city")
            run_command("train -w city")
        shutil.copytree("city", reset_directory("copy"))
        print(f"\n| {size} | Python, first | Python, warm | Command | HTTP, first | HTTP, warm |")
        print("| --- " * 6 + "|")
        with start_server_with_client(Path("copy")) as client:
            for name in feature_names or FEATURES:
                print(
                    f"| {name} |",
                    " | ".join(map(format_duration, time_feature(name, client))),
                    "|",
                    flush=True,
                )


if __name__ == "__main__":
    if sys.argv[1] == "--one":
        print_measurements(time_python_calls(FEATURES[sys.argv[2]]))
    else:
        main(Path(sys.argv[1]).absolute(), sys.argv[2:])
