"""Radius search over the public places of the visit index."""

import numpy as np
from numpy.typing import NDArray

from sojourn.core.geo import Position, compute_distance_m
from sojourn.core.jit import jit_helper
from sojourn.core.spatial_grid import SpatialGrid, compute_search_window, find_run
from sojourn.index.index_arrays import IndexArrays
from sojourn.index.visibility import is_open_public_place

# Search time does not depend on `columns_per_degree`, because each grid row is read as one contiguous run.
# Snapshots store these cell ids.
PLACE_GRID = SpatialGrid(rows_per_degree=250, columns_per_degree=10_000, origin_lat=-90, origin_lon=-180)


@jit_helper
def find_public_places_within(
    index_arrays: IndexArrays, centre: Position, radius_m: float, output_buffer: NDArray[np.int32]
) -> int:
    """Find the open public places within `radius_m` of `centre`.

    Returns:
        The number of places. Their indices are written to `output_buffer` in grid order, up to its length.
    """
    cells, cell_places = index_arrays.cells, index_arrays.cell_places
    places, visit_counts = index_arrays.places, index_arrays.place_visit_counts
    window = compute_search_window(PLACE_GRID, centre.lat, centre.lon, radius_m)
    place_count = 0
    for run_index in range(window.run_count):
        start, stop = find_run(cells, window, run_index)
        for entry_index in range(start, stop):
            place_index = cell_places[entry_index]
            if (
                is_open_public_place(places[place_index], visit_counts[place_index])
                and compute_distance_m(centre, places[place_index]) <= radius_m
            ):
                if place_count < len(output_buffer):
                    output_buffer[place_count] = place_index
                place_count += 1
    return place_count
