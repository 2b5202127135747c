"""Compare the accuracy of stay-to-place matching with a nearest-place baseline, on simulated fixes."""

import tempfile

import numpy as np
import polars as pl

import sojourn
from sojourn.core import geo

MAX_NEAREST_DISTANCE_M = 100


def main() -> None:
    city = sojourn.simulate_city(people=0, phones=40, venues=2000, seed=1)
    with tempfile.TemporaryDirectory() as directory, sojourn.open(directory) as workspace:
        workspace.add(city)
        stays = workspace.stays().join(workspace.visits().select("visit", "confidence"), on="visit")
    stays_by_midpoint = stays.with_columns(
        midpoint=pl.col("start") + (pl.col("end") - pl.col("start")) / 2
    ).sort("midpoint")
    true_stops = city.stops.select("user", "start", true_place="place").sort("start")
    stays = stays_by_midpoint.join_asof(
        true_stops, left_on="midpoint", right_on="start", by="user", check_sortedness=False
    )

    stay_points, place_points = (
        geo.to_cartesian(table["lat"].to_numpy(), table["lon"].to_numpy()) for table in (stays, city.places)
    )
    distances_m = np.array([np.linalg.norm(place_points - point, axis=1) for point in stay_points])
    nearest_places = np.where(
        distances_m.min(axis=1) <= MAX_NEAREST_DISTANCE_M,
        city.places["place"].to_numpy()[distances_m.argmin(axis=1)],
        "stay:",
    )
    for name, places in (("Sojourn", stays["place"]), ("nearest place", pl.Series(nearest_places.tolist()))):
        is_correct = (places == stays["true_place"]) | (
            places.str.starts_with("stay:") & stays["true_place"].str.starts_with("home-")
        )
        print(f"{name}: {is_correct.mean():.3f} of {len(stays):,} simulated stays")
    print(f"Mean confidence: {stays['confidence'].mean():.3f}")


if __name__ == "__main__":
    main()
