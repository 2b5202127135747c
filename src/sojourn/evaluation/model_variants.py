"""The models and settings that a next-place evaluation compares."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sojourn.core.errors import InputError
from sojourn.recommenders.next_place.sstp.settings import ABLATIONS
from sojourn.recommenders.registry import TASK_SPECS, get_model_spec

DEFAULT_SWEEP_VALUES = {
    "dimension": (10, 32, 64, 100),
    "length": (10, 25, 50, 100),
    "category_weight": (0, 0.1, 0.3, 1),
}

ParameterSweep = Mapping[str, Sequence[Any] | None]  # Values by setting. None selects the defaults.


class ModelVariant(NamedTuple):
    model_name: str
    settings: Mapping[str, Any]


def build_model_variants(
    models: Sequence[str] | None, settings: Mapping[str, Any], ablations: bool, sweep: ParameterSweep
) -> dict[str, ModelVariant]:
    """Return the variants by label. All are validated here, so that an error occurs before training."""
    model_names = [models] if isinstance(models, str) else list(models or ())
    overrides_by_label: dict[str, Mapping[str, Any]] = dict(ABLATIONS) if ablations else {}
    for name, values in sweep.items():
        if not values and name not in DEFAULT_SWEEP_VALUES:
            raise InputError(
                f"`sweep` has no values for '{name}'. List them, or sweep a setting that has default values: "
                f"{', '.join(DEFAULT_SWEEP_VALUES)}.",
                field="sweep",
            )
        overrides_by_label |= {
            f"sstp, {name}={value}": {name: value} for value in values or DEFAULT_SWEEP_VALUES[name]
        }
    if overrides_by_label or (settings and not model_names):
        model_names.insert(0, "sstp")
    specs = TASK_SPECS["next"].models
    configurable_names = [spec.name for spec in specs if spec.settings_path]
    if settings and not set(model_names) & set(configurable_names):
        raise InputError(
            f"Settings were given, but only these models have settings: {', '.join(configurable_names)}.",
            field="settings",
        )
    variants = {
        name: ModelVariant(name, settings if name in configurable_names else {})
        for name in model_names or [specs[0].name]
    }
    variants |= {
        label: ModelVariant("sstp", {**settings, **overrides})
        for label, overrides in overrides_by_label.items()
    }
    for variant in variants.values():
        spec = get_model_spec("next", variant.model_name)
        spec.import_model_class()
        spec.validate_settings(variant.settings)
    return variants | {spec.name: ModelVariant(spec.name, {}) for spec in specs if spec.is_baseline}
