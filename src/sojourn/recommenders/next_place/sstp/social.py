"""Social influence: a user, one of their neighbours, and one of that neighbour's places (Eq. 14)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sojourn.recommenders.next_place.sstp.embeddings import Embeddings
from sojourn.recommenders.next_place.sstp.settings import SstpSettings


class UserGraph(NamedTuple):
    neighbours: Tensor  # Padded with 0 at the end.
    places: Tensor  # The places of the training visits, grouped by user.
    visit_counts: Tensor

    @property
    def user_offsets(self) -> Tensor:
        return self.visit_counts.cumsum(0) - self.visit_counts


class SocialEncoder(nn.Module):
    def __init__(self, settings: SstpSettings) -> None:
        super().__init__()
        self.output = nn.Linear(settings.dimension, settings.hidden_size)

    def forward(self, users: Tensor, step_count: int, graph: UserGraph, embeddings: Embeddings) -> Tensor:
        """Encode `users`, sampling a neighbour and one of their places for each step."""
        uniform_samples = torch.rand(2, len(users), step_count, device=users.device, dtype=torch.float64)
        neighbours = graph.neighbours[users]
        sampled_users = neighbours.gather(
            1, (uniform_samples[0] * neighbours.count_nonzero(1)[:, None]).long()
        )
        places = graph.places[
            graph.user_offsets[sampled_users]
            + (uniform_samples[1] * graph.visit_counts[sampled_users]).long()
        ]
        influence = (embeddings.user(sampled_users) + embeddings.place(places)) * (sampled_users > 0)[
            ..., None
        ]
        output: Tensor = self.output(embeddings.user(users)[:, None] + influence)
        return output

    def compute_expected_output(self, graph: UserGraph, embeddings: Embeddings) -> Tensor:
        """Compute each user's expected output over all samples, so that inference is deterministic."""
        user_embeddings = embeddings.user.weight
        mean_place_embeddings = functional.embedding_bag(
            graph.places, embeddings.place.weight, graph.user_offsets, mode="mean"
        )
        influence = functional.embedding_bag(
            graph.neighbours, user_embeddings + mean_place_embeddings, mode="mean", padding_idx=0
        )
        output: Tensor = self.output(user_embeddings + influence)
        return output
