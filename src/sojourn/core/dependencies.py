"""Loads PyTorch and LightGBM, and explains how to install a missing dependency."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from sojourn.core.errors import InputError, SojournError

if TYPE_CHECKING:
    import torch


def has_torch() -> bool:
    return find_spec("torch") is not None


def require_torch(model: str) -> None:
    if not has_torch():
        raise SojournError(
            f"The model '{model}' needs PyTorch. In Sojourn's directory, run: pip install '.[neural]'"
        )


def resolve_device(name: str | None) -> torch.device:
    """Return the device `name`. The default is CUDA if it is available, and otherwise the CPU."""
    import torch

    cuda_devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available_devices = [*(["cuda"] if cuda_devices else []), "cpu", *cuda_devices]
    if name is not None and name not in available_devices:
        raise InputError(
            f"This machine has no device '{name}'. Set `device` to one of: {', '.join(available_devices)}.",
            field="device",
        )
    return torch.device(name or available_devices[0])


def load_lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise SojournError(
            f"LightGBM cannot load ({error}). It needs OpenMP: "
            "`apt install libgomp1` or `brew install libomp`."
        ) from None
    return lightgbm
