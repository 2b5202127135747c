"""The joint loss of place and category (Eq. 16), with a sampled softmax for large catalogues."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sojourn.recommenders.next_place.sstp.network import NeighbourGraphs, SstpNetwork
from sojourn.recommenders.next_place.sstp.place_head import compute_anchor_points
from sojourn.recommenders.next_place.sstp.repeat_head import MASKED_LOGIT
from sojourn.recommenders.next_place.sstp.vocabulary import UNKNOWN_INDEX
from sojourn.recommenders.next_place.sstp.windows import Batch


class Targets(NamedTuple):
    loss_mask: Tensor  # By window and step. The other fields have one element per unmasked step.
    place_id_hash: Tensor
    place: Tensor
    category: Tensor


class SoftmaxCandidates(NamedTuple):
    points: Tensor
    sampling_probabilities: Tensor  # By place. If all are 1, the softmax is exact.


def compute_losses(
    network: SstpNetwork,
    batch: Batch,
    targets: Targets,
    graphs: NeighbourGraphs | None,
    candidates: SoftmaxCandidates,
) -> tuple[Tensor, Tensor]:
    """Compute the summed cross-entropy of the places and of the categories.

    One softmax spans all places and the context visits. A place's probability includes that of its visits.
    """
    features, repeat_logits = network(batch, graphs)
    windows, steps = targets.loss_mask.nonzero(as_tuple=True)
    rows = windows * features.shape[1] + steps
    features, repeat_logits, anchors = (
        tensor.flatten(0, 1).index_select(0, rows)
        for tensor in (features, repeat_logits, compute_anchor_points(batch.window))
    )
    target_logits = network.place_head.score_pairs(features, anchors, targets.place, candidates.points)
    # A sampled place has the weight 1 / probability. The target is masked, since it is added exactly.
    sampled_places = (
        torch.rand_like(candidates.sampling_probabilities) < candidates.sampling_probabilities
    ).nonzero()[:, 0]
    scores = network.place_head(features, anchors, sampled_places, candidates.points)
    scores.sub_(candidates.sampling_probabilities[sampled_places].log()).masked_fill_(
        sampled_places == targets.place[:, None], MASKED_LOGIT
    )
    log_normaliser = target_logits.logaddexp(scores.logsumexp(1))
    if repeat_logits.shape[1]:
        is_other_place = batch.context_visits.place_id_hash[windows] != targets.place_id_hash[:, None]
        target_logits = target_logits.logaddexp(
            repeat_logits.masked_fill(is_other_place, MASKED_LOGIT).logsumexp(1)
        )
        log_normaliser = log_normaliser.logaddexp(repeat_logits.logsumexp(1))
    category_loss = functional.cross_entropy(
        network.category_head(features), targets.category, ignore_index=UNKNOWN_INDEX, reduction="sum"
    )
    return (log_normaliser - target_logits).sum(), category_loss
