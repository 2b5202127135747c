"""Stores a forecaster's artifact as one safetensors file, with a checksum."""

from hashlib import sha256
from pathlib import Path

import numpy as np
import safetensors.numpy

from sojourn.core.artifact_migration import apply_renames, migrate_artifact, rename_keys
from sojourn.core.artifacts import (
    ModelArtifact,
    NamedArrays,
    decode_artifact,
    encode_artifact,
    encode_text,
    from_json_array,
    to_json_array,
)
from sojourn.core.errors import InputError, WorkspaceError
from sojourn.io.writing import open_atomic_file
from sojourn.timeseries.forecast.registry import MODEL_NAMES
from sojourn.timeseries.forecast.renames import (
    FORMAT_1_BOOSTED_RENAMES,
    FORMAT_1_FORECASTER_RENAMES,
    FORMAT_1_STGWNN_RENAMES,
)


def write_model_file(path: Path, artifact: ModelArtifact) -> None:
    arrays = {name: np.ascontiguousarray(values) for name, values in encode_artifact(artifact).items()}
    with open_atomic_file(path) as file:
        file.write(safetensors.numpy.save(arrays | {"sha256": encode_text(_compute_checksum(arrays))}))


def read_model_file(path: Path) -> ModelArtifact:
    """Read a forecaster file, and upgrade it to the current format."""
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
    except OSError as error:
        raise InputError(f"'{path}' cannot be read: {error.strerror or error}.", field="path") from error
    except safetensors.SafetensorError, KeyError:
        arrays = {}
    if "sha256" not in arrays or arrays.pop("sha256").tobytes() != _compute_checksum(arrays).encode():
        raise InputError(f"'{path}' is not a saved forecaster, or it is damaged.", field="path")
    try:
        artifact = decode_artifact(arrays)
    except WorkspaceError as error:
        raise InputError(
            f"'{path}' was saved by another version of Sojourn. {error}", field="path"
        ) from error
    return migrate_artifact(artifact, {1: _upgrade_format_1})


def _upgrade_format_1(artifact: ModelArtifact) -> ModelArtifact:
    tables = {"": [FORMAT_1_FORECASTER_RENAMES], "boosted/": [FORMAT_1_BOOSTED_RENAMES]}
    tables |= {f"{name}/": [FORMAT_1_STGWNN_RENAMES] for name in MODEL_NAMES if name.startswith("stgwnn")}
    arrays = dict(artifact.arrays)
    for name, array in artifact.arrays.items():
        if name.endswith("/shape"):  # A network's shape is a JSON array.
            shape = rename_keys(from_json_array(array.values), FORMAT_1_STGWNN_RENAMES.metadata)
            arrays[name] = array._replace(values=to_json_array(shape))
    return apply_renames(artifact._replace(arrays=arrays), tables)


def _compute_checksum(arrays: NamedArrays) -> str:
    return sha256(b"".join(key.encode() + arrays[key].tobytes() for key in sorted(arrays))).hexdigest()
