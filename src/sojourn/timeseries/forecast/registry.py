"""The registry of forecasting models. PyTorch is imported only for ST-GWNN."""

from sojourn.core.artifacts import NamedArrays
from sojourn.core.dependencies import require_torch
from sojourn.core.errors import InputError
from sojourn.timeseries.forecast.baselines import LastValueModel, SeasonalMeanModel
from sojourn.timeseries.forecast.boosted import BoostedModel
from sojourn.timeseries.forecast.inputs import ForecastConfig
from sojourn.timeseries.forecast.model import ForecastModel
lazy from sojourn.timeseries.forecast.stgwnn import StgwnnModel

BASELINE_NAMES = ("seasonal", "last")
ABLATION_NAMES = tuple(f"stgwnn-no-{component}" for component in ("wavelet", "temporal", "spatial", "gate"))
MODEL_NAMES = ("auto", "boosted", "stgwnn", *BASELINE_NAMES, *ABLATION_NAMES)

_NON_NEURAL_MODELS: dict[str, type[BoostedModel] | type[LastValueModel]] = {
    "boosted": BoostedModel,
    "seasonal": SeasonalMeanModel,
    "last": LastValueModel,
}


def validate_model_name(name: str) -> None:
    if name not in MODEL_NAMES:
        raise InputError(f"`model` must be one of {', '.join(MODEL_NAMES)}, not '{name}'.", field="model")
    if name.startswith("stgwnn"):
        require_torch(name)


def create_model(name: str, config: ForecastConfig, device: str | None) -> ForecastModel:
    if name in _NON_NEURAL_MODELS:
        return _NON_NEURAL_MODELS[name](config)
    return _import_stgwnn(name)(config, ablated_component=name.partition("-no-")[2] or None, device=device)


def restore_model(name: str, config: ForecastConfig, arrays: NamedArrays) -> ForecastModel:
    model_class = _NON_NEURAL_MODELS.get(name) or _import_stgwnn(name)
    return model_class.from_arrays(config, arrays)


def _import_stgwnn(name: str) -> type[StgwnnModel]:
    validate_model_name(name)
    return StgwnnModel
