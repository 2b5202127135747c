"""Stores files in the database, in checksummed parts. Arrays use safetensors, so loading runs no code."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from sqlalchemy import Connection, delete, func, insert, select

from sojourn.core.artifacts import NamedArrays
from sojourn.core.thread_pools import create_thread_pool
from sojourn.storage.schema import files

PART_SIZE_BYTES = 1 << 22
MAX_CHECKSUM_THREADS = 3

ByteArray = NDArray[np.uint8]


def split_into_parts(name: str, content: bytes | memoryview) -> Iterator[dict[str, Any]]:
    """Yield rows of `files`. Only the last part is below `PART_SIZE_BYTES`, which reveals truncation."""
    for part_index in range(len(content) // PART_SIZE_BYTES + 1):
        part = memoryview(content)[part_index * PART_SIZE_BYTES :][:PART_SIZE_BYTES]
        yield {"name": name, "part": part_index, "sha256": _compute_checksum(part), "content": part}


def read_bytes(connection: Connection, name: str, *, padding_ratio: float = 0) -> ByteArray | None:
    """Read a file, or return None if it is missing or corrupt.

    The result is padded with zeros by the fraction `padding_ratio`. Unused padding takes no physical memory.
    """
    has_name = files.c.name == name
    parts_query = select(files.c.sha256, func.length(files.c.content)).where(has_name).order_by(files.c.part)
    parts = connection.execute(parts_query).all()
    sizes = [size for _, size in parts]
    if not sizes or sizes[-1] >= PART_SIZE_BYTES or any(size != PART_SIZE_BYTES for size in sizes[:-1]):
        return None
    content = np.zeros(int(sum(sizes) * (1 + padding_ratio)), np.uint8)

    def verify_and_copy_part(part_index: int, part: bytes | None) -> bool:
        if part is None or _compute_checksum(part) != parts[part_index].sha256:
            return False
        content[part_index * PART_SIZE_BYTES :][: len(part)] = np.frombuffer(part, np.uint8)
        return True

    with create_thread_pool(MAX_CHECKSUM_THREADS) as pool:  # Hashing overlaps with reading.
        futures = [
            pool.submit(
                verify_and_copy_part,
                part_index,
                connection.scalar(select(files.c.content).where(has_name, files.c.part == part_index)),
            )
            for part_index in range(len(parts))
        ]
    return content if all(future.result() for future in futures) else None


def write_arrays(connection: Connection, name: str, arrays: NamedArrays) -> None:
    content = safetensors.numpy.save({key: np.ascontiguousarray(array) for key, array in arrays.items()})
    delete_file(connection, name)
    for part in split_into_parts(name, content):
        connection.execute(insert(files), part)


def delete_file(connection: Connection, name: str) -> None:
    connection.execute(delete(files).where(files.c.name == name))


def read_arrays(connection: Connection, name: str) -> NamedArrays | None:
    """Read a safetensors file, or return None if it is missing or corrupt."""
    content = read_bytes(connection, name)
    return None if content is None else safetensors.numpy.load(content.tobytes())


def _compute_checksum(content: bytes | memoryview) -> str:
    return sha256(content).hexdigest()
