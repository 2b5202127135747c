from support import execute_sql
from traces import Trace

from sojourn.storage.dirty_markers import STAY_GRID

# The values of `stays.cell` in released workspaces. Changing them needs a migration.
STORED_CELLS = {
    (0.0, 0.0): 0,
    (48.855, 2.355): 175_860_235,
    (40.735, -73.995): 146_656_600,
    (-33.865, 151.205): -121_916_880,
    (-0.001, -0.001): -1,
    (90.0, 180.0): 324_018_000,
    (-90.0, -180.0): -323_982_000,
}


def test_stay_cell_ids_are_stable():
    assert STAY_GRID.compute_cells(*zip(*STORED_CELLS, strict=True)).tolist() == list(STORED_CELLS.values())


def test_a_derived_stay_stores_its_cell_id(empty_workspace, empty_location):
    empty_workspace.add_fixes(Trace(origin=(40.735, -73.995)).add_fix().add_stay(30).fixes)
    assert execute_sql(empty_location, "SELECT cell FROM stays") == [(STORED_CELLS[40.735, -73.995],)]


def test_neighbour_cells_wrap_around_the_first_column():
    expected = [row * 36_000 + column for row in (-1, 0, 1) for column in (0, 1, 35_999)]
    assert STAY_GRID.compute_neighbour_cells([0.001, 0.002], [0.001, 0.002]).tolist() == expected
