import lightgbm
import numpy as np
import pytest

from sojourn.recommenders.learning.network import DenseNetwork, NetworkConfig
from sojourn.recommenders.learning.ranking_groups import RankingGroups, compute_softmax, compute_softmax_loss
from sojourn.recommenders.learning.scorer import EnsembleScorer
from sojourn.recommenders.learning.trees import add_tree_scores, flatten_booster


def test_the_loss_and_its_derivatives_are_those_of_a_softmax():
    scores, sizes = np.random.default_rng(0).normal(0, 3, 9).astype(np.float32), np.array([1, 3, 5])
    gradient, hessian = np.empty((2, 9), np.float32)
    loss = compute_softmax_loss(scores, sizes, gradient, hessian)
    probabilities = np.concatenate(
        [np.exp(group) / np.exp(group).sum() for group in np.split(scores, [1, 4])]
    )
    assert loss == pytest.approx(-np.log(probabilities[[0, 1, 4]]).mean(), rel=1e-5)
    assert gradient == pytest.approx(probabilities - np.isin(range(9), [0, 1, 4]), abs=1e-6)
    assert hessian == pytest.approx(probabilities * (1 - probabilities), abs=1e-6)


def test_back_propagation_matches_finite_differences():
    rng = np.random.default_rng(0)
    shapes = [(4, 5), (5, 3), (3, 1)]
    network = DenseNetwork(
        [rng.normal(size=shape) for shape in shapes], [rng.normal(size=shape[1]) for shape in shapes]
    )
    inputs, score_gradient = rng.normal(size=(7, 4)), rng.normal(size=7)
    gradients = network.compute_gradients(network.compute_activations(inputs), score_gradient)
    for parameter, gradient in zip(network.weights + network.biases, gradients, strict=True):
        for index in np.ndindex(parameter.shape):
            before = network.compute_scores(inputs) @ score_gradient
            parameter[index] += 1e-7
            assert (network.compute_scores(inputs) @ score_gradient - before) / 1e-7 == pytest.approx(
                gradient[index], abs=1e-3
            )


def test_flattened_trees_score_as_lightgbm_does():
    rng = np.random.default_rng(0)
    rows = rng.integers(-5, 6, (2000, 6)).astype(np.float32) * rng.random(6, np.float32)
    dataset = lightgbm.Dataset(rows, rows[:, 0] * rows[:, 1] + np.sin(rows[:, 2]))
    booster = lightgbm.train({"verbosity": -1}, dataset, 15)
    scores = np.zeros(len(rows), np.float32)
    add_tree_scores(flatten_booster(booster), rows, scores)
    assert scores == pytest.approx(booster.predict(rows), abs=1e-4)


def test_a_scorer_recovers_the_generating_probabilities():
    rng = np.random.default_rng(0)

    def compute_probabilities(rows):
        odds = rows[..., 0] * rows[..., 1] ** 2
        return odds / odds.sum(axis=-1, keepdims=True)

    def sample_groups(group_count):
        rows = rng.lognormal(0, 0.7, (group_count, 4, 3)).astype(np.float32)
        order = np.argsort(-np.log(compute_probabilities(rows)) - rng.gumbel(size=(group_count, 4)), axis=1)
        rows = np.take_along_axis(rows, order[..., None], axis=1)
        return RankingGroups(
            rows.reshape(-1, 3), np.zeros(group_count * 4, np.float32), np.full(group_count, 4)
        )

    fitted = EnsembleScorer.fit(sample_groups(8000), sample_groups(2000), NetworkConfig(), rng)
    scorer = EnsembleScorer.load_artifact(fitted.export_artifact(["a", "b", "c"]), ["a", "b", "c"])
    groups = sample_groups(300).features.reshape(-1, 4, 3)
    assert (
        np.mean(
            [
                abs(compute_probabilities(group) - compute_softmax(scorer.compute_scores(group.copy())))
                for group in groups
            ]
        )
        < 0.02
    )
