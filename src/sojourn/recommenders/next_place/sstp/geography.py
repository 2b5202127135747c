"""Geography-aware graph attention (Eq. 10 to 12)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sojourn.recommenders.next_place.sstp.embeddings import Embeddings
from sojourn.recommenders.next_place.sstp.settings import SstpSettings

MIN_DISTANCE_KM = 0.2  # Eq. 11 divides by the distance.
LEAKY_RELU_SLOPE = 0.2


class PlaceGraph(NamedTuple):
    categories: Tensor
    neighbours: Tensor  # Each place is its own first neighbour.
    distances_km: Tensor  # Infinite for padding.


class GeographicAttention(nn.Module):
    def __init__(self, settings: SstpSettings) -> None:
        super().__init__()
        feature_count = 2 * settings.dimension
        # a(W h_i, W h_j) is a sum of one scalar per node, so W and a are merged into one layer.
        self.attention_projection = nn.Linear(feature_count, 2, bias=False)
        self.message = nn.Linear(feature_count, feature_count, bias=False)
        self.output = nn.Linear(feature_count, settings.hidden_size)

    def forward(self, places: Tensor, graph: PlaceGraph, embeddings: Embeddings) -> Tensor:
        """Encode `places`, computing only the distinct places and their neighbours."""
        centres, centre_indices = torch.unique(places, return_inverse=True)
        nodes, neighbours = torch.unique(graph.neighbours[centres], return_inverse=True)
        features, distances_km = (
            embeddings.embed_places(nodes, graph.categories[nodes]),
            graph.distances_km[centres],
        )
        node_scores = functional.embedding(neighbours, self.attention_projection(features))
        attention_logits = functional.leaky_relu(
            node_scores[:, :1, 0] + node_scores[:, :, 1], LEAKY_RELU_SLOPE
        )
        stacked_logits = torch.stack(
            [attention_logits, 1 / distances_km.clamp(min=MIN_DISTANCE_KM)]
        ).masked_fill(distances_km.isinf(), -torch.inf)
        aggregated = functional.embedding_bag(
            neighbours, features, mode="sum", per_sample_weights=stacked_logits.softmax(-1).mean(0)
        )
        return functional.embedding(centre_indices, self.output(functional.elu(self.message(aggregated))))
