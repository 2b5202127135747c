"""Long-term preference: causal multi-head self-attention (Eq. 7 and 8)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sojourn.recommenders.next_place.sstp.embeddings import create_embedding
from sojourn.recommenders.next_place.sstp.settings import SstpSettings

ATTENTION_HEAD_COUNT = 3  # Always divides `hidden_size`, which is 3 * `dimension`.


class SelfAttention(nn.Module):
    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.qkv_projection, self.output = (
            nn.Linear(hidden_size, 3 * hidden_size, bias=False),
            nn.Linear(hidden_size, hidden_size),
        )

    def forward(self, visits: Tensor) -> Tensor:
        queries, keys, values = (
            self.qkv_projection(visits).unflatten(-1, (3, ATTENTION_HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        )
        heads = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        output: Tensor = self.output(heads.transpose(1, 2).flatten(2))
        return output


class LongTermEncoder(nn.Module):
    """Pre-norm residual blocks of self-attention and feed-forward layers."""

    def __init__(self, settings: SstpSettings) -> None:
        super().__init__()
        hidden_size = settings.hidden_size
        self.position = create_embedding(settings.length, hidden_size)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(hidden_size), *block, nn.Dropout(settings.dropout))
            for _ in range(settings.layers)
            for block in (
                [SelfAttention(hidden_size)],
                [nn.Linear(hidden_size, hidden_size), nn.ReLU(), nn.Linear(hidden_size, hidden_size)],
            )
        )

    def forward(self, visits: Tensor) -> Tensor:
        visits = torch.add(visits, self.position(torch.arange(visits.shape[1], device=visits.device)))
        for block in self.blocks:
            visits = torch.add(visits, block(visits))
        return visits
