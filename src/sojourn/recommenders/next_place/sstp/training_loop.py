"""Trains with early stopping, and resumes an interrupted run from its last complete epoch."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from hashlib import sha256

import numpy as np
import torch
from torch import Tensor

from sojourn.core import progress
from sojourn.core.artifacts import FORMAT_VERSION, NamedArrays, add_prefix, select_by_prefix
from sojourn.core.dependencies import resolve_device
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_place.sstp.dataset import SequenceDataset
from sojourn.recommenders.next_place.sstp.settings import SstpSettings
from sojourn.recommenders.next_place.sstp.trainer import Trainer

MIN_LOSS_IMPROVEMENT = 0.002

_logger = logging.getLogger("sojourn")


@dataclass
class _TrainingProgress:
    epoch_count: int = 0
    step_count: int = 0
    best_epoch: int = 0
    best_loss: float = np.inf


def train_network(dataset: SequenceDataset, settings: SstpSettings, config: TrainingConfig) -> NamedArrays:
    """Train the network, and return the weights of the best epoch as NumPy arrays."""
    device, fingerprint = resolve_device(config.device), _compute_fingerprint(dataset, settings, config.seed)
    with _use_deterministic_algorithms(device):
        torch.manual_seed(config.seed)
        trainer, state, best_weights = Trainer(dataset, settings, device), _TrainingProgress(), NamedArrays()
        if checkpoint := config.checkpoints.load_checkpoint(fingerprint):
            state, best_weights = _restore_checkpoint(trainer, checkpoint)
        while (
            state.epoch_count < settings.epochs and state.epoch_count - state.best_epoch < settings.patience
        ):
            _train_epoch(trainer, state, config.seed)
            loss = trainer.compute_validation_loss()
            _logger.info("SSTP, epoch %d: validation loss %.3f", state.epoch_count, loss)
            if (
                loss < state.best_loss - MIN_LOSS_IMPROVEMENT
                or not best_weights
                or not dataset.validation_counts.any()
            ):
                state.best_epoch, state.best_loss, best_weights = (
                    state.epoch_count,
                    loss,
                    _convert_to_arrays("", trainer.averaged_network.state_dict()),
                )
            config.checkpoints.save_checkpoint(fingerprint, _build_checkpoint(trainer, state, best_weights))
    return best_weights


def _train_epoch(trainer: Trainer, state: _TrainingProgress, seed: int) -> None:
    """Train one epoch, seeded by `seed` and the epoch index so that resuming changes no result."""
    rng = np.random.default_rng([seed, state.epoch_count])
    torch.manual_seed(rng.integers(1 << 62))
    batches = trainer.dataset.sample_training_batches(trainer.settings, rng)
    label_suffix = f" (best validation loss {state.best_loss:.3f})" if state.epoch_count else ""
    with progress.track_step(
        f"Training SSTP, epoch {state.epoch_count + 1}{label_suffix}", len(batches)
    ) as advance:
        for windows in batches:
            trainer.train_batch(windows, state.step_count, rng)
            state.step_count += 1
            advance(1)
    state.epoch_count += 1


@contextmanager
def _use_deterministic_algorithms(device: torch.device) -> Iterator[None]:
    """Use deterministic algorithms on CUDA, then restore PyTorch's random state and settings."""
    is_cuda, was_deterministic = device.type == "cuda", torch.are_deterministic_algorithms_enabled()
    was_warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    with torch.random.fork_rng([device] if is_cuda else []), torch.enable_grad():
        torch.use_deterministic_algorithms(was_deterministic or is_cuda, warn_only=not was_deterministic)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(was_deterministic, warn_only=was_warn_only)


def _compute_fingerprint(dataset: SequenceDataset, settings: SstpSettings, seed: int) -> str:
    # Checkpoints are not migrated, so one of another format must not match.
    digest = sha256(repr((FORMAT_VERSION, settings, seed)).encode())
    for array in (*dataset.vocabulary, dataset.tokens, dataset.user_offsets, dataset.user_neighbours):
        digest.update(array.tobytes())
    return digest.hexdigest()


def _convert_to_arrays(prefix: str, tensors: Mapping[str, Tensor]) -> NamedArrays:
    return {prefix + name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def select_tensors_by_prefix(prefix: str, arrays: NamedArrays) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in select_by_prefix(prefix, arrays).items()}


def _build_checkpoint(trainer: Trainer, state: _TrainingProgress, best_weights: NamedArrays) -> NamedArrays:
    arrays = {"progress": np.array(astuple(state))} | add_prefix("best/", best_weights)
    arrays |= _convert_to_arrays("network/", trainer.network.state_dict()) | _convert_to_arrays(
        "average/", trainer.averaged_network.state_dict()
    )
    for parameter_index, moments in trainer.optimiser.state_dict()["state"].items():
        arrays |= _convert_to_arrays(f"adam/{parameter_index}/", moments)
    return arrays


def _restore_checkpoint(trainer: Trainer, checkpoint: NamedArrays) -> tuple[_TrainingProgress, NamedArrays]:
    trainer.network.load_state_dict(select_tensors_by_prefix("network/", checkpoint))
    trainer.averaged_network.load_state_dict(select_tensors_by_prefix("average/", checkpoint))
    parameter_indices = {int(name.split("/")[1]) for name in checkpoint if name.startswith("adam/")}
    moments = {
        parameter_index: select_tensors_by_prefix(f"adam/{parameter_index}/", checkpoint)
        for parameter_index in parameter_indices
    }
    trainer.optimiser.load_state_dict(trainer.optimiser.state_dict() | {"state": moments})
    epoch_count, step_count, best_epoch, best_loss = checkpoint["progress"].tolist()
    return _TrainingProgress(int(epoch_count), int(step_count), int(best_epoch), best_loss), select_by_prefix(
        "best/", checkpoint
    )
