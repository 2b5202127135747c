"""A latitude-longitude grid for neighbourhood searches.

Cells are numbered from west to east within a row, and rows from south to north. In a sorted array of cell
ids, the part of a row that a circle covers is therefore one contiguous run, or two across longitude 180.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sojourn.core.geo import METRES_PER_DEGREE
from sojourn.core.jit import jit_helper

SortedCells = NDArray[np.int64] | list[int]


class SpatialGrid(NamedTuple):
    """The cell size, and the south-west corner of cell 0 in degrees."""

    rows_per_degree: int
    columns_per_degree: int
    origin_lat: int = 0
    origin_lon: int = 0

    def compute_cells(self, lat: ArrayLike, lon: ArrayLike) -> NDArray[np.int64]:
        """Compute the cell id of each position."""
        column_count = 360 * self.columns_per_degree
        rows = np.floor((np.asarray(lat) - self.origin_lat) * self.rows_per_degree).astype(np.int64)
        columns = np.floor((np.asarray(lon) - self.origin_lon) * self.columns_per_degree).astype(np.int64)
        return np.asarray(rows * column_count + columns % column_count)

    def compute_neighbour_cells(self, lat: ArrayLike, lon: ArrayLike) -> NDArray[np.int64]:
        """Compute the sorted, distinct cell ids in the 3 x 3 blocks around the positions."""
        column_count, offsets = 360 * self.columns_per_degree, (-1, 0, 1)
        rows, columns = np.divmod(np.unique(self.compute_cells(lat, lon)), column_count)
        return np.unique(
            [
                (rows + row_offset) * column_count + (columns + column_offset) % column_count
                for row_offset in offsets
                for column_offset in offsets
            ]
        )


class SearchWindow(NamedTuple):
    """The rectangle of cells that covers a circle."""

    column_count: int  # The number of columns in the grid, not in the window.
    first_row: int
    first_column: int
    stop_column: int  # Exceeds `column_count` if the window wraps around.
    run_count: int


@jit_helper
def compute_search_window(grid: SpatialGrid, lat: float, lon: float, radius_m: float) -> SearchWindow:
    """Compute the window that covers a circle, with a margin of 1% on `radius_m`."""
    column_count = 360 * grid.columns_per_degree
    half_height = 1.01 * radius_m / METRES_PER_DEGREE
    longitude_scale = math.cos(math.radians(min(abs(lat) + half_height, 90.0)))
    half_width = min(half_height / max(longitude_scale, 1e-9), 180.0)
    first_column = math.floor((lon - grid.origin_lon - half_width) * grid.columns_per_degree) % column_count
    stop_column = first_column + min(int(2 * half_width * grid.columns_per_degree) + 2, column_count)
    first_row = math.floor((lat - grid.origin_lat - half_height) * grid.rows_per_degree)
    last_row = math.floor((lat - grid.origin_lat + half_height) * grid.rows_per_degree)
    run_count = (last_row - first_row + 1) * (2 if stop_column > column_count else 1)
    return SearchWindow(column_count, first_row, first_column, stop_column, run_count)


@jit_helper
def find_run(cells: SortedCells, window: SearchWindow, run_index: int) -> tuple[int, int]:
    """Find one contiguous run of the entries inside a window.

    Args:
        cells: The cell id of each entry, in ascending order.
        window: The cells to search.
        run_index: A value in `range(window.run_count)`. Runs are ordered from south to north, then eastwards.

    Returns:
        The start and stop indices in `cells`. The caller must still test each entry's distance.
    """
    row_offset, first_column, stop_column = run_index, window.first_column, window.stop_column
    if stop_column > window.column_count:
        row_offset = run_index // 2
        if run_index % 2:
            first_column, stop_column = 0, stop_column - window.column_count
        else:
            stop_column = window.column_count
    row_start = (window.first_row + row_offset) * window.column_count
    start = stop = _find_lower_bound(cells, row_start + first_column)
    while stop < len(cells) and cells[stop] < row_start + stop_column:
        stop += 1
    return start, stop


@jit_helper
def _find_lower_bound(cells: SortedCells, cell: int) -> int:
    low, high = 0, len(cells)
    while low < high:
        middle = (low + high) // 2
        if cells[middle] < cell:
            low = middle + 1
        else:
            high = middle
    return low
