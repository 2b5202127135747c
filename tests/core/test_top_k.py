"""Each top-k function agrees with a full sort."""

import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sojourn.core.top_k import TOP_K_ENTRY_DTYPE, find_nth_highest, insert_top_k, select_top_k


@numba.njit
def insert_scores(entries, scores):
    size = 0
    for index, score in enumerate(scores):
        size = insert_top_k(entries, size, index, score, -index)
    return entries[:size]


@numba.njit
def find_nth_highest_compiled(scores, n):
    return find_nth_highest(scores, n)


@given(st.lists(st.integers(1, 9), max_size=40), st.integers(1, 12))
def test_top_k_equals_the_head_of_a_sort(scores, k):
    expected = sorted(range(len(scores)), key=lambda index: (scores[index], index), reverse=True)[:k]
    score_array, indices = np.array(scores, float), np.arange(len(scores))
    assert insert_scores(np.zeros(k, TOP_K_ENTRY_DTYPE), score_array)["id"].tolist() == expected
    assert select_top_k(score_array, -indices, k).tolist() == expected
    assert select_top_k(score_array, indices, k, indices[::-1]).tolist() == expected
    expected_score = scores[expected[-1]] if len(scores) >= k else 0
    assert find_nth_highest_compiled(np.array(scores, np.float32), k) == expected_score
