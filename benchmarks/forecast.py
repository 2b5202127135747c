"""Compare ST-GWNN's training step with a Conv2d stack of the same size, and measure 10,000 nodes.

Usage: python benchmarks/forecast.py
"""

import sys
import time
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import torch
from harness import measure_best_time, print_comparison, print_measurements, run_in_subprocess
from scipy import sparse
from scipy.spatial import KDTree
from torch import nn

import sojourn
from sojourn.timeseries.forecast.network import (
    WINDOW_STEPS,
    Batch,
    NetworkShape,
    StgwnnNetwork,
    run_training_step,
)
from sojourn.timeseries.forecast.stgwnn import MAX_ORIGINS_PER_SAMPLE, compute_wavelet_basis
from sojourn.timeseries.forecast.wavelets import normalise_adjacency

NODE_COUNT, BATCH_SIZE, CHANNEL_COUNT, BOTTLENECK_SIZE = 228, 32, 64, 16
LARGE_NODE_COUNT, HOUR_COUNT, NEIGHBOUR_COUNT = 10_000, 3 * 168, 7


def build_nearest_neighbour_edges(node_count: int) -> tuple[np.ndarray, np.ndarray]:
    points = np.random.default_rng(0).random((node_count, 2))
    return np.repeat(np.arange(node_count), NEIGHBOUR_COUNT), KDTree(points).query(
        points, NEIGHBOUR_COUNT + 1
    )[1][:, 1:].ravel()


def build_adjacency() -> sparse.csr_array:
    return sparse.csr_array(
        (np.ones(NODE_COUNT * NEIGHBOUR_COUNT), build_nearest_neighbour_edges(NODE_COUNT))
    )


