"""Each SSTP component against a reference implementation of its equations."""

import math
from itertools import product

import numpy as np
import pytest
import torch

import sojourn
from sojourn.core import geo
from sojourn.index.index_arrays import PLACE_DTYPE
from sojourn.recommenders.next_place.sstp.dataset import SequenceDataset
from sojourn.recommenders.next_place.sstp.graphs import find_place_neighbours, find_user_neighbours
from sojourn.recommenders.next_place.sstp.long_term import SelfAttention
from sojourn.recommenders.next_place.sstp.loss import SoftmaxCandidates, compute_losses
from sojourn.recommenders.next_place.sstp.place_head import compute_anchor_points
from sojourn.recommenders.next_place.sstp.repeat_head import PERIOD_LENGTHS_MINUTES
from sojourn.recommenders.next_place.sstp.settings import SstpSettings
from sojourn.recommenders.next_place.sstp.time_encoder import bucketise_gaps
from sojourn.recommenders.next_place.sstp.trainer import Trainer

SETTINGS = SstpSettings(dimension=4, length=6, neighbours=5, batch_size=5, similarity=0.1)


@pytest.fixture(scope="module")
def trainer(simulated_city, tmp_path_factory):
    with sojourn.open(tmp_path_factory.mktemp("sstp")) as workspace:
        workspace.add_places(simulated_city.places)
        workspace.add_visits(simulated_city.visits.sort("time").head(900))
        visit_index = workspace._runtime.copy_index()
    torch.manual_seed(0)
    trainer = Trainer(
        SequenceDataset.from_visits(visit_index, visit_index.get_visit_log(), SETTINGS, 0),
        SETTINGS,
        torch.device("cpu"),
    )
    trainer.network.eval().requires_grad_(False)
    for parameter in trainer.network.parameters():
        parameter.normal_(0, 0.4)
    trainer.network.cache_graph_context(trainer.graphs)
    return trainer


@pytest.fixture
def windows(trainer):
    """Return windows of several lengths, so that some are padded."""
    batches = trainer.dataset.sample_training_batches(SETTINGS, np.random.default_rng(0))
    return next(batch for batch in batches if len(set(batch["stop"] - batch["start"])) > 2)


def build_examples(trainer, windows):
    return trainer.build_examples(windows, windows["start"], np.random.default_rng(1))


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=2e-3, atol=2e-4)


def test_a_visit_embedding_concatenates_place_time_slot_and_category(trainer):
    embeddings = trainer.network.embeddings
    actual = embeddings(torch.tensor(3), torch.tensor(2 * 1440 + 13 * 60 + 59), torch.tensor(2))
    assert_close(
        actual,
        torch.cat(
            [embeddings.place.weight[3], embeddings.time_slot.weight[13], embeddings.category.weight[2]]
        ),
    )


def test_attention_follows_equations_7_and_8():
    torch.manual_seed(0)
    attention, visits = SelfAttention(6).requires_grad_(False), torch.randn(5, 6)
    weights, expected = attention.qkv_projection.weight.reshape(3, 3, 2, 6), []
    for step, visit in enumerate(visits):
        heads = []
        for query, key, value in weights.unbind(1):
            exp_scores = [
                math.exp((query @ visit) @ (key @ earlier_visit) / math.sqrt(2))
                for earlier_visit in visits[: step + 1]
            ]
            heads.append(
                sum(
                    exp_score / sum(exp_scores) * (value @ earlier_visit)
                    for exp_score, earlier_visit in zip(exp_scores, visits, strict=False)
                )
            )
        expected.append(attention.output(torch.cat(heads)))
    assert_close(attention(visits[None])[0], torch.stack(expected))


def test_the_gru_follows_equation_9(trainer):
    module, visits, state = trainer.network.sequence_encoders[1][0], torch.randn(5, 12), torch.zeros(12)
    for visit, actual in zip(visits, module(visits[None])[0], strict=True):
        input_gates = (module.gru.weight_ih_l0 @ visit + module.gru.bias_ih_l0).chunk(3)
        hidden_gates = (module.gru.weight_hh_l0 @ state + module.gru.bias_hh_l0).chunk(3)
        reset, update = (
            (input_gates[0] + hidden_gates[0]).sigmoid(),
            (input_gates[1] + hidden_gates[1]).sigmoid(),
        )
        state = (1 - update) * (input_gates[2] + reset * hidden_gates[2]).tanh() + update * state
        assert_close(actual, state)


