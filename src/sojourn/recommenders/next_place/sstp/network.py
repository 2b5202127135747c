"""The encoders, summed into one feature vector per step, and the output heads (Eq. 15)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sojourn.recommenders.next_place.sstp.embeddings import Embeddings, create_embedding
from sojourn.recommenders.next_place.sstp.geography import GeographicAttention, PlaceGraph
from sojourn.recommenders.next_place.sstp.long_term import LongTermEncoder
from sojourn.recommenders.next_place.sstp.place_head import PlaceHead
from sojourn.recommenders.next_place.sstp.repeat_head import RepeatHead
from sojourn.recommenders.next_place.sstp.settings import SstpSettings
from sojourn.recommenders.next_place.sstp.short_term import ShortTermEncoder
from sojourn.recommenders.next_place.sstp.social import SocialEncoder, UserGraph
from sojourn.recommenders.next_place.sstp.time_encoder import (
    GAP_BUCKET_COUNT,
    QueryTimeEncoder,
    bucketise_gaps,
)
from sojourn.recommenders.next_place.sstp.vocabulary import VISIT_COUNT_BUCKET_BOUNDS, Vocabulary
from sojourn.recommenders.next_place.sstp.windows import Batch

PLACES_PER_CHUNK = 10_000


class NeighbourGraphs(NamedTuple):
    places: PlaceGraph
    users: UserGraph


class SstpNetwork(nn.Module):
    """The SSTP network. Inference needs no graphs, since `cache_graph_context` stores their outputs."""

    place_context: Tensor
    user_context: Tensor

    def __init__(self, vocabulary: Vocabulary, settings: SstpSettings) -> None:
        super().__init__()
        user_count, place_count, category_count = (len(id_hashes) + 1 for id_hashes in vocabulary)
        hidden_size = settings.hidden_size
        self.embeddings = Embeddings(vocabulary, settings)
        self.gap_embedding = create_embedding(GAP_BUCKET_COUNT, hidden_size) if settings.next_time else None
        self.visit_count_embedding = (
            create_embedding(len(VISIT_COUNT_BUCKET_BOUNDS) + 1, hidden_size) if settings.repeats else None
        )
        self.sequence_encoders = nn.ModuleList(
            nn.Sequential(encoder(settings), nn.Linear(hidden_size, hidden_size))
            for encoder, is_enabled in (
                (LongTermEncoder, settings.long_term),
                (ShortTermEncoder, settings.short_term),
            )
            if is_enabled
        )
        self.geography = GeographicAttention(settings) if settings.geography else None
        self.social = SocialEncoder(settings) if settings.social else None
        self.query_time_encoder = QueryTimeEncoder(settings) if settings.next_time else None
        self.repeat_head = RepeatHead(settings) if settings.repeats else None
        self.input_norm, self.dropout, self.output_norm = (
            nn.LayerNorm(hidden_size),
            nn.Dropout(settings.dropout),
            nn.LayerNorm(hidden_size),
        )
        self.place_head, self.category_head = (
            PlaceHead(place_count, settings),
            nn.Linear(hidden_size, category_count),
        )
        self.register_buffer("place_context", torch.zeros(place_count, hidden_size if self.geography else 1))
        self.register_buffer("user_context", torch.zeros(user_count, hidden_size if self.social else 1))

    def forward(self, batch: Batch, graphs: NeighbourGraphs | None = None) -> tuple[Tensor, Tensor]:
        """Compute each step's features and its logits for the context visits. Training passes `graphs`."""
        input_visits = batch.context_visits if self.repeat_head else batch.window
        embedded = self.embeddings(input_visits.place, input_visits.minute, input_visits.category)
        if self.visit_count_embedding:
            embedded = embedded + self.visit_count_embedding(input_visits.visit_count_bucket)
        window, step_count = batch.window, batch.window.place_id_hash.shape[1]
        visits = embedded[:, -step_count:]
        if self.gap_embedding:
            visits = visits + self.gap_embedding(bucketise_gaps(window.gap_hours))
        visits = self.dropout(self.input_norm(visits))
        features = sum(
            (encoder(visits) for encoder in self.sequence_encoders),
            self._compute_graph_context(batch, graphs),
        )
        if self.query_time_encoder:
            features = self.query_time_encoder(features, batch.queries)
        features = self.output_norm(features)
        repeat_logits = (
            self.repeat_head(features, 4 * embedded, batch) if self.repeat_head else features[..., :0]
        )
        return self.dropout(features), repeat_logits

    def _compute_graph_context(self, batch: Batch, graphs: NeighbourGraphs | None) -> Tensor:
        places, users = batch.window.place, batch.user
        place_context, user_context = self.place_context[places], self.user_context[users][:, None]
        if graphs and self.geography:
            place_context = self.geography(places, graphs.places, self.embeddings)
        if graphs and self.social:
            user_context = self.social(users, places.shape[1], graphs.users, self.embeddings)
        return 4 * (place_context + user_context)

    @torch.no_grad()
    def cache_graph_context(self, graphs: NeighbourGraphs) -> None:
        if self.geography:
            all_places = torch.arange(len(self.place_context), device=self.place_context.device)
            for places in torch.split(all_places, PLACES_PER_CHUNK):
                self.place_context[places] = self.geography(places, graphs.places, self.embeddings)
        if self.social:
            self.user_context[:] = self.social.compute_expected_output(graphs.users, self.embeddings)
