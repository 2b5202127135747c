"""Boosted trees, trained by LightGBM and stored as arrays, so that inference does not need LightGBM."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core import progress
from sojourn.core.dependencies import load_lightgbm
from sojourn.core.jit import jit_helper, jit_kernel
from sojourn.recommenders.learning.ranking_groups import Float32Array, RankingGroups, compute_softmax_loss

ROWS_PER_CHUNK, SIMD_LANE_COUNT = 256, 32
BOOSTING_ROUNDS = 20
LIGHTGBM_PARAMETERS = {
    "learning_rate": 0.15,
    "num_leaves": 48,
    "feature_fraction": 0.35,
    "max_bin": 63,
    "lambda_l2": 30.0,
    "min_data_in_leaf": 100,
    "bin_construct_sample_cnt": 50_000,
    "enable_bundle": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class TreeEnsemble(NamedTuple):
    """The nodes of all trees. A leaf has the split feature -1, and its score as its value."""

    roots: NDArray[np.int32]
    split_features: NDArray[np.int32]
    node_values: NDArray[np.float64]  # For an internal node, the maximum value that goes left.
    left_children: NDArray[np.int32]  # The right child is at the next index. A leaf points to itself.


@jit_kernel
def add_tree_scores(trees: TreeEnsemble, rows: Float32Array, scores: Float32Array) -> None:
    """Add each row's leaf values to `scores`.

    Every split is evaluated for all rows without branching, which is faster than traversal for small
    trees.
    """
    roots, split_features, node_values, left_children = trees
    # The padding avoids cache conflicts between columns.
    columns = np.zeros((rows.shape[1], ROWS_PER_CHUNK + SIMD_LANE_COUNT), np.float32)
    nodes, stack = np.empty(ROWS_PER_CHUNK, np.int32), np.empty(len(left_children) + 1, np.int32)
    for start in range(0, len(rows), ROWS_PER_CHUNK):
        row_count = min(ROWS_PER_CHUNK, len(rows) - start)
        padded_count = (row_count + SIMD_LANE_COUNT - 1) // SIMD_LANE_COUNT * SIMD_LANE_COUNT
        for row in range(row_count):
            for feature in range(rows.shape[1]):
                columns[feature, row] = rows[start + row, feature]
        for root in roots:
            for row in range(padded_count):
                nodes[row] = root
            stack[0], stack_size = root, 1
            while stack_size:
                stack_size -= 1
                node, left = stack[stack_size], left_children[stack[stack_size]]
                if split_features[node] < 0:
                    continue
                # 32-bit operands maximise the number of rows per SIMD instruction.
                column, threshold, left_offset = (
                    np.uint32(split_features[node]),
                    _round_down_to_float32(node_values[node]),
                    np.int32(left - node),
                )
                for row in range(padded_count):
                    child_offset = np.int32(left_offset + np.int32(columns[column, row] > threshold))
                    nodes[row] += np.int32(nodes[row] == node) * child_offset
                stack[stack_size], stack[stack_size + 1], stack_size = left, left + 1, stack_size + 2
            for row in range(row_count):
                scores[np.uint64(start + row)] += node_values[np.uint32(nodes[row])]


@jit_helper
def _round_down_to_float32(value: float) -> Any:
    rounded = np.float32(value)
    return np.nextafter(rounded, np.float32(-np.inf)) if rounded > value else rounded


def flatten_booster(booster: Any) -> TreeEnsemble:
    """Convert a LightGBM booster whose features are numeric and never missing."""
    nodes = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    roots, left_children = np.arange(len(nodes), dtype=np.int32), []
    for index, node in enumerate(nodes):
        left_children.append(len(nodes) if "split_feature" in node else index)
        if "split_feature" in node:
            nodes.extend((node["left_child"], node["right_child"]))
    return TreeEnsemble(
        roots=roots,
        split_features=np.array([node.get("split_feature", -1) for node in nodes], np.int32),
        node_values=np.array([node.get("threshold", node.get("leaf_value")) for node in nodes], np.float64),
        left_children=np.array(left_children, np.int32),
    )


def fit_residual_trees(groups: RankingGroups, initial_scores: Float32Array, seed: int) -> TreeEnsemble:
    """Fit trees that correct the residuals of `initial_scores`."""
    lightgbm = load_lightgbm()
    base_logits = initial_scores + groups.logit_offsets
    gradient, hessian = np.empty((2, len(base_logits)), np.float32)

    def compute_objective(scores: NDArray[np.float64], _: object) -> tuple[Float32Array, Float32Array]:
        compute_softmax_loss(base_logits + scores.astype(np.float32), groups.group_sizes, gradient, hessian)
        return gradient, hessian

    with progress.track_step("Growing trees", BOOSTING_ROUNDS) as advance:
        parameters = LIGHTGBM_PARAMETERS | {"objective": compute_objective, "seed": seed}
        dataset = lightgbm.Dataset(groups.features)
        booster = lightgbm.train(parameters, dataset, BOOSTING_ROUNDS, callbacks=[lambda _: advance(1)])
    return flatten_booster(booster)
