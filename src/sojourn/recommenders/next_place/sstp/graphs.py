"""The graphs of nearby places and of similar users, each as a padded table of neighbours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

from sojourn.core import geo

MAX_USER_NEIGHBOURS = 32
MAX_VISITORS_PER_PLACE = 500  # Bounds the cost of the user similarity, which is quadratic in this.
USERS_PER_CHUNK = 500


def find_place_neighbours(
    places: NDArray[Any], neighbour_count: int, radius_m: float
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Find the nearest places within `radius_m` of each place.

    Returns:
        The neighbour indices, starting with the place itself, and their distances in kilometres, which are
            infinite for padding.
    """
    rows = np.arange(len(places))
    neighbours, distances_m = (
        np.tile(rows[:, None], neighbour_count + 1),
        np.full((len(places), neighbour_count + 1), np.inf),
    )
    distances_m[:, 0] = 0
    located_indices = rows[places["located"]]
    if len(located_indices):
        points = np.column_stack([places[axis][located_indices] for axis in "xyz"])
        distances, nearest_indices = KDTree(points).query(
            points, neighbour_count + 1, distance_upper_bound=geo.compute_chord_m(radius_m)
        )
        # With duplicate coordinates, a place is not always its own first result.
        other_columns = np.argsort(
            nearest_indices == np.arange(len(located_indices))[:, None], axis=1, kind="stable"
        )[:, :neighbour_count]
        distances_m[located_indices, 1:] = np.take_along_axis(distances, other_columns, 1)
        neighbours[located_indices, 1:] = np.append(located_indices, 0)[
            np.take_along_axis(nearest_indices, other_columns, 1)
        ]
    return neighbours, (distances_m / 1000).astype(np.float32)


def find_user_neighbours(
    users: NDArray[Any],
    places: NDArray[Any],
    user_count: int,
    min_similarity: float,
    friendships: NDArray[np.int64],
) -> NDArray[np.int64]:
    """List each user's friends, then the users with an overlap coefficient of at least `min_similarity`.

    `users` and `places` have one element per visit. User index 0 is the unknown user, and pads the result.
    """
    user_place_matrix = sparse.csr_array(
        (np.ones(len(users), np.float32), (users, places)), (user_count, places.max() + 1)
    )
    place_user_matrix = _select_top_k_per_row(user_place_matrix.T.tocsr(), MAX_VISITORS_PER_PLACE).sign()
    user_place_matrix, place_counts = user_place_matrix.sign(), np.diff(user_place_matrix.indptr)
    friends = sparse.csr_array(
        (np.full(len(friendships), 2.0), tuple(friendships.T)), (user_count, user_count)
    )
    table = np.zeros((user_count, MAX_USER_NEIGHBOURS), np.int64)
    for start in range(0, user_count, USERS_PER_CHUNK):
        shared_counts = (user_place_matrix[start : start + USERS_PER_CHUNK] @ place_user_matrix).tocoo()
        similarity = shared_counts.data.astype(np.float64) / np.minimum(
            place_counts[shared_counts.row + start], place_counts[shared_counts.col]
        )
        selection = (similarity >= min_similarity) & (shared_counts.row + start != shared_counts.col)
        similar_users = sparse.csr_array(
            (similarity[selection], (shared_counts.row[selection], shared_counts.col[selection])),
            shared_counts.shape,
        )
        top_neighbours = _select_top_k_per_row(
            similar_users + friends[start : start + USERS_PER_CHUNK], MAX_USER_NEIGHBOURS
        )
        rows = top_neighbours.tocoo().row
        table[start + rows, np.arange(top_neighbours.nnz) - top_neighbours.indptr[rows]] = (
            top_neighbours.indices
        )
    return table


def _select_top_k_per_row(matrix: Any, k: int) -> Any:
    """Keep the `k` largest entries of each row of a CSR matrix. Ties go to the lower column."""
    entries = matrix.tocoo()
    order = np.lexsort((entries.col, -entries.data, entries.row))
    selection = order[np.arange(len(order)) - matrix.indptr[entries.row[order]] < k]
    return sparse.csr_array(
        (entries.data[selection], (entries.row[selection], entries.col[selection])), matrix.shape
    )
