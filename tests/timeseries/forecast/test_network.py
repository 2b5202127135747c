import numpy as np
import pytest
import torch
from scipy import linalg, sparse

from sojourn.timeseries.forecast import network
from sojourn.timeseries.forecast.layers import GraphOperator, TemporalLayer, WaveletBasis, WaveletLayer
from sojourn.timeseries.forecast.network import (
    WINDOW_STEPS,
    Batch,
    NetworkShape,
    StgwnnNetwork,
    run_training_step,
)
from sojourn.timeseries.forecast.stgwnn import WAVELET_SCALE, compute_wavelet_basis
from sojourn.timeseries.forecast.wavelets import compute_wavelet

NODE_COUNT = 30


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def build_random_graph(seed=0):
    """Build a directed, weighted graph in which node 0 is isolated."""
    rng = np.random.default_rng(seed)
    weights = rng.random((NODE_COUNT, NODE_COUNT)) * (rng.random((NODE_COUNT, NODE_COUNT)) < 0.08)
    weights[0] = weights[:, 0] = 0
    return sparse.csr_array(weights)


def compute_laplacian(adjacency):
    symmetric = (adjacency + adjacency.T).toarray()
    degrees = symmetric.sum(1)
    inverse_sqrt_degrees = np.diag(np.where(degrees > 0, degrees, 1) ** -0.5)
    return np.diag(degrees > 0) - inverse_sqrt_degrees @ symmetric @ inverse_sqrt_degrees


def build_untrained_network(without=None):
    model = StgwnnNetwork(
        NetworkShape(NODE_COUNT, 2, 3, 1, 8, 4, without), [compute_wavelet_basis(build_random_graph())]
    )
    torch.nn.init.normal_(model.output.weight)
    return model


@pytest.mark.parametrize("scale", [0.5, 1, 3, -1, -3])
def test_wavelets_equal_the_matrix_exponential(scale):
    exact = linalg.expm(-scale * compute_laplacian(build_random_graph()))
    np.testing.assert_allclose(compute_wavelet(build_random_graph(), scale).toarray(), exact, atol=3e-4)


def test_wavelets_of_a_long_ring_and_of_a_hub_stay_sparse():
    nodes = np.arange(3000)
    for endpoints in ((nodes, np.roll(nodes, 1)), (nodes[1:300], 0 * nodes[1:300])):
        wavelet = compute_wavelet(
            sparse.csr_array((np.ones(len(endpoints[0])), endpoints), shape=(3000, 3000)), 1
        )
        assert np.diff(wavelet.indptr).max() <= 128
        assert abs(wavelet - wavelet.T).max() < 1e-5


@pytest.mark.parametrize("input_channels", [3, 20])
def test_the_temporal_layer_equals_a_gated_convolution_in_value_and_gradient(input_channels):
    layer = TemporalLayer(input_channels, input_channels + 2, 3)
    signal = torch.randn(7, 4, 2, input_channels, requires_grad=True)
    kernel = layer.taps.permute(0, 3, 2, 1).flatten(0, 1)[..., None]
    convolution = torch.nn.functional.conv2d(signal.permute(2, 3, 0, 1), kernel, layer.biases.ravel())
    linear, gate = convolution.permute(2, 3, 0, 1).chunk(2, -1)
    expected, actual = (linear + torch.nn.functional.pad(signal[2:], (0, 2))) * gate.sigmoid(), layer(signal)
    torch.testing.assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(output.square().sum(), [signal, *layer.parameters()])
        for output in (actual, expected)
    ]
    torch.testing.assert_close(*gradients)


def test_the_wavelet_layer_equals_its_formula_over_two_intervals():
    layer = WaveletLayer(3, 2, NODE_COUNT, 2)
    signal = torch.randn(2, NODE_COUNT, 1, 3)
    graphs = [build_random_graph(0), build_random_graph(1)]
    for parameter in (layer.filters, layer.interval_scores):
        torch.nn.init.normal_(parameter)
    projected, expected = layer.input_projection(signal)[:, :, 0], 0
    for adjacency, diagonal, weight in zip(
        graphs, layer.filters, layer.interval_scores.softmax(0), strict=True
    ):
        graph_laplacian = torch.tensor(compute_laplacian(adjacency), dtype=torch.float32)
        filtered = torch.matrix_exp(-WAVELET_SCALE * graph_laplacian) @ (
            diagonal[:, 0] * (torch.matrix_exp(WAVELET_SCALE * graph_laplacian) @ projected)
        )
        expected = expected + weight * (
            filtered + layer.adjacency_projection((torch.eye(NODE_COUNT) - graph_laplacian) @ projected)
        )
    actual = layer(
        signal, torch.nn.ModuleList(WaveletBasis(*compute_wavelet_basis(adjacency)) for adjacency in graphs)
    )
    torch.testing.assert_close(actual[:, :, 0], expected.relu(), atol=5e-3, rtol=0)


def test_a_sparse_operator_has_the_dense_gradient():
    matrix = sparse.csr_array(sparse.block_diag([compute_wavelet(build_random_graph(), 1)] * 20))
    operator, signal = GraphOperator(matrix), torch.randn(matrix.shape[0], 3, requires_grad=True)
    assert operator.matrix.layout == torch.sparse_csr
    products = operator(signal), torch.tensor(matrix.toarray()) @ signal
    torch.testing.assert_close(
        *(torch.autograd.grad(output.square().sum(), signal) for output in products), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("without", [None, "wavelet", "temporal", "spatial", "gate"])
def test_a_forecast_depends_only_on_its_own_window(without):
    model = build_untrained_network(without)
    past = torch.randn(WINDOW_STEPS + 3, NODE_COUNT, 1, 3, requires_grad=True)
    future = torch.randn(4, NODE_COUNT, 1, 2, 1)
    forecasts = model(past, future)
    torch.testing.assert_close(forecasts[1:2], model(past[1 : WINDOW_STEPS + 1], future[1:2]))
    has_gradient = torch.autograd.grad(forecasts[1, 5].sum(), past)[0].abs().sum((2, 3)) > 0
    steps = has_gradient.any(1).nonzero().ravel().tolist()
    assert steps == ([WINDOW_STEPS] if without == "temporal" else list(range(1, WINDOW_STEPS + 1)))
    assert (has_gradient.any(0).sum() == 1) == (without == "spatial")


def test_microbatches_give_the_same_update_as_a_full_batch(monkeypatch):
    target_changes = torch.randn(1, NODE_COUNT, 6, 2)
    batch = Batch(
        torch.randn(WINDOW_STEPS, NODE_COUNT, 6, 3),
        torch.randn(*target_changes.shape, 1),
        target_changes,
        torch.rand(target_changes.shape),
    )
    state_dicts = []
    for row_limit in (1, 10**6):
        torch.manual_seed(1)
        model = build_untrained_network()
        monkeypatch.setattr(network, "ROWS_PER_MICROBATCH", row_limit)
        run_training_step(model, torch.optim.SGD(model.parameters(), 1), batch, torch.square)
        state_dicts.append(model.state_dict())
    torch.testing.assert_close(*state_dicts)
