import numba
import numpy as np
import pytest

from sojourn.core.geo import get_position
from sojourn.index.place_grid import PLACE_GRID, find_public_places_within
from sojourn.index.place_table import CatalogueColumns
from sojourn.index.visit_index import VisitIndex


@numba.njit
def find_places(index_arrays, centre_index, radius_m):
    output_buffer = np.empty(len(index_arrays.places), np.int32)
    centre = get_position(index_arrays.places[centre_index])
    return output_buffer[: find_public_places_within(index_arrays, centre, radius_m, output_buffer)]


@pytest.mark.parametrize("origin", [(40.7, -74.0), (-16.8, 179.999), (89.98, 10.0), (0.0, 0.001)])
def test_radius_search_equals_brute_force(origin):
    rng, index = np.random.default_rng(0), VisitIndex()
    lat = np.minimum(origin[0] + rng.normal(0, 0.02, 400), 90)
    lon = (origin[1] + rng.normal(0, 0.02 / np.cos(np.radians(origin[0])), 400) + 180) % 360 - 180
    place_indices, nulls = np.arange(400), [None] * 400
    ids, is_private = list(map(str, place_indices)), place_indices % 10 == 0
    index.apply_catalogue(
        CatalogueColumns(ids, lat.tolist(), lon.tolist(), nulls, nulls, is_private.tolist(), nulls)
    )
    points = np.column_stack([index.places.records[axis][:400] for axis in "xyz"])
    for centre_index, radius_m in enumerate((100.0, 900.0, 3000.0, 20_000.0)):
        is_inside = np.linalg.norm(points - points[centre_index], axis=1) <= radius_m
        expected = place_indices[is_inside & ~is_private].tolist()
        assert sorted(find_places(index.index_arrays, centre_index, radius_m)) == expected


def test_cell_ids_stored_in_snapshots_are_stable():
    cells = PLACE_GRID.compute_cells([-90.0, 40.75, 0.0], [-180.0, -73.5, 180.0])
    assert cells.tolist() == [0, 117_674_265_000, 81_000_000_000]