def test_graph_attention_follows_equations_10_to_12(trainer):
    module, embeddings, graph = trainer.network.geography, trainer.network.embeddings, trainer.graphs.places
    places = torch.tensor([[5, 0], [9, 5]])
    for place, actual in zip(places.flatten(), module(places, graph, embeddings).flatten(0, 1), strict=True):
        neighbours = [
            (other, km)
            for other, km in zip(graph.neighbours[place], graph.distances_km[place], strict=True)
            if km < 3
        ]
        neighbour_embeddings = [
            embeddings.embed_places(other, graph.categories[other]) for other, _ in neighbours
        ]
        scores = [
            float(module.attention_projection.weight.flatten() @ torch.cat([neighbour_embeddings[0], other]))
            for other in neighbour_embeddings
        ]
        alpha = np.exp([max(score, 0.2 * score) for score in scores])
        beta = np.exp([1 / max(float(km), 0.2) for _, km in neighbours])
        shares = (alpha / alpha.sum() + beta / beta.sum()) / 2
        aggregated_message = sum(
            share * (module.message.weight @ other)
            for share, other in zip(shares.tolist(), neighbour_embeddings, strict=True)
        )
        assert_close(actual, module.output(torch.nn.functional.elu(aggregated_message)))


def test_the_social_encoder_samples_a_neighbour_and_place_and_inference_uses_the_mean(trainer):
    module, embeddings, graph = trainer.network.social, trainer.network.embeddings, trainer.graphs.users
    user, users = int(graph.neighbours.count_nonzero(1).argmax()), embeddings.user.weight
    outputs_by_neighbour = [
        module.output(users[user] + users[other] + embeddings.place.weight[places])
        for other in graph.neighbours[user]
        for places in [graph.places[graph.user_offsets[other] :][: graph.visit_counts[other]]]
        if other
    ]
    mean = torch.stack([outputs.mean(0) for outputs in outputs_by_neighbour]).mean(0)
    sampled, without_neighbours = module(torch.tensor([user, 0]), 5000, graph, embeddings)
    assert len(outputs_by_neighbour) > 1
    assert torch.cdist(sampled, torch.cat(outputs_by_neighbour)).min(1).values.max() < 0.01
    assert (sampled.mean(0) - mean).abs().max() < 0.05
    assert_close(module.compute_expected_output(graph, embeddings)[user], mean)
    assert_close(without_neighbours[0], module.output(users[0]))


def test_the_repeat_head_scores_each_earlier_visit(trainer, windows):
    batch, module = build_examples(trainer, windows)[0], trainer.network.repeat_head
    context, steps = batch.context_visits, batch.queries.mode.shape[1]
    features, embedded = torch.randn(len(windows), steps, 12), torch.randn(*context.place_id_hash.shape, 12)
    actual = module(features, embedded, batch)
    for row, step, context_step in product(
        range(len(windows)), (0, steps - 1), range(context.place_id_hash.shape[1])
    ):
        current_step = context.place_id_hash.shape[1] - steps + step
        if context_step > current_step or not context.valid_mask[row, context_step]:
            assert actual[row, step, context_step].exp() == 0
            continue
        content, period_weights, weights, bias = module.query(features[row, step]).split(module.split_sizes)
        hours = float(
            context.hours[row, current_step]
            + batch.queries.elapsed_hours[row, step]
            - context.hours[row, context_step]
        )
        lag = batch.queries.minute[row, step] - context.minute[row, context_step]
        relations = [
            context.place_id_hash[row, context_step] == context.place_id_hash[row, current_step],
            context_step > 0
            and context.valid_mask[row, context_step - 1]
            and context.place_id_hash[row, context_step - 1] == context.place_id_hash[row, current_step],
            math.log1p(current_step - context_step) / 3 - 1,
            math.log1p(hours / 6) / 3 - 1,
            1 / (1 + hours / 3),
            math.log((context.point[row, current_step] - context.point[row, context_step]).norm() + 0.1) / 2,
        ]
        expected = bias[0] + content @ (
            module.key(embedded[row, context_step])
            + module.gap(bucketise_gaps(context.gap_hours[row, context_step]))
        )
        expected += period_weights @ (2 * math.pi * lag / torch.tensor(PERIOD_LENGTHS_MINUTES)).cos()
        assert (
            abs(
                actual[row, step, context_step]
                - expected
                - weights @ torch.tensor(list(map(float, relations)))
            )
            < 0.02
        )


