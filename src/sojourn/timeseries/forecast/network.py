"""ST-GWNN: two blocks of temporal, graph wavelet and temporal convolution, then the output layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sojourn.timeseries.forecast.layers import TemporalLayer, WaveletBasis, WaveletLayer
from sojourn.timeseries.forecast.wavelets import SparseMatrix

WINDOW_STEPS, KERNEL_SIZE, BLOCK_COUNT = 12, 3, 2
INITIAL_RESIDUAL_DECAY = 0.9
ROWS_PER_MICROBATCH = 12_000  # Steps times nodes times samples per core, sized to fit the CPU cache.


@dataclass(frozen=True)
class NetworkShape:
    node_count: int
    horizon: int
    past_features: int
    future_features: int
    channels: int
    bottleneck: int
    ablated_component: str | None = None


class Batch(NamedTuple):
    """Network inputs and targets. A sample of `WINDOW_STEPS + k - 1` steps has k origins."""

    past_features: Tensor  # Steps, nodes, batch, features.
    future_features: Tensor  # Origins, nodes, batch, leads, features. These are known in advance.
    target_changes: Tensor  # Origins, nodes, batch, leads: the target minus the last value.
    weights: Tensor  # Loss weights of `target_changes`; 0 where the target is unobserved.

    def slice_samples(self, samples: slice) -> Batch:
        return Batch(*(tensor[:, :, samples] for tensor in self))


class SpatioTemporalBlock(nn.Module):
    def __init__(self, input_channels: int, shape: NetworkShape, graph_count: int, kernel_size: int) -> None:
        super().__init__()
        gated, wavelets = shape.ablated_component != "gate", shape.ablated_component != "wavelet"
        self.first_temporal = TemporalLayer(input_channels, shape.channels, kernel_size, gated=gated)
        self.spatial = WaveletLayer(
            shape.channels, shape.bottleneck, shape.node_count, graph_count, wavelets=wavelets
        )
        self.second_temporal = TemporalLayer(shape.bottleneck, shape.channels, kernel_size, gated=gated)
        self.norm = nn.LayerNorm(shape.channels)

    def forward(self, signal: Tensor, bases: nn.ModuleList) -> Tensor:
        normalised: Tensor = self.norm(self.second_temporal(self.spatial(self.first_temporal(signal), bases)))
        return normalised


class StgwnnNetwork(nn.Module):
    def __init__(self, shape: NetworkShape, bases: Sequence[Sequence[SparseMatrix]]) -> None:
        super().__init__()
        self.shape, kernel_size = shape, 1 if shape.ablated_component == "temporal" else KERNEL_SIZE
        self.bases = nn.ModuleList(
            [] if shape.ablated_component == "spatial" else [WaveletBasis(*basis) for basis in bases]
        )
        widths = [shape.past_features] + [shape.channels] * (BLOCK_COUNT - 1)
        self.blocks = nn.ModuleList(
            SpatioTemporalBlock(width, shape, len(bases), kernel_size) for width in widths
        )
        remaining_steps = 1 if kernel_size == 1 else WINDOW_STEPS - 2 * BLOCK_COUNT * (KERNEL_SIZE - 1)
        self.readout = TemporalLayer(
            shape.channels, 2 * shape.channels, remaining_steps, gated=shape.ablated_component != "gate"
        )
        self.shortcut = nn.Linear(widths[0] + shape.horizon * bool(shape.future_features), 2 * shape.channels)
        self.hidden = nn.Linear(2 * shape.channels, 2 * shape.channels)
        self.output = nn.Linear(2 * shape.channels, shape.horizon * (1 + shape.future_features))
        nn.init.zeros_(self.output.weight)
        # The initial forecast decays from the last value to the first future feature, the seasonal mean.
        initial_bias = torch.zeros(1 + shape.future_features, shape.horizon)
        initial_bias[1:2] = 1 - INITIAL_RESIDUAL_DECAY ** torch.arange(1, shape.horizon + 1)
        self.output.bias = nn.Parameter(initial_bias.flatten())

    def forward(self, past_features: Tensor, future_features: Tensor) -> Tensor:
        """Predict the change from the last value: a learned intercept plus weighted future features."""
        latest_features = past_features[WINDOW_STEPS - 1 :]
        signal = latest_features if self.shape.ablated_component == "temporal" else past_features
        for block in self.blocks:
            signal = block(signal, self.bases)
        # Layer normalisation removes the signal's level, so the latest step also has a skip connection.
        skip_output = self.shortcut(torch.cat([latest_features, future_features[..., :1].flatten(3)], dim=-1))
        hidden = torch.relu(self.hidden(self.readout(signal)) + skip_output)
        terms: Tensor = self.output(hidden).unflatten(-1, (-1, self.shape.horizon))
        return terms[..., 0, :] + (terms[..., 1:, :] * future_features.transpose(-1, -2)).sum(-2)


def run_training_step(
    network: StgwnnNetwork,
    optimiser: torch.optim.Optimizer,
    batch: Batch,
    loss_function: Callable[[Tensor], Tensor],
) -> None:
    """Run one optimiser step. Microbatches give the same gradient in less time and memory on a CPU."""
    step_count, node_count, batch_size = batch.past_features.shape[:3]
    max_rows = ROWS_PER_MICROBATCH * (100 if batch.past_features.is_cuda else torch.get_num_threads())
    microbatch_size = max(max_rows // (step_count * node_count), 1)
    total_weight = batch.weights.sum().clamp(min=1e-9)
    optimiser.zero_grad()
    for start in range(0, batch_size, microbatch_size):
        microbatch = batch.slice_samples(slice(start, start + microbatch_size))
        errors = loss_function(
            network(microbatch.past_features, microbatch.future_features) - microbatch.target_changes
        )
        torch.autograd.backward((errors * microbatch.weights).sum() / total_weight)
    nn.utils.clip_grad_norm_(network.parameters(), 1.0)
    optimiser.step()
