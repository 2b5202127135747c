"""The layers of ST-GWNN. Signals are laid out as time, node, batch, channel.

In that order a shift in time is a contiguous slice, so a causal convolution is one matrix product per tap.
Only the narrow signal of the graph layer is ever transposed.
"""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from sojourn.timeseries.forecast.wavelets import SparseMatrix

MIN_DENSE_FRACTION = 0.08  # A matrix with a higher density is faster in dense format.
MAX_DENSE_NODES = 2000
MAX_CONCATENATED_CHANNELS = 16


def _slice_tap_inputs(signal: Tensor, kernel_size: int) -> list[Tensor]:
    """Return the input rows of each tap. Narrow inputs are concatenated, because one product is faster."""
    step_count = len(signal) - kernel_size + 1
    tap_inputs = [signal[tap : tap + step_count].flatten(0, -2) for tap in range(kernel_size)]
    return [torch.cat(tap_inputs, dim=1)] if signal.shape[-1] <= MAX_CONCATENATED_CHANNELS else tap_inputs


class _GatedConvolution(torch.autograd.Function):
    """A causal convolution with a custom gradient.

    Autograd would compute the sigmoid twice and copy the input gradient for each tap. `taps` has the shape
    (branches, taps, input channels, output channels). The second branch, if present, is the gate.
    """

    @staticmethod
    def forward(context: Any, signal: Tensor, taps: Tensor, biases: Tensor) -> Tensor:
        tap_inputs, branches = _slice_tap_inputs(signal, taps.shape[1]), []
        for branch_taps, bias in zip(taps, biases, strict=True):
            weights = branch_taps.view(len(tap_inputs), -1, branch_taps.shape[-1])
            branches.append(torch.addmm(bias, tap_inputs[0], weights[0]))
            for tap_input, weight in zip(tap_inputs[1:], weights[1:], strict=True):
                branches[-1].addmm_(tap_input, weight)
        gate = branches[1].sigmoid_() if len(branches) > 1 else None
        result = branches[0] if gate is None else branches[0].mul_(gate)
        context.save_for_backward(signal, taps, gate, result, *tap_inputs)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        signal, taps, gate, result, *tap_inputs = context.saved_tensors
        branch_gradients = [gradient]
        if gate is not None:
            gated_gradient = gradient * gate
            branch_gradients = [gated_gradient, (gradient - gated_gradient).mul_(result)]
        tap_gradient = torch.stack(
            [
                tap_input.T @ branch_gradient
                for branch_gradient in branch_gradients
                for tap_input in tap_inputs
            ]
        ).view_as(taps)
        signal_gradient = torch.zeros_like(signal) if context.needs_input_grad[0] else None
        if signal_gradient is not None:
            step_count = len(signal) - taps.shape[1] + 1
            for branch_gradient, weights in zip(branch_gradients, taps, strict=True):
                for tap, weight in enumerate(weights):
                    signal_gradient[tap : tap + step_count].flatten(0, -2).addmm_(branch_gradient, weight.T)
        return (
            signal_gradient,
            tap_gradient,
            torch.stack([branch_gradient.sum(0) for branch_gradient in branch_gradients]),
        )


class TemporalLayer(nn.Module):
    """Computes (convolution + residual) * sigmoid(convolution), with `kernel_size - 1` fewer steps."""

    residual: Tensor

    def __init__(
        self, input_channels: int, output_channels: int, kernel_size: int, *, gated: bool = True
    ) -> None:
        super().__init__()
        self.gated, branch_count = gated, 2 if gated else 1
        self.taps = nn.Parameter(
            (2 * torch.rand(branch_count, kernel_size, input_channels, output_channels) - 1)
            / (kernel_size * input_channels) ** 0.5
        )
        self.biases = nn.Parameter(torch.zeros(branch_count, output_channels))
        residual = torch.zeros_like(self.taps)  # Adding it to the last tap saves a pass over the signal.
        residual[0, -1] = torch.eye(input_channels, output_channels)
        self.register_buffer("residual", residual, persistent=False)

    def forward(self, signal: Tensor) -> Tensor:
        taps = self.taps + self.residual
        rows: Tensor = _GatedConvolution.apply(signal.contiguous(), taps, self.biases)
        return (rows if self.gated else rows.relu()).view(-1, *signal.shape[1:3], rows.shape[-1])


class _SymmetricProduct(torch.autograd.Function):
    """A product with a symmetric matrix, whose backward pass needs no sparse transpose."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, signal: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix @ signal

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix @ gradient.contiguous()


class GraphOperator(nn.Module):
    """A fixed symmetric matrix, applied along the node axis."""

    matrix: Tensor

    def __init__(self, matrix: SparseMatrix) -> None:
        super().__init__()
        node_count = matrix.shape[0]
        if node_count <= MAX_DENSE_NODES and matrix.nnz > MIN_DENSE_FRACTION * node_count**2:
            tensor = torch.tensor(matrix.toarray(), dtype=torch.float32)
        else:
            matrix = matrix.sorted_indices()
            rows, columns = (
                torch.tensor(array, dtype=torch.int32) for array in (matrix.indptr, matrix.indices)
            )
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR support is in beta".
                entries = torch.tensor(matrix.data, dtype=torch.float32)
                tensor = torch.sparse_csr_tensor(rows, columns, entries, matrix.shape, check_invariants=True)
        self.register_buffer("matrix", tensor, persistent=False)

    def forward(self, signal: Tensor) -> Tensor:
        """Multiply the matrix by `signal`, which has one row per node."""
        product: Tensor = _SymmetricProduct.apply(self.matrix, signal)
        return product


class WaveletBasis(nn.Module):
    """The operators of one interval's graph. All layers share them."""

    def __init__(self, wavelet: SparseMatrix, inverse: SparseMatrix, adjacency: SparseMatrix) -> None:
        super().__init__()
        self.wavelet, self.inverse, self.adjacency = map(GraphOperator, (wavelet, inverse, adjacency))


class WaveletLayer(nn.Module):
    """Computes ReLU(wavelet diag(f) inverse X W + adjacency X V), as a learned mixture of interval graphs."""

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        node_count: int,
        graph_count: int,
        *,
        wavelets: bool = True,
    ) -> None:
        super().__init__()
        self.wavelets = wavelets
        self.input_projection = nn.Linear(input_channels, output_channels)
        self.adjacency_projection = nn.Linear(output_channels, output_channels, bias=False)
        self.filters = nn.Parameter(torch.ones(graph_count, node_count, 1, output_channels))
        self.interval_scores = nn.Parameter(torch.zeros(graph_count))

    def forward(self, signal: Tensor, bases: nn.ModuleList) -> Tensor:
        """Apply the layer. If `bases` is empty, nodes exchange no information."""
        projected: Tensor = self.input_projection(signal)
        if not len(bases):
            return torch.relu(projected)
        node_major = projected.transpose(0, 1).contiguous()
        flattened, shape = node_major.flatten(1), (len(node_major), -1, node_major.shape[-1])
        outputs = []
        for basis, diagonal, weight in zip(bases, self.filters, self.interval_scores.softmax(0), strict=True):
            assert isinstance(basis, WaveletBasis)
            filtered = flattened
            if self.wavelets:
                filtered = basis.wavelet((basis.inverse(flattened).view(shape) * diagonal).flatten(1))
            output = filtered.view(shape) + self.adjacency_projection(basis.adjacency(flattened).view(shape))
            outputs.append(output * weight if len(bases) > 1 else output)
        return torch.relu(sum(outputs[1:], outputs[0])).view(node_major.shape).transpose(0, 1)
