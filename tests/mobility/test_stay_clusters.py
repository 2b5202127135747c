from math import dist, inf

import numpy as np
import pytest

from sojourn.core.geo import to_cartesian
from sojourn.core.local_time import HOUR_US
from sojourn.mobility.stay_clusters import CLUSTER_RADIUS_M, cluster_stays
from sojourn.mobility.trajectory import STAY_DTYPE


@pytest.mark.parametrize("origin", [(40.7, -74.0), (-16.8, 180.0), (89.998, 10.0), (0.0, 0.0)])
def test_clustering_equals_brute_force(origin):
    rng, stays = np.random.default_rng(0), np.zeros(400, STAY_DTYPE)
    stays["start"] = stays["end"] = np.arange(400) * HOUR_US
    stays["lat"] = np.minimum(origin[0] + rng.normal(0, 0.002, 400), 90)
    stays["lon"] = (origin[1] + rng.normal(0, 0.002 / np.cos(np.radians(origin[0])), 400) + 180) % 360 - 180
    first_points, expected = [], []
    for point in to_cartesian(stays["lat"], stays["lon"]).tolist():
        distances = ((dist(point, other), index) for index, other in enumerate(first_points))
        distance_m, cluster_index = min(distances, default=(inf, 0))
        if distance_m > CLUSTER_RADIUS_M:
            cluster_index = len(first_points)
            first_points.append(point)
        expected.append(cluster_index)
    assert cluster_stays("ana", stays, stays["start"]).cluster_indices.tolist() == expected
