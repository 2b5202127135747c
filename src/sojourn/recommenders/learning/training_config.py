"""The training configuration, and the parsing and validation of model settings."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from sojourn.core.artifacts import CheckpointStore
from sojourn.core.durations import parse_day_count
from sojourn.core.errors import InputError
from sojourn.core.keywords import format_suggestion

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


_BOOLEAN_STRINGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TYPE_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number"}


@dataclass(frozen=True)
class TrainingConfig:
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)  # Values may be unparsed strings.
    device: str | None = None
    checkpoints: CheckpointStore = field(default_factory=CheckpointStore)

    def __post_init__(self) -> None:
        if not (isinstance(self.seed, int) and self.seed >= 0):
            raise InputError(f"`seed` must be an integer of at least 0, not {self.seed!r}.", field="seed")


def apply_setting_overrides[Settings: "DataclassInstance"](
    defaults: Settings, overrides: Mapping[str, Any], *, day_settings: Collection[str] = ()
) -> Settings:
    """Return a copy of `defaults` with `overrides`, each parsed as the type of its default.

    The fields named in `day_settings` count days, and also accept a duration of whole days.
    """
    setting_names, values = [setting.name for setting in fields(defaults)], {}
    for key, value in overrides.items():
        name = key.strip().lower().replace("-", "_")
        if name not in setting_names:
            raise InputError(f"There is no setting '{key}'. {format_suggestion(name, setting_names)}")
        if name in day_settings:
            value = parse_day_count(value, name)
        value_type, text = type(getattr(defaults, name)), str(value).strip().lower()
        try:
            values[name] = _BOOLEAN_STRINGS[text] if value_type is bool else value_type(text)
        except KeyError, ValueError:
            raise InputError(
                f"`{name}` must be {_TYPE_DESCRIPTIONS[value_type]}, not {value!r}.", field=name
            ) from None
    return replace(defaults, **values)


def validate_ranges(settings: Any, **ranges: tuple[float, float]) -> None:
    for name, (minimum, maximum) in ranges.items():
        if not minimum <= getattr(settings, name) <= maximum:
            raise InputError(
                f"`{name}` must be from {minimum:g} to {maximum:g}, not {getattr(settings, name)}.",
                field=name,
            )
