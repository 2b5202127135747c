"""Training and inference for ST-GWNN, the spatio-temporal graph wavelet neural network."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from sojourn.core import progress
from sojourn.core.artifacts import NamedArrays, from_json_array, to_json_array
from sojourn.core.dependencies import resolve_device
from sojourn.timeseries.activity.frequency import IntArray
from sojourn.timeseries.activity.series_matrix import FloatArray
from sojourn.timeseries.forecast.batching import BatchBuilder, SeriesScaler
from sojourn.timeseries.forecast.inputs import ForecastConfig, ForecastInputs
from sojourn.timeseries.forecast.model import (
    TrainingSet,
    compute_mean_loss,
    deserialise_sparse_matrix,
    serialise_sparse_matrix,
)
from sojourn.timeseries.forecast.network import (
    ROWS_PER_MICROBATCH,
    WINDOW_STEPS,
    NetworkShape,
    StgwnnNetwork,
    run_training_step,
)
from sojourn.timeseries.forecast.wavelets import SparseMatrix, compute_wavelet, normalise_adjacency

HIDDEN_CHANNELS, BOTTLENECK_CHANNELS = 32, 16
WAVELET_SCALE = 0.8
MAX_ORIGINS_PER_SAMPLE = 4  # Consecutive origins share most of their window, which saves computation.
ROWS_PER_BATCH = 400  # Nodes times samples.
MAX_TARGETS_PER_SAMPLE = 1_000_000  # Bounds the memory of a sample.
LEARNING_RATE, WEIGHT_DECAY = 4e-3, 0.3
REFIT_FRACTION = 0.3
MAX_EPOCHS = 10  # More epochs overfit.
MIN_STEP_LIMIT = 200  # The epoch limit never reduces the step count below this.
VALIDATION_COUNT = 6
CHECKPOINT_LOSS_TOLERANCE = 1.05  # Early validation losses are noisy, so later checkpoints are preferred.
MAX_VALIDATION_ROWS = 20_000
CUDA_SPEEDUP = 5  # A conservative estimate. The deadline bounds the cost of an overestimate.


def compute_wavelet_basis(graph: SparseMatrix) -> list[SparseMatrix]:
    return [
        compute_wavelet(graph, WAVELET_SCALE),
        compute_wavelet(graph, -WAVELET_SCALE),
        normalise_adjacency(graph),
    ]


class StgwnnModel:
    name: ClassVar[str] = "stgwnn"

    _network: StgwnnNetwork
    _scaler: SeriesScaler
    _bases: list[list[SparseMatrix]]
    _best_step_count: int

    def __init__(
        self, config: ForecastConfig, *, ablated_component: str | None = None, device: str | None = None
    ) -> None:
        self._config, self._ablated_component, self._device = (
            config,
            ablated_component,
            resolve_device(device),
        )

    def fit(self, training_set: TrainingSet) -> None:
        self._scaler = SeriesScaler.fit(training_set.training_values)
        self._bases = [compute_wavelet_basis(graph) for graph in training_set.graphs]
        sample = self._create_batch_builder(training_set.inputs).build_batch(
            np.array([training_set.first_origin])
        )
        feature_counts = sample.past_features.shape[-1], sample.future_features.shape[-1]
        shape = NetworkShape(
            len(self._config.nodes),
            self._config.horizon,
            *feature_counts,
            HIDDEN_CHANNELS,
            BOTTLENECK_CHANNELS,
            self._ablated_component,
        )
        self._build_network(shape, training_set.seed)
        self._train_network(
            training_set,
            round((1 - REFIT_FRACTION) * self._estimate_step_budget(training_set)),
            LEARNING_RATE,
        )

    def refit(self, training_set: TrainingSet) -> None:
        self._train_network(
            training_set,
            round(self._best_step_count * REFIT_FRACTION / (1 - REFIT_FRACTION)),
            LEARNING_RATE / 2,
        )

    def predict(self, inputs: ForecastInputs, origins: IntArray) -> FloatArray:
        batch_builder, changes = self._create_batch_builder(inputs), []
        batch_size = max(4 * ROWS_PER_MICROBATCH // (WINDOW_STEPS * len(self._config.nodes)), 1)
        with torch.inference_mode():
            for start in range(0, len(origins), batch_size):
                batch = batch_builder.build_batch(origins[start : start + batch_size])
                output = self._network(batch.past_features, batch.future_features)
                changes.append(output[0].permute(1, 2, 0).cpu().numpy())
        forecasts: FloatArray = (
            inputs.imputed_values[origins - 1, None] + np.concatenate(changes) * self._scaler.scales
        )
        return forecasts

    def to_arrays(self) -> NamedArrays:
        arrays = {
            f"network.{name}": tensor.cpu().numpy() for name, tensor in self._network.state_dict().items()
        }
        for interval, basis in enumerate(self._bases):
            for index, matrix in enumerate(basis):
                arrays |= serialise_sparse_matrix(f"basis{interval}.{index}", matrix)
        return arrays | vars(self._scaler) | {"shape": to_json_array(asdict(self._network.shape))}

    @classmethod
    def from_arrays(cls, config: ForecastConfig, arrays: NamedArrays) -> Self:
        model = cls(config)
        model._scaler = SeriesScaler(arrays["global_moments"], arrays["scales"])
        intervals = range(len(arrays["network.blocks.0.spatial.interval_scores"]))
        model._bases = [
            [deserialise_sparse_matrix(f"basis{interval}.{index}", arrays) for index in range(3)]
            for interval in intervals
        ]
        model._build_network(NetworkShape(**from_json_array(arrays["shape"])), 0)
        names = model._network.state_dict()
        model._network.load_state_dict({name: torch.tensor(arrays[f"network.{name}"]) for name in names})
        return model

    def _build_network(self, shape: NetworkShape, seed: int) -> None:
        with torch.random.fork_rng(devices=[]):  # Preserve the caller's RNG state.
            torch.default_generator.manual_seed(seed)
            self._network = StgwnnNetwork(shape, self._bases).to(self._device)

    def _create_batch_builder(self, inputs: ForecastInputs) -> BatchBuilder:
        return BatchBuilder(inputs, self._config, self._scaler, self._device)

    def _compute_origins_per_sample(self) -> int:
        return int(
            np.clip(
                MAX_TARGETS_PER_SAMPLE // (len(self._config.nodes) * self._config.horizon),
                1,
                MAX_ORIGINS_PER_SAMPLE,
            )
        )

    def _compute_batch_size(self) -> int:
        return int(np.clip(round(ROWS_PER_BATCH / len(self._config.nodes)), 1, 32))

    def _estimate_step_budget(self, training_set: TrainingSet) -> int:
        """Estimate the step count from the measured single-core cost per node, lead and graph entry."""
        node_count, batch_size = len(self._config.nodes), self._compute_batch_size()
        entries_per_node = sum(matrix.nnz for basis in self._bases for matrix in basis) / node_count
        step_cost_us = 4000 + node_count * batch_size * (
            30 + 0.4 * self._config.horizon + 0.05 * entries_per_node
        )
        speedup = CUDA_SPEEDUP if self._device.type == "cuda" else 1
        max_steps = max(
            MAX_EPOCHS
            * (training_set.observed_end - training_set.first_origin)
            / (batch_size * self._compute_origins_per_sample()),
            MIN_STEP_LIMIT,
        )
        return max(int(min(speedup * training_set.budget_s * 1e6 / step_cost_us, max_steps)), 3)

    def _train_network(self, training_set: TrainingSet, step_count: int, learning_rate: float) -> None:
        """Train the network. With held-out rows, restore the latest checkpoint close to the minimum loss."""
        network, batch_builder = self._network, self._create_batch_builder(training_set.inputs)
        optimiser = torch.optim.AdamW(
            network.parameters(), learning_rate, (0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True
        )
        rng = np.random.default_rng([training_set.seed, training_set.training_end])
        origins_per_sample = self._compute_origins_per_sample()
        training_origins = np.arange(
            training_set.first_origin, training_set.training_end - origins_per_sample + 1
        )
        batch_origins = np.resize(rng.permutation(training_origins), (step_count, self._compute_batch_size()))
        loss_function: Callable[[Tensor], Tensor] = (
            torch.square if self._config.loss == "squared" else torch.abs
        )
        validation_steps = {
            step_count * index // VALIDATION_COUNT for index in range(1, VALIDATION_COUNT + 1)
        }
        min_loss, best_state, self._best_step_count = math.inf, None, step_count
        with progress.track_step("Training ST-GWNN", step_count) as advance:
            for step, origins in enumerate(batch_origins, 1):
                optimiser.param_groups[0]["lr"] = learning_rate * min(
                    step / (0.05 * step_count), 1.02 - step / step_count
                )
                run_training_step(
                    network,
                    optimiser,
                    batch_builder.build_batch(origins, origins_per_sample, training_set.training_end),
                    loss_function,
                )
                advance(1)
                is_deadline_exceeded = training_set.deadline.has_passed()
                if training_set.training_end < training_set.observed_end and (
                    is_deadline_exceeded or step in validation_steps
                ):
                    holdout_loss = self._compute_holdout_loss(training_set)
                    if holdout_loss < CHECKPOINT_LOSS_TOLERANCE * min_loss:
                        min_loss, self._best_step_count = min(holdout_loss, min_loss), step
                        best_state = {name: tensor.clone() for name, tensor in network.state_dict().items()}
                if is_deadline_exceeded:
                    break
        if best_state is not None:
            network.load_state_dict(best_state)

    def _compute_holdout_loss(self, training_set: TrainingSet) -> float:
        origins = training_set.sample_holdout_origins(MAX_VALIDATION_ROWS // len(self._config.nodes))
        errors = self.predict(training_set.inputs, origins) - training_set.inputs.get_targets(
            origins, self._config.horizon
        )
        return compute_mean_loss(errors, self._config.loss)
