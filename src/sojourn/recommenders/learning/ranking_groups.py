"""Groups of candidates for listwise ranking, and their softmax loss."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import jit_kernel

Float32Array = NDArray[np.float32]


class RankingGroups(NamedTuple):
    """Rows in consecutive groups. The first row of each group is the positive.

    Negatives may be sampled. A row that was sampled with probability q has the logit offset -log q, which
    preserves the likelihood of the full group (McFadden 1978).
    """

    features: Float32Array
    logit_offsets: Float32Array
    group_sizes: NDArray[np.int64]


def compute_softmax(scores: NDArray[np.floating]) -> NDArray[np.float64]:
    probabilities: NDArray[np.float64] = np.exp(scores.astype(np.float64) - scores.max())
    probabilities /= probabilities.sum()
    return probabilities


@jit_kernel
def compute_softmax_loss(
    scores: Float32Array, group_sizes: NDArray[np.int64], gradient: Float32Array, hessian: Float32Array
) -> float:
    """Return the mean loss per group, and write each row's derivatives of its group's loss."""
    loss, start = 0.0, 0
    for size in group_sizes:
        max_score, total = scores[start], 0.0
        for row in range(start, start + size):
            max_score = max(max_score, scores[row])
        for row in range(start, start + size):
            gradient[row] = math.exp(scores[row] - max_score)
            total += gradient[row]
        for row in range(start, start + size):
            gradient[row] /= total
            hessian[row] = gradient[row] * (1 - gradient[row])
        gradient[start] -= 1
        loss += math.log(total) + max_score - scores[start]
        start += size
    return loss / len(group_sizes)


def compute_ranking_loss(scores: Float32Array, groups: RankingGroups) -> float:
    derivative_buffer = np.empty_like(scores)
    return compute_softmax_loss(
        scores + groups.logit_offsets, groups.group_sizes, derivative_buffer, derivative_buffer.copy()
    )
