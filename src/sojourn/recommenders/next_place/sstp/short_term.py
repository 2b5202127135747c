"""Short-term preference: a GRU over the same visits (Eq. 9)."""

from torch import Tensor, nn

from sojourn.recommenders.next_place.sstp.settings import SstpSettings


class ShortTermEncoder(nn.Module):
    def __init__(self, settings: SstpSettings) -> None:
        super().__init__()
        dropout = settings.dropout if settings.layers > 1 else 0
        self.gru = nn.GRU(
            settings.hidden_size, settings.hidden_size, settings.layers, batch_first=True, dropout=dropout
        )

    def forward(self, visits: Tensor) -> Tensor:
        states: Tensor = self.gru(visits)[0]
        return states