class GatedConv(nn.Module):
    """Gated temporal convolution over signals of shape (batch, channel, time, node), as in STGCN."""

    def __init__(self, input_channels: int, output_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(input_channels, 2 * output_channels, (kernel_size, 1))

    def forward(self, signal: torch.Tensor) -> torch.Tensor:
        linear, gate = self.convolution(signal).chunk(2, dim=1)
        residual = signal[:, :, -linear.shape[2] :]
        residual = nn.functional.pad(residual, (0, 0, 0, 0, 0, linear.shape[1] - signal.shape[1]))
        return (linear + residual) * torch.sigmoid(gate)


class ConventionalBlock(nn.Module):
    """Spatio-temporal block with a three-term Chebyshev graph convolution."""

    def __init__(self, input_channels: int, dropout: float) -> None:
        super().__init__()
        self.laplacian = torch.tensor(-normalise_adjacency(build_adjacency()).toarray(), dtype=torch.float32)
        self.input_convolution, self.output_convolution = (
            GatedConv(input_channels, CHANNEL_COUNT, 3),
            GatedConv(BOTTLENECK_SIZE, CHANNEL_COUNT, 3),
        )
        self.bottleneck, self.projection = (
            nn.Conv2d(CHANNEL_COUNT, BOTTLENECK_SIZE, 1),
            nn.Linear(3 * BOTTLENECK_SIZE, BOTTLENECK_SIZE),
        )
        self.norm = nn.Sequential(nn.LayerNorm([NODE_COUNT, CHANNEL_COUNT]), nn.Dropout(dropout))

    def forward(self, signal: torch.Tensor) -> torch.Tensor:
        order_0 = self.bottleneck(self.input_convolution(signal)).permute(0, 2, 3, 1)
        order_1 = torch.einsum("mn,btnc->btmc", self.laplacian, order_0)
        order_2 = 2 * torch.einsum("mn,btnc->btmc", self.laplacian, order_1) - order_0
        mixed = torch.relu(self.projection(torch.cat([order_0, order_1, order_2], dim=-1)) + order_0).permute(
            0, 3, 1, 2
        )
        return self.norm(self.output_convolution(mixed).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def time_conventional_step(dropout: float) -> dict[str, float]:
    """Time a training step of STGCN's layers. STGCN uses a `dropout` of 0.5."""
    stack = nn.Sequential(
        ConventionalBlock(1, dropout),
        ConventionalBlock(CHANNEL_COUNT, dropout),
        GatedConv(CHANNEL_COUNT, 2 * CHANNEL_COUNT, 4),
    )
    head = nn.Sequential(
        nn.LayerNorm([NODE_COUNT, 2 * CHANNEL_COUNT]),
        nn.Linear(2 * CHANNEL_COUNT, 2 * CHANNEL_COUNT),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(2 * CHANNEL_COUNT, 1),
    )
    optimiser = torch.optim.AdamW([*stack.parameters(), *head.parameters()])
    windows, targets = (
        torch.randn(BATCH_SIZE, 1, WINDOW_STEPS, NODE_COUNT),
        torch.randn(BATCH_SIZE, 1, NODE_COUNT, 1),
    )

    def run_step() -> None:
        optimiser.zero_grad()
        nn.functional.mse_loss(head(stack(windows).permute(0, 2, 3, 1)), targets).backward()
        optimiser.step()

    return {"step_s": measure_best_time(run_step)[0]}


def time_stgwnn_step(origins_per_sample: int) -> dict[str, float]:
    """Time a training step. Windows are separate (as in STGCN) with one origin per sample, else overlap."""
    network = StgwnnNetwork(
        NetworkShape(NODE_COUNT, 1, 1, 0, CHANNEL_COUNT, BOTTLENECK_SIZE),
        [compute_wavelet_basis(build_adjacency())],
    )
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    targets = torch.randn(origins_per_sample, NODE_COUNT, BATCH_SIZE // origins_per_sample, 1)
    batch = Batch(
        torch.randn(WINDOW_STEPS + origins_per_sample - 1, NODE_COUNT, BATCH_SIZE // origins_per_sample, 1),
        torch.zeros(*targets.shape, 0),
        targets,
        torch.ones_like(targets),
    )
    return {
        "step_s": measure_best_time(lambda: run_training_step(network, optimiser, batch, torch.square))[0]
    }


def time_large_graph() -> dict[str, float]:
    """Time fitting and prediction on simulated hourly counts, through the public API."""
    rng = np.random.default_rng(0)
    rates = rng.gamma(2, 3, (LARGE_NODE_COUNT, 1)) * np.exp(np.sin(np.arange(HOUR_COUNT) * np.pi / 12))
    start = datetime.fromisoformat("2024-01-01")
    hours = pl.datetime_range(start, start + timedelta(hours=HOUR_COUNT - 1), "1h", eager=True).to_frame(
        "time"
    )
    nodes = pl.DataFrame({"node": np.arange(LARGE_NODE_COUNT)}).cast(pl.String)
    series = nodes.join(hours, how="cross", maintain_order="left_right")
    series = series.with_columns(value=pl.Series(rng.poisson(rates).ravel()))
    edges = pl.DataFrame(build_nearest_neighbour_edges(LARGE_NODE_COUNT), schema=["source", "target"])
    start_time = time.perf_counter()
    forecaster = sojourn.fit_forecaster(series, edges=edges, model="stgwnn", budget=timedelta(seconds=20))
    fit_end_time = time.perf_counter()
    forecaster.predict(series)
    return {"fit_s": fit_end_time - start_time, "predict_s": time.perf_counter() - fit_end_time}


JOBS = {
    "ST-GWNN": lambda: time_stgwnn_step(1),
    "overlapping": lambda: time_stgwnn_step(MAX_ORIGINS_PER_SAMPLE),
    "Conv2d stack": lambda: time_conventional_step(0.5),
    "no dropout": lambda: time_conventional_step(0),
    "10,000 nodes": time_large_graph,
}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        print_measurements(JOBS[sys.argv[1]]())
    else:
        measurements = {name: run_in_subprocess("forecast.py", name) for name in JOBS}
        print_comparison(measurements)
        speedup = measurements["Conv2d stack"]["step_s"] / measurements["ST-GWNN"]["step_s"]
        print(f"A training step is {speedup:.1f} times as fast, on {torch.get_num_threads()} thread(s).")