def test_the_loss_is_the_cross_entropy_of_place_and_category(trainer, windows):
    network, (batch, targets) = trainer.network, build_examples(trainer, windows)
    points = torch.from_numpy(trainer.dataset.place_points)
    (features, repeat_logits), place_loss, category_loss = network(batch), 0, 0
    for (row, step), place_id_hash, place, category in zip(
        targets.loss_mask.nonzero(), *targets[1:], strict=True
    ):
        feature, head = features[row, step], network.place_head
        log_distances = (
            torch.cdist(compute_anchor_points(batch.window)[row, step].double(), points.double()) + 0.05
        ).log().float() / 2
        log_distances[:, 0] = 0
        scores = (
            head.weights.weight @ feature
            + head.biases.weight[:, 0]
            - head.distance_penalty(feature) @ log_distances
        )
        probabilities = torch.cat([repeat_logits[row, step], scores]).softmax(0)
        repeat_probabilities, place_probabilities = probabilities.split([repeat_logits.shape[2], len(scores)])
        place_loss -= (
            place_probabilities[place]
            + repeat_probabilities[batch.context_visits.place_id_hash[row] == place_id_hash].sum()
        ).log()
        category_loss -= network.category_head(feature).softmax(0)[category].log()
    assert len(targets.place_id_hash) == (windows["stop"] - windows["start"]).sum()
    exact = compute_losses(network, batch, targets, None, SoftmaxCandidates(points, torch.ones(len(points))))
    assert_close(exact, (place_loss, category_loss))
    sampled = [
        compute_losses(
            network, batch, targets, None, SoftmaxCandidates(points, torch.full([len(points)], 0.5))
        )[0]
        for _ in range(60)
    ]
    assert len(set(map(float, sampled))) > 1
    assert np.mean(sampled) == pytest.approx(float(place_loss), rel=0.02)


def test_neither_padding_nor_later_visits_change_a_step(trainer, windows):
    batch = build_examples(trainer, windows)[0]
    batch_features = trainer.network(batch)[0]
    for row, window in enumerate(windows):
        steps = max((window["stop"] - window["start"]) // 2, 1)
        truncated_windows = np.array([window])
        truncated_windows["stop"] = window["start"] + steps
        queries = type(batch.queries)(
            *(query_tensor[row : row + 1, :steps] for query_tensor in batch.queries)
        )
        assert_close(
            trainer.network(build_examples(trainer, truncated_windows)[0]._replace(queries=queries))[0][0],
            batch_features[row, :steps],
        )


def test_an_epoch_targets_each_training_visit_once_except_a_users_first(trainer):
    dataset = trainer.dataset
    windows = np.concatenate(dataset.sample_training_batches(SETTINGS, np.random.default_rng(3)))
    target_indices = sorted(step + 1 for window in windows for step in range(window["start"], window["stop"]))
    assert target_indices == [
        start + step
        for start, count in zip(dataset.user_offsets, dataset.training_counts, strict=True)
        for step in range(1, count)
    ]
    assert dataset.validation_counts.sum() == len(dataset.tokens) - len(target_indices) - 40 > 0


def test_place_neighbours_are_the_nearest_within_the_radius():
    rng, places = np.random.default_rng(0), np.zeros(60, PLACE_DTYPE)
    lat, lon = 40 + rng.random((2, 59)) / 6
    lat[:9], lon[:9] = lat[0], lon[0]
    geo.set_positions(places, slice(1, None), lat, lon)
    neighbours, km = find_place_neighbours(places, 4, 3000)
    points = geo.to_cartesian(places["lat"], places["lon"]) / 1000
    for place in range(60):
        distances_km, valid_neighbours = (
            np.linalg.norm(points - points[place], axis=1),
            neighbours[place, np.isfinite(km[place])],
        )
        assert valid_neighbours[0] == place
        assert len(set(valid_neighbours)) == len(valid_neighbours)
        assert (
            km[place, : len(valid_neighbours)]
            == pytest.approx(distances_km[valid_neighbours], abs=1e-5)
            == np.sort(distances_km[distances_km < 3])[:5]
        )


def test_the_user_graph_follows_definition_6_and_adds_friends():
    rng = np.random.default_rng(0)
    users, places = rng.integers(1, 30, 300), rng.integers(40, size=300)
    places_by_user = {user: set(places[users == user]) for user in range(1, 30)}
    table = find_user_neighbours(users, places, 30, 0.4, np.array([[1, 2], [2, 1]]))
    assert (table[1, 0], table[2, 0], table[0].any()) == (2, 1, False)
    for user, user_places in places_by_user.items():
        similar_users = {
            other
            for other, other_places in places_by_user.items()
            if len(user_places & other_places) / min(len(user_places), len(other_places)) >= 0.4
        }
        assert set(table[user]) - {0} == similar_users - {user} | ({3 - user} if user < 3 else set())
