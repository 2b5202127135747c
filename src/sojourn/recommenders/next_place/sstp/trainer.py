"""The training step and the validation pass."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sojourn.recommenders.next_place.query import TimeMode
from sojourn.recommenders.next_place.sstp.dataset import SequenceDataset
from sojourn.recommenders.next_place.sstp.geography import PlaceGraph
from sojourn.recommenders.next_place.sstp.loss import SoftmaxCandidates, Targets, compute_losses
from sojourn.recommenders.next_place.sstp.network import NeighbourGraphs, SstpNetwork
from sojourn.recommenders.next_place.sstp.settings import SstpSettings
from sojourn.recommenders.next_place.sstp.social import UserGraph
from sojourn.recommenders.next_place.sstp.windows import (
    Batch,
    build_batch,
    compute_step_indices,
    sample_query_times,
)

# Training masks some ids, so that the network learns to handle unknown users and places.
USER_MASK_PROBABILITY = 0.1
PLACE_MASK_PROBABILITY = 0.1
MAX_GRADIENT_NORM = 2.0
MIN_AVERAGING_WEIGHT = 0.01


class Trainer:
    def __init__(self, dataset: SequenceDataset, settings: SstpSettings, device: torch.device) -> None:
        self.dataset, self.settings, self.device = dataset, settings, device
        is_training = np.arange(len(dataset.tokens)) < np.repeat(
            dataset.user_offsets + dataset.training_counts,
            dataset.training_counts + dataset.validation_counts,
        )
        places = dataset.tokens["place"][is_training]
        self.graphs = NeighbourGraphs(
            PlaceGraph(
                *self._to_tensors(
                    dataset.place_categories, dataset.place_neighbours, dataset.neighbour_distances_km
                )
            ),
            UserGraph(*self._to_tensors(dataset.user_neighbours, places, dataset.training_counts)),
        )
        visit_counts = self.graphs.users.places.bincount(minlength=len(dataset.place_categories)) + 1.0
        self._full_candidates = self._sampled_candidates = SoftmaxCandidates(
            self._to_tensors(dataset.place_points)[0], torch.ones_like(visit_counts)
        )
        if len(visit_counts) > settings.softmax_places:
            probabilities = settings.softmax_places * visit_counts.sqrt() / visit_counts.sqrt().sum()
            self._sampled_candidates = self._full_candidates._replace(
                sampling_probabilities=probabilities.clamp(max=1)
            )

        self.network = SstpNetwork(dataset.vocabulary, settings).to(device)
        self.network.place_head.biases.weight.data[:, 0] = (100 * visit_counts / visit_counts.sum()).log()
        self.averaged_network = deepcopy(self.network).eval()
        matrices = [parameter for parameter in self.network.parameters() if parameter.squeeze().dim() > 1]
        vectors = [parameter for parameter in self.network.parameters() if parameter.squeeze().dim() <= 1]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": vectors, "weight_decay": 0}]
        self.optimiser = torch.optim.AdamW(
            groups, settings.learning_rate, (0.9, 0.99), weight_decay=settings.weight_decay, fused=True
        )

    def train_batch(self, windows: NDArray[Any], step_index: int, rng: np.random.Generator) -> None:
        """Run one optimiser step. `step_index` is the number of earlier steps."""
        settings = self.settings
        batch, targets = self.build_examples(windows, windows["start"], rng)
        batch = batch._replace(
            user=_mask_random_indices(batch.user, USER_MASK_PROBABILITY),
            context_visits=batch.context_visits._replace(
                place=_mask_random_indices(batch.context_visits.place, PLACE_MASK_PROBABILITY)
            ),
        )
        place_loss, category_loss = compute_losses(
            self.network, batch, targets, self.graphs, self._sampled_candidates
        )
        self.optimiser.zero_grad()
        loss = (place_loss + settings.category_weight * category_loss) / (
            settings.batch_size * settings.length
        )
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        self.optimiser.step()
        weight = max(10 / (step_index + 10), MIN_AVERAGING_WEIGHT) if settings.averaging else 1.0
        for averaged_parameter, parameter in zip(
            self.averaged_network.parameters(), self.network.parameters(), strict=True
        ):
            averaged_parameter.data.lerp_(parameter.data, weight)

    @torch.no_grad()
    def compute_validation_loss(self) -> float:
        """Compute the mean place loss of the averaged network, and refresh its cached graph context."""
        dataset, rng, total_loss = self.dataset, np.random.default_rng(0), 0.0
        self.averaged_network.cache_graph_context(self.graphs)
        for windows in dataset.build_validation_batches(self.settings):
            batch, targets = self.build_examples(
                windows, windows["stop"] - dataset.validation_counts[windows["user"]], rng
            )
            total_loss += float(
                compute_losses(self.averaged_network, batch, targets, None, self._full_candidates)[0]
            )
        return total_loss / max(int(dataset.validation_counts.sum()), 1)

    def build_examples(
        self, windows: NDArray[Any], loss_starts: NDArray[np.int64], rng: np.random.Generator
    ) -> tuple[Batch, Targets]:
        tokens, steps = self.dataset.tokens, compute_step_indices(windows)
        queries = sample_query_times(tokens, steps, rng)
        if not self.settings.next_time:
            queries = np.full_like(steps, TimeMode.NEITHER), np.zeros_like(steps), tokens["minute"][steps]
        loss_mask = (steps >= loss_starts[:, None]) & (np.diff(steps, prepend=-1) > 0)
        next_tokens = tokens[steps[loss_mask] + 1]
        targets = Targets(*self._to_tensors(loss_mask, *(next_tokens[name] for name in Targets._fields[1:])))
        return build_batch(tokens, windows, *queries, self.device), targets

    def _to_tensors(self, *arrays: NDArray[Any]) -> list[Tensor]:
        return [torch.from_numpy(array.copy()).to(self.device) for array in arrays]


def _mask_random_indices(indices: Tensor, probability: float) -> Tensor:
    return indices * (torch.rand(indices.shape, device=indices.device) >= probability)
