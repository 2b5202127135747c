"""Heat-kernel graph wavelets as sparse matrices, from Chebyshev polynomials of the Laplacian."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

type SparseMatrix = Any  # A SciPy array in CSR form.

TOLERANCE = 1e-4
MAX_ENTRIES_PER_NODE = 128
NODES_PER_BLOCK = 256


def normalise_adjacency(adjacency: SparseMatrix) -> SparseMatrix:
    """Return D^-1/2 A D^-1/2 of the symmetrised graph. An isolated node gets a self-loop."""
    symmetric = (adjacency + adjacency.T) / 2
    symmetric = symmetric + sparse.diags_array((symmetric.sum(axis=1) == 0).astype(float))
    inverse_sqrt_degrees = sparse.diags_array(symmetric.sum(axis=1) ** -0.5)
    return sparse.csr_array(inverse_sqrt_degrees @ symmetric @ inverse_sqrt_degrees)


def compute_chebyshev_coefficients(scale: float, tolerance: float) -> NDArray[np.float64]:
    """Expand exp(-scale L) in I - L, whose spectrum lies in [-1, 1], to within `tolerance`."""
    orders = np.arange(int(4 * abs(scale)) + 30)
    coefficients: NDArray[np.float64] = 2 * np.exp(-scale) * special.iv(orders, scale)
    coefficients[0] /= 2
    remainders = np.abs(coefficients[::-1]).cumsum()[::-1]
    return coefficients[: max(int((remainders > tolerance).sum()), 2)]


def compute_wavelet(adjacency: SparseMatrix, scale: float) -> SparseMatrix:
    """Return exp(-scale L) without its entries of small magnitude. A negative `scale` gives the inverse."""
    normalised = normalise_adjacency(adjacency)
    coefficients = compute_chebyshev_coefficients(scale, TOLERANCE)
    identity = sparse.eye_array(normalised.shape[0], format="csr")
    blocks = []
    for start in range(0, normalised.shape[0], NODES_PER_BLOCK):
        previous_term = identity[start : start + NODES_PER_BLOCK]
        term = normalised[start : start + NODES_PER_BLOCK]
        total = coefficients[0] * previous_term + coefficients[1] * term
        for coefficient in coefficients[2:]:
            previous_term, term = (
                term,
                _drop_small_entries(2 * term @ normalised - previous_term, TOLERANCE / 100),
            )
            total = total + coefficient * term
        blocks.append(keep_top_k_per_row(_drop_small_entries(total, TOLERANCE), MAX_ENTRIES_PER_NODE))
    wavelet = sparse.vstack(blocks, format="csr")
    return sparse.csr_array(wavelet.multiply(wavelet.T != 0), dtype=np.float32)


def keep_top_k_per_row(matrix: SparseMatrix, max_entries: int) -> SparseMatrix:
    """Return a copy with only the `max_entries` entries of largest magnitude in each row."""
    matrix = sparse.csr_array(matrix, copy=True)
    for row in np.flatnonzero(np.diff(matrix.indptr) > max_entries):
        entries = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        entries[np.argpartition(np.abs(entries), -max_entries)[:-max_entries]] = 0
    matrix.eliminate_zeros()
    return matrix


def _drop_small_entries(matrix: SparseMatrix, min_magnitude: float) -> SparseMatrix:
    matrix.data[np.abs(matrix.data) < min_magnitude] = 0
    matrix.eliminate_zeros()
    return matrix
