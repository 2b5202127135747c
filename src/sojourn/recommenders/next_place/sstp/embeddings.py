"""The four embeddings (Eq. 1 to 4)."""

import torch
from torch import Tensor, nn

from sojourn.core.local_time import MINUTES_PER_DAY
from sojourn.recommenders.next_place.sstp.settings import SstpSettings
from sojourn.recommenders.next_place.sstp.vocabulary import Vocabulary

INITIAL_WEIGHT_STD = 0.1


def create_embedding(row_count: int, dimension: int) -> nn.Embedding:
    embedding = nn.Embedding(row_count, dimension)
    nn.init.normal_(embedding.weight, std=INITIAL_WEIGHT_STD)
    return embedding


class Embeddings(nn.Module):
    def __init__(self, vocabulary: Vocabulary, settings: SstpSettings) -> None:
        super().__init__()
        self.user, self.place, self.category = (
            create_embedding(len(id_hashes) + 1, settings.dimension) for id_hashes in vocabulary
        )
        self.time_slot = create_embedding(settings.time_slots, settings.dimension)

    def forward(self, places: Tensor, minutes: Tensor, categories: Tensor) -> Tensor:
        slots = minutes % MINUTES_PER_DAY * self.time_slot.num_embeddings // MINUTES_PER_DAY
        return torch.cat([self.place(places), self.time_slot(slots), self.category(categories)], -1)

    def embed_places(self, places: Tensor, categories: Tensor) -> Tensor:
        return torch.cat([self.place(places), self.category(categories)], -1)
