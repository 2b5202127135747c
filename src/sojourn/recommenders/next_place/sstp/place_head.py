"""The score of each place in the catalogue (Eq. 15)."""

import torch
from torch import Tensor, nn

from sojourn.recommenders.next_place.sstp.settings import SstpSettings
from sojourn.recommenders.next_place.sstp.windows import VisitTensors


def compute_pairwise_distances_km(points: Tensor, other_points: Tensor) -> Tensor:
    """Compute all pairwise distances directly, since the faster matrix product loses precision."""
    return torch.cdist(points, other_points, compute_mode="donot_use_mm_for_euclid_dist")


def compute_anchor_points(window: VisitTensors) -> Tensor:
    """Compute, by window and step, the current position and the centroid of the positions so far."""
    counts = torch.arange(1, window.point.shape[1] + 1, device=window.point.device)
    centroids = (window.point.double().cumsum(1) / counts[:, None]).float()
    return torch.stack([window.point, centroids], -2)


class PlaceHead(nn.Module):
    """The output layer. With the setting `distance`, it learns a distance penalty per anchor point."""

    def __init__(self, place_count: int, settings: SstpSettings) -> None:
        super().__init__()
        self.weights, self.biases = (
            nn.Embedding(place_count, settings.hidden_size),
            nn.Embedding(place_count, 1),
        )
        nn.init.normal_(self.weights.weight, std=0.02)
        self.distance_penalty = nn.Linear(settings.hidden_size, 2) if settings.distance else None

    def forward(self, features: Tensor, anchors: Tensor, places: Tensor, points: Tensor) -> Tensor:
        """Score each feature vector against each of `places`. `points` holds the positions of all places."""
        scores = nn.functional.linear(features, self.weights(places), self.biases(places)[:, 0])
        if self.distance_penalty:
            log_distances = _compute_log_distance(
                compute_pairwise_distances_km(anchors.flatten(0, 1), points[places]), places
            ).view(len(features), 2, -1)
            scores = scores - (self.distance_penalty(features)[..., None] * log_distances).sum(1)
        return scores

    def score_pairs(self, features: Tensor, anchors: Tensor, places: Tensor, points: Tensor) -> Tensor:
        """Score each feature vector against the corresponding element of `places`."""
        scores: Tensor = (features * self.weights(places)).sum(1) + self.biases(places)[:, 0]
        if self.distance_penalty:
            log_distances = _compute_log_distance(
                (anchors - points[places, None]).norm(dim=-1), places[:, None]
            )
            scores = scores - (self.distance_penalty(features) * log_distances).sum(1)
        return scores


def _compute_log_distance(distances_km: Tensor, places: Tensor) -> Tensor:
    """Compute log distances in place. The unknown place has no position, and gets 0."""
    return distances_km.add_(0.05).log_().mul_((places > 0) / 2)
