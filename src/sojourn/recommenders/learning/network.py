"""A small dense network in NumPy that scores rows.

Feature effects are mostly multiplicative, which a network on log-scaled features learns from far fewer
examples than trees need.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.core import progress
from sojourn.core.artifacts import NamedArrays
from sojourn.recommenders.learning.binary_classification import compute_sigmoid
from sojourn.recommenders.learning.ranking_groups import Float32Array, RankingGroups, compute_softmax_loss

LEARNING_RATE = 0.006
MIN_TRAINING_STEPS = 300
ROWS_PER_CHUNK = 4096  # Fits in the CPU cache.


# Maps a batch's row indices, group sizes and scores to the gradient of the loss per row.
GradientFunction = Callable[[NDArray[np.int64], NDArray[np.int64], Float32Array], Float32Array]


class NetworkConfig(NamedTuple):
    hidden_sizes: tuple[int, ...] = (128, 48)
    epochs: int = 5
    groups_per_step: int = 192
    weight_decay: float = 0.15


@dataclass
class DenseNetwork:
    weights: list[Float32Array]
    biases: list[Float32Array]

    def compute_scores(self, inputs: Float32Array) -> Float32Array:
        starts = range(0, max(len(inputs), 1), ROWS_PER_CHUNK)
        return np.concatenate(
            [self.compute_activations(inputs[row : row + ROWS_PER_CHUNK])[-1] for row in starts]
        ).ravel()

    def compute_activations(self, inputs: Float32Array) -> list[Float32Array]:
        """Return `inputs`, followed by each layer's outputs."""
        activations = [inputs]
        for weights, biases in zip(self.weights, self.biases, strict=True):
            outputs = activations[-1] @ weights
            outputs += biases
            if weights is not self.weights[-1]:
                np.maximum(outputs, 0, out=outputs)
            activations.append(outputs)
        return activations

    def compute_gradients(
        self, activations: list[Float32Array], score_gradient: Float32Array
    ) -> list[Float32Array]:
        """Back-propagate `score_gradient`. The gradients are in the order of `weights + biases`."""
        weight_gradients: list[Float32Array] = []
        bias_gradients: list[Float32Array] = []
        output_gradient, ones = score_gradient[:, None], np.ones_like(score_gradient)
        for depth in reversed(range(len(self.weights))):
            weight_gradients.insert(0, activations[depth].T @ output_gradient)
            bias_gradients.insert(0, ones @ output_gradient)
            if depth:
                output_gradient = np.dot(output_gradient, self.weights[depth].T)
                output_gradient *= activations[depth] > 0
        return weight_gradients + bias_gradients

    def to_arrays(self) -> NamedArrays:
        parameters = {"weights": self.weights, "biases": self.biases}
        return {
            f"{name}{depth}": array for name in parameters for depth, array in enumerate(parameters[name])
        }

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> Self:
        depths = range(sum(name.startswith("weights") for name in arrays))
        return cls(*([arrays[f"{name}{depth}"] for depth in depths] for name in ("weights", "biases")))


def _iter_batches(
    group_sizes: NDArray[np.int64], step_count: int, groups_per_step: int, rng: np.random.Generator
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Yield the row indices and group sizes of each batch."""
    starts = np.cumsum(group_sizes) - group_sizes
    epochs = math.ceil(step_count * groups_per_step / len(group_sizes))
    order = np.concatenate([rng.permutation(len(group_sizes)) for _ in range(epochs)])
    for group_indices in order[: step_count * groups_per_step].reshape(step_count, -1):
        batch_sizes = group_sizes[group_indices]
        shifts = starts[group_indices] - (np.cumsum(batch_sizes) - batch_sizes)
        yield np.repeat(shifts, batch_sizes) + np.arange(batch_sizes.sum()), batch_sizes


def fit_ranking_network(
    groups: RankingGroups, config: NetworkConfig, rng: np.random.Generator
) -> DenseNetwork:
    def compute_gradient(
        rows: NDArray[np.int64], group_sizes: NDArray[np.int64], scores: Float32Array
    ) -> Float32Array:
        gradient, unused_hessian = np.empty_like(scores), np.empty_like(scores)
        compute_softmax_loss(scores + groups.logit_offsets[rows], group_sizes, gradient, unused_hessian)
        return gradient

    return _fit_network(groups.features, groups.group_sizes, compute_gradient, config, rng)


def fit_binary_network(
    features: Float32Array, labels: NDArray[np.bool_], config: NetworkConfig, rng: np.random.Generator
) -> DenseNetwork:
    """Fit a network whose scores are the log odds of `labels`."""

    def compute_gradient(
        rows: NDArray[np.int64], group_sizes: NDArray[np.int64], scores: Float32Array
    ) -> Float32Array:
        return (compute_sigmoid(scores) - labels[rows]).astype(np.float32)

    return _fit_network(features, np.ones(len(labels), np.int64), compute_gradient, config, rng)


def _fit_network(
    features: Float32Array,
    group_sizes: NDArray[np.int64],
    compute_gradient: GradientFunction,
    config: NetworkConfig,
    rng: np.random.Generator,
) -> DenseNetwork:
    """Train on scaled features with AdamW, a warm-up and a linear decay of the learning rate to zero."""
    shapes = list(pairwise((features.shape[1], *config.hidden_sizes, 1)))
    network = DenseNetwork(
        weights=[rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for shape in shapes],
        biases=[np.zeros(width, np.float32) for _, width in shapes],
    )
    parameters = network.weights + network.biases
    first_moments, second_moments = ([np.zeros_like(parameter) for parameter in parameters] for _ in range(2))
    step_count = max(config.epochs * len(group_sizes) // config.groups_per_step, MIN_TRAINING_STEPS)
    with progress.track_step("Training the network", step_count) as advance:
        for step, (rows, batch_sizes) in enumerate(
            _iter_batches(group_sizes, step_count, config.groups_per_step, rng), 1
        ):
            activations = network.compute_activations(features.take(rows, axis=0))
            score_gradient = compute_gradient(rows, batch_sizes, activations[-1].ravel())
            learning_rate = LEARNING_RATE * min(step / 50, 1 - step / (step_count + 1))
            bias_correction = math.sqrt(1 - 0.99**step) / (1 - 0.9**step)
            gradients = network.compute_gradients(activations, score_gradient)
            for parameter, gradient, first_moment, second_moment in zip(
                parameters, gradients, first_moments, second_moments, strict=True
            ):
                first_moment += 0.1 * (gradient - first_moment)
                second_moment += 0.01 * (gradient * gradient - second_moment)
                parameter *= 1 - learning_rate * config.weight_decay
                parameter -= learning_rate * bias_correction * first_moment / (np.sqrt(second_moment) + 1e-4)
            advance(1)
    return network
