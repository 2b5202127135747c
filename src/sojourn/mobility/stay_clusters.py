"""Clustering of a user's stays into personal places of bounded size, whose ids later stays cannot change."""

from collections import defaultdict
from dataclasses import dataclass
from hashlib import blake2b
from math import dist, inf

import numpy as np
from numpy.typing import NDArray

from sojourn.core import geo, local_time
from sojourn.core.local_time import DAY_US, HOUR_US, MINUTE_US
from sojourn.core.spatial_grid import SpatialGrid, compute_search_window, find_run
from sojourn.core.tables import PERSONAL_PLACE_PREFIX
from sojourn.mobility.trajectory import StayArray

CLUSTER_RADIUS_M = 75.0
CLUSTER_GRID = SpatialGrid(rows_per_degree=500, columns_per_degree=10_000)
MAX_CENTROID_STAYS = 10  # Later stays do not move a cluster's centroid.
HOME_LABEL, WORK_LABEL = "home", "work"
NIGHT_HOURS = (0, 5)
WORK_HOURS = (9, 17)
MIN_LABEL_DAYS = 3
MIN_HOURS_PER_DAY = 2.5


def compute_stay_id(user: str, start: int) -> str:
    return blake2b(f"{user}\n{start}".encode(), digest_size=8).hexdigest()


@dataclass
class StayClusters:
    cluster_indices: NDArray[np.int64]
    place_ids: list[str]
    positions: list[tuple[float, float]]
    labels: dict[int, str]
    night_counts: NDArray[np.int64]


def compute_local_start_times(stays: StayArray) -> NDArray[np.int64]:
    """Compute each stay's start in the wall-clock time of its position, in microseconds."""
    rows = stays[["start", "lat", "lon"]].tolist()
    return np.array(
        [
            start + local_time.get_utc_offset_us(start, local_time.find_timezone_name(lat, lon))
            for start, lat, lon in rows
        ],
        np.int64,
    )


def cluster_stays(user: str, stays: StayArray, local_start_times: NDArray[np.int64]) -> StayClusters:
    """Cluster the stays, and label the home and work clusters.

    In time order, each stay joins the cluster whose first stay is nearest, if that is within
    `CLUSTER_RADIUS_M`. Otherwise it starts a new cluster.
    """
    points = geo.to_cartesian(stays["lat"], stays["lon"])
    cluster_indices, members = _assign_clusters(stays, points.tolist())
    place_ids = [
        PERSONAL_PLACE_PREFIX + compute_stay_id(user, int(stays["start"][stay_indices[0]]))
        for stay_indices in members
    ]
    positions = [
        geo.from_cartesian(points[stay_indices[:MAX_CENTROID_STAYS]].mean(axis=0)) for stay_indices in members
    ]
    local_end_times = local_start_times + stays["end"] - stays["start"]
    night_counts = _count_days_present(
        cluster_indices, local_start_times, local_end_times, NIGHT_HOURS, weekdays_only=False
    )
    workday_counts = _count_days_present(
        cluster_indices, local_start_times, local_end_times, WORK_HOURS, weekdays_only=True
    )
    labels = dict.fromkeys(_select_dominant_clusters(night_counts), HOME_LABEL)
    workday_counts[list(labels)] = 0
    return StayClusters(
        cluster_indices,
        place_ids,
        positions,
        labels | dict.fromkeys(_select_dominant_clusters(workday_counts), WORK_LABEL),
        night_counts,
    )


def _assign_clusters(
    stays: StayArray, points: list[list[float]]
) -> tuple[NDArray[np.int64], list[list[int]]]:
    """Return each stay's cluster index and each cluster's stay indices. `points` are Cartesian positions."""
    cells = CLUSTER_GRID.compute_cells(stays["lat"], stays["lon"])
    order = np.argsort(cells)
    sorted_cells, cell_stays = cells[order].tolist(), order.tolist()
    # The distance and index of each stay's nearest cluster so far. Only a cluster's first stay searches.
    nearest_clusters = [(inf, 0)] * len(stays)
    members: list[list[int]] = []
    for stay_index, (lat, lon) in enumerate(stays[["lat", "lon"]].tolist()):
        distance_m, cluster_index = nearest_clusters[stay_index]
        if distance_m <= CLUSTER_RADIUS_M:
            members[cluster_index].append(stay_index)
            continue
        window = compute_search_window(CLUSTER_GRID, lat, lon, CLUSTER_RADIUS_M)
        for run_index in range(window.run_count):
            start, stop = find_run(sorted_cells, window, run_index)
            for other_index in cell_stays[start:stop]:
                if other_index > stay_index:
                    candidate = dist(points[other_index], points[stay_index]), len(members)
                    nearest_clusters[other_index] = min(nearest_clusters[other_index], candidate)
        nearest_clusters[stay_index] = 0.0, len(members)
        members.append([stay_index])
    return np.array([cluster_index for _, cluster_index in nearest_clusters], np.int64), members


def _count_days_present(
    cluster_indices: NDArray[np.int64],
    local_start_times: NDArray[np.int64],
    local_end_times: NDArray[np.int64],
    hour_range: tuple[int, int],
    *,
    weekdays_only: bool,
) -> NDArray[np.int64]:
    """Count, per cluster, the days with at least `MIN_HOURS_PER_DAY` spent there within `hour_range`."""
    durations: dict[tuple[int, int], int] = defaultdict(int)
    for cluster_index, start, end in zip(
        cluster_indices.tolist(), local_start_times.tolist(), local_end_times.tolist(), strict=True
    ):
        for day in range(start // DAY_US, end // DAY_US + 1):
            if (
                not weekdays_only
                or local_time.compute_week_minute(day * DAY_US, "UTC") < 5 * DAY_US // MINUTE_US
            ):
                durations[cluster_index, day] += max(
                    min(end, day * DAY_US + hour_range[1] * HOUR_US)
                    - max(start, day * DAY_US + hour_range[0] * HOUR_US),
                    0,
                )
    qualifying_clusters = [
        cluster_index
        for (cluster_index, _), duration in durations.items()
        if duration >= MIN_HOURS_PER_DAY * HOUR_US
    ]
    return np.bincount(
        np.array(qualifying_clusters, np.int64), minlength=int(cluster_indices.max(initial=-1)) + 1
    )


def _select_dominant_clusters(day_counts: NDArray[np.int64]) -> list[int]:
    """Select the clusters with at least half the maximum count. A user may relocate, or have two homes."""
    return list(np.flatnonzero(day_counts >= max(day_counts.max(initial=0) / 2, MIN_LABEL_DAYS)).tolist())
