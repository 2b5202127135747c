"""The format in which models are stored and sent: versioned JSON metadata and named arrays."""

import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.core.errors import WorkspaceError

# Increment it, and add a migration, when a stored name changes after a release.
FORMAT_VERSION = 2
# Format 1 forecasters used this name, so release 1 can report that a file is too new.
_HEADER_ARRAY_NAME = "facts"

NamedArrays = dict[str, NDArray[Any]]
Entity = Literal["user", "place"]


class StoredArray(NamedTuple):
    """An array and the entity that its rows describe, or None if no row belongs to one user or place.

    A part of an artifact that has rows of an entity also has one id array for it. The last rows of each
    array correspond to those ids, in order. Any rows before them are shared, such as one for unknown ids.
    """

    values: NDArray[Any]
    row_entity: Entity | None
    is_id_array: bool = False


class ModelArtifact(NamedTuple):
    """A model's state. Names that share a prefix ending in `/` form a part, such as a nested model.

    Erasure does not inspect `metadata`, so it must contain nothing about a user or a place.
    """

    format_version: int
    metadata: dict[str, Any]
    arrays: dict[str, StoredArray]

    @classmethod
    def create(cls, arrays: Mapping[str, StoredArray] | None = None, /, **metadata: Any) -> Self:
        """Create an artifact in the current format. `metadata` must be serialisable as JSON."""
        return cls(FORMAT_VERSION, metadata, dict(arrays or {}))

    def merge_part(self, part: ModelArtifact, prefix: str = "") -> Self:
        """Return a copy that also contains `part` under `prefix`. Entries of `part` take precedence."""
        return self._replace(
            metadata=self.metadata | add_prefix(prefix, part.metadata),
            arrays=self.arrays | add_prefix(prefix, part.arrays),
        )

    def select_part(self, prefix: str) -> Self:
        return self._replace(
            metadata=select_by_prefix(prefix, self.metadata), arrays=select_by_prefix(prefix, self.arrays)
        )

    def get_values(self) -> NamedArrays:
        return {name: array.values for name, array in self.arrays.items()}

    def get_row_ids(self, name: str) -> NDArray[np.int64]:
        """Return the id hashes of the last rows of the array `name`, which must have a row entity."""
        values, entity, _ = self.arrays[name]
        id_arrays = [
            array.values
            for other_name, array in self.arrays.items()
            if array.is_id_array
            and array.row_entity == entity
            and split_prefix(other_name)[0] == split_prefix(name)[0]
        ]
        if len(id_arrays) != 1 or len(id_arrays[0]) > len(values):
            raise ValueError(f"The array '{name}' needs exactly one {entity} id array, and a row per id.")
        return id_arrays[0]


def declare_rows(entity: Entity | None, arrays: NamedArrays) -> dict[str, StoredArray]:
    """Declare that each array has one row per user or place, or with None that no row belongs to one."""
    return {name: StoredArray(values, entity) for name, values in arrays.items()}


def declare_ids(entity: Entity, name: str, id_hashes: NDArray[np.int64]) -> dict[str, StoredArray]:
    """Declare the id hashes of the users or places whose rows the other arrays contain."""
    return {name: StoredArray(id_hashes, entity, is_id_array=True)}


def encode_artifact(artifact: ModelArtifact) -> NamedArrays:
    """Flatten an artifact into arrays for safetensors, with one more array for the JSON header."""
    for name, array in artifact.arrays.items():
        if array.row_entity:
            artifact.get_row_ids(name)  # Rejects rows that erasure could not attribute.
    header = {
        "format": artifact.format_version,
        "metadata": artifact.metadata,
        "rows": {name: array[1:] for name, array in artifact.arrays.items()},
    }
    return artifact.get_values() | {_HEADER_ARRAY_NAME: to_json_array(header)}


def decode_artifact(arrays: NamedArrays) -> ModelArtifact:
    """Invert `encode_artifact`. The arrays of format 1 have no row entities until they are migrated.

    Raises:
        WorkspaceError: The format version is unknown.
    """
    arrays = dict(arrays)
    header = from_json_array(arrays.pop(_HEADER_ARRAY_NAME)) if _HEADER_ARRAY_NAME in arrays else {}
    version = header.pop("format", 1)
    if version not in range(1, FORMAT_VERSION + 1):
        raise WorkspaceError(
            f"The model has format {version}, but this version of Sojourn reads formats 1 to "
            f"{FORMAT_VERSION}. Upgrade Sojourn, or train the model again."
        )
    if version == 1:
        return ModelArtifact(version, header, declare_rows(None, arrays))
    stored_arrays = {name: StoredArray(values, *header["rows"][name]) for name, values in arrays.items()}
    return ModelArtifact(version, header["metadata"], stored_arrays)


def split_prefix(name: str) -> tuple[str, str]:
    """Split a name into the prefix of its part, which may be empty, and the name within that part."""
    start = name.rfind("/") + 1
    return name[:start], name[start:]


def add_prefix[Value](prefix: str, entries: Mapping[str, Value]) -> dict[str, Value]:
    return {prefix + name: value for name, value in entries.items()}


def select_by_prefix[Value](prefix: str, entries: Mapping[str, Value]) -> dict[str, Value]:
    """Invert `add_prefix`, and drop the entries without `prefix`."""
    return {name.removeprefix(prefix): value for name, value in entries.items() if name.startswith(prefix)}


def encode_text(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode(), np.uint8)


def to_json_array(value: Any) -> NDArray[np.uint8]:
    return encode_text(json.dumps(value))


def from_json_array(array: NDArray[np.uint8]) -> Any:
    return json.loads(array.tobytes())


class CheckpointStore:
    """Stores the progress of training, to resume after an interruption. This base class stores nothing."""

    def load_checkpoint(self, name: str) -> NamedArrays | None:
        return None

    def save_checkpoint(self, name: str, arrays: NamedArrays) -> None:
        pass
