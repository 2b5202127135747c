"""Encodes the query's information on the time of the next visit. It is not in the paper."""

from torch import Tensor, nn

from sojourn.core.local_time import MINUTES_PER_DAY
from sojourn.recommenders.next_place.query import TimeMode
from sojourn.recommenders.next_place.sstp.embeddings import create_embedding
from sojourn.recommenders.next_place.sstp.settings import SstpSettings
from sojourn.recommenders.next_place.sstp.windows import QueryTensors

GAP_BUCKET_COUNT = 24


def bucketise_gaps(hours: Tensor) -> Tensor:
    """Assign logarithmic buckets with a ratio of about 1.5, from under a minute to over two weeks."""
    return ((hours * 60).log1p() * 2.3).long().clamp(max=GAP_BUCKET_COUNT - 1)


class QueryTimeEncoder(nn.Module):
    def __init__(self, settings: SstpSettings) -> None:
        super().__init__()
        hidden_size = settings.hidden_size
        self.elapsed_time, self.hour, self.day = (
            create_embedding(len(TimeMode) * row_count, hidden_size)
            for row_count in (GAP_BUCKET_COUNT, 24, 7)
        )
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(hidden_size),
            nn.Linear(hidden_size, 2 * hidden_size),
            nn.ReLU(),
            nn.Linear(2 * hidden_size, hidden_size),
        )

    def forward(self, features: Tensor, queries: QueryTensors) -> Tensor:
        embedding_inputs = (
            (self.elapsed_time, bucketise_gaps(queries.elapsed_hours)),
            (self.hour, queries.minute // 60 % 24),
            (self.day, queries.minute // MINUTES_PER_DAY),
        )
        for embedding, indices in embedding_inputs:
            features = features + 4 * embedding(indices * len(TimeMode) + queries.mode)
        output: Tensor = features + self.feed_forward(features)
        return output
