"""A pointer head over the user's earlier visits. It is not in the paper.

Most visits are repeats. A pointer learns this with parameters that all users share, unlike embeddings, so
it also works for users and places added after training.
"""

import math

import torch
from torch import Tensor, nn

from sojourn.core.local_time import MINUTES_PER_DAY, MINUTES_PER_WEEK
from sojourn.recommenders.next_place.sstp.embeddings import create_embedding
from sojourn.recommenders.next_place.sstp.place_head import compute_pairwise_distances_km
from sojourn.recommenders.next_place.sstp.settings import SstpSettings
from sojourn.recommenders.next_place.sstp.time_encoder import GAP_BUCKET_COUNT, bucketise_gaps
from sojourn.recommenders.next_place.sstp.windows import Batch

PERIOD_LENGTHS_MINUTES = (
    *(MINUTES_PER_DAY / n for n in (1, 2, 3, 4, 6, 12)),
    *(MINUTES_PER_WEEK / n for n in (1, 2, 3)),
)
RELATION_FEATURE_COUNT = 6
MASKED_LOGIT = -1e9  # Its exponential is 0, and unlike -inf it keeps gradients finite.


def _encode_periodic_time(minutes: Tensor) -> Tensor:
    """Encode times so that a dot product is the cosine of their difference, for each period."""
    angles = minutes[..., None] * (2 * math.pi / torch.tensor(PERIOD_LENGTHS_MINUTES, device=minutes.device))
    return torch.stack([angles.cos(), angles.sin()], -1)


def _compute_relation_features(batch: Batch, steps_back: Tensor) -> list[Tensor]:
    """Compute the pairwise features of each window step and each context visit."""
    window, context = batch.window, batch.context_visits
    same_place = window.place_id_hash[:, :, None] == context.place_id_hash[:, None]
    after_same_place = nn.functional.pad((same_place & context.valid_mask[:, None])[..., :-1], (1, 0))
    hours = ((window.hours + batch.queries.elapsed_hours)[:, :, None] - context.hours[:, None]).clamp_(min=0)
    distances_km = compute_pairwise_distances_km(window.point, context.point)
    return [
        same_place.float(),
        after_same_place.float(),
        steps_back.clamp(min=0).log1p() / 3 - 1,
        hours.div(6).add_(1).log_().div_(3).sub_(1),
        hours.div_(3).add_(1).reciprocal_(),
        distances_km.add_(0.1).log_().div_(2),
    ]


class RepeatHead(nn.Module):
    def __init__(self, settings: SstpSettings) -> None:
        super().__init__()
        self.split_sizes = [settings.dimension, len(PERIOD_LENGTHS_MINUTES), RELATION_FEATURE_COUNT, 1]
        self.query = nn.Linear(settings.hidden_size, sum(self.split_sizes))
        self.key = nn.Linear(settings.hidden_size, settings.dimension)
        self.gap = create_embedding(GAP_BUCKET_COUNT, settings.dimension)
        nn.init.normal_(self.query.weight, std=0.01)

    def forward(self, features: Tensor, embedded: Tensor, batch: Batch) -> Tensor:
        """Compute, by window, step and context visit, the logit that the visit's place is next."""
        context, device = batch.context_visits, features.device
        content, period_weights, relation_weights, bias = self.query(features).split(self.split_sizes, -1)
        queries = [
            content,
            (period_weights[..., None] * _encode_periodic_time(batch.queries.minute)).flatten(-2),
        ]
        keys = [
            self.key(embedded) + self.gap(bucketise_gaps(context.gap_hours)),
            _encode_periodic_time(context.minute).flatten(-2),
        ]
        scores: Tensor = torch.baddbmm(bias, torch.cat(queries, -1), torch.cat(keys, -1).mT)
        positions = torch.arange(context.place_id_hash.shape[1], device=device)
        steps_back = positions[-features.shape[1] :, None] - positions
        for weight, relation in zip(
            relation_weights.split(1, -1), _compute_relation_features(batch, steps_back), strict=True
        ):
            scores = scores.addcmul(weight, relation)
        return scores.masked_fill((steps_back < 0) | ~context.valid_mask[:, None], MASKED_LOGIT)
