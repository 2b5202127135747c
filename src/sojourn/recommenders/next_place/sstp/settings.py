"""SSTP's settings, its presets and its ablations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sojourn.core.errors import InputError
from sojourn.recommenders.learning.training_config import apply_setting_overrides, validate_ranges

COMPONENT_NAMES = ("long_term", "short_term", "geography", "social")


@dataclass(frozen=True)
class SstpSettings:
    dimension: int = 32
    length: int = 50
    time_slots: int = 24
    layers: int = 1
    dropout: float = 0.3
    radius_m: float = 3000.0
    neighbours: int = 16
    similarity: float = 0.4
    category_weight: float = 0.3
    long_term: bool = True
    short_term: bool = True
    geography: bool = True
    social: bool = True
    # The next four are not in the paper.
    repeats: bool = True
    next_time: bool = True
    distance: bool = True
    averaging: bool = True
    learning_rate: float = 0.005
    weight_decay: float = 0.3
    batch_size: int = 32
    epochs: int = 30
    patience: int = 2
    softmax_places: int = 1024

    def __post_init__(self) -> None:
        validate_ranges(
            self,
            dimension=(2, 512),
            length=(1, 500),
            time_slots=(1, 1440),
            layers=(1, 8),
            dropout=(0, 0.9),
            radius_m=(1, 1e6),
            neighbours=(1, 128),
            similarity=(0, 1),
            category_weight=(0, 10),
            learning_rate=(1e-6, 1),
            weight_decay=(0, 10),
            batch_size=(1, 1024),
            epochs=(1, 10_000),
            patience=(1, 10_000),
            softmax_places=(16, 100_000),
        )
        if not any(getattr(self, component) for component in COMPONENT_NAMES):
            raise InputError(
                f"SSTP needs at least one of its components. Enable one of: {', '.join(COMPONENT_NAMES)}."
            )

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> SstpSettings:
        """Apply `settings` to the preset that their entry `preset` names."""
        overrides = dict(settings)
        preset = overrides.pop("preset", "default")
        if preset not in PRESETS:
            raise InputError(f"`preset` must be one of {', '.join(PRESETS)}, not {preset!r}.", field="preset")
        return apply_setting_overrides(PRESETS[preset], overrides)

    @property
    def hidden_size(self) -> int:
        """The size of a visit's three concatenated embeddings, and of each component's output."""
        return 3 * self.dimension


PRESETS = {
    "default": SstpSettings(),
    "paper": SstpSettings(
        dimension=100,
        layers=2,
        dropout=0.5,
        neighbours=32,
        repeats=False,
        next_time=False,
        distance=False,
        averaging=False,
        learning_rate=0.001,
        weight_decay=0.01,
        batch_size=128,
        epochs=200,
        patience=5,
        softmax_places=10_000,
    ),
}

# The paper's variants: each component removed, and each component alone.
ABLATIONS = {
    **{
        f"{name} (no {part})": {part: False}
        for name, part in zip(("SGSP", "SGLP", "SLSP", "GLSP"), COMPONENT_NAMES, strict=True)
    },
    **{
        f"{name} (only {part})": {other: other == part for other in COMPONENT_NAMES}
        for name, part in zip(("OLP", "OShP", "OGP", "OSoP"), COMPONENT_NAMES, strict=True)
    },
}
