"""Data transfer to and from tasks: in memory within a process, otherwise through the shared directory."""

import shutil
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl
import safetensors.numpy
from numpy.typing import NDArray

from sojourn.core.errors import ClusterError
from sojourn.execution import worker

_ARRAYS_FILE_NAME = "arrays.safetensors"


@dataclass
class Payload:
    """Data that is stored without pickle: tables as Parquet, and numeric arrays as safetensors."""

    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Codec[Value]:
    encode: Callable[[Value], Payload]
    decode: Callable[[Payload], Value]


def _get_payload_tables(payload: Payload) -> Mapping[str, pl.DataFrame]:
    return payload.tables


TABLES_CODEC = Codec[Mapping[str, pl.DataFrame]](Payload, _get_payload_tables)


class DataHandle[Value](Protocol):
    def load_value(self) -> Value: ...

    def load_cached_value(self) -> Value:
        """Load the value once per process. Tasks share it, and must not modify it."""

    def release_value(self) -> None: ...


@dataclass(frozen=True)
class _MemoryHandle[Value]:
    value: Value

    def load_value(self) -> Value:
        return self.value

    load_cached_value = load_value

    def release_value(self) -> None:
        """Do nothing, since the value is garbage-collected with its handle."""


@dataclass(frozen=True)
class _FileHandle[Value]:
    directory: Path
    decode: Callable[[Payload], Value]

    def load_value(self) -> Value:
        files = list(self.directory.iterdir())
        tables = {
            file.stem: pl.read_parquet(file, glob=False) for file in files if file.name != _ARRAYS_FILE_NAME
        }
        arrays = (
            safetensors.numpy.load_file(self.directory / _ARRAYS_FILE_NAME)
            if len(files) > len(tables)
            else {}
        )
        return self.decode(Payload(tables, arrays))

    def load_cached_value(self) -> Value:
        return worker.get_cached_payload(self.directory, self.load_value)  # type: ignore[no-any-return]

    def release_value(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)


def consume_handle[Value](handle: DataHandle[Value]) -> Value:
    """Load and release a value. Only the client may call this, since a retried task needs its inputs."""
    value = handle.load_value()
    handle.release_value()
    return value


@dataclass(frozen=True)
class Transport:
    directory: Path | None = None  # None where tasks run in this process.

    def send_value[Value](self, value: Value, codec: Codec[Value]) -> DataHandle[Value]:
        """Store `value` under a unique name that is returned only when complete, so retries are safe."""
        if self.directory is None:
            return _MemoryHandle(value)
        payload, payload_directory = codec.encode(value), self.directory / uuid.uuid4().hex
        try:
            payload_directory.mkdir(mode=0o700)
            for name, table in payload.tables.items():
                # Uncompressed, since the file is short-lived and the client's CPU is the bottleneck.
                table.write_parquet(
                    payload_directory / f"{name}.parquet", compression="uncompressed", statistics=False
                )
            if payload.arrays:
                arrays = {name: np.ascontiguousarray(array) for name, array in payload.arrays.items()}
                safetensors.numpy.save_file(arrays, payload_directory / _ARRAYS_FILE_NAME)
        except (OSError, pl.exceptions.ComputeError, safetensors.SafetensorError) as error:
            raise ClusterError(f"The directory for `shared_folder` cannot be written: {error}") from error
        return _FileHandle(payload_directory, codec.decode)
