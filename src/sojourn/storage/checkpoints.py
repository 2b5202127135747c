"""Stores the checkpoints of unfinished training runs in the database."""

from typing import override

from sqlalchemy import Connection, delete

from sojourn.core.artifacts import CheckpointStore, NamedArrays
from sojourn.storage.database import Database, read_status
from sojourn.storage.files import read_arrays, write_arrays
from sojourn.storage.schema import files

CHECKPOINT_PREFIX = "checkpoint/"


class DatabaseCheckpointStore(CheckpointStore):
    def __init__(self, database: Database, erasure_count: int) -> None:
        self._database, self._erasure_count, self._was_used = database, erasure_count, False

    @override
    def load_checkpoint(self, name: str) -> NamedArrays | None:
        self._was_used = True
        with self._database.begin_read() as connection:
            return read_arrays(connection, CHECKPOINT_PREFIX + name)

    @override
    def save_checkpoint(self, name: str, arrays: NamedArrays) -> None:
        with self._database.begin_write() as connection:
            # After an erasure, the checkpoint could contain the erased user.
            if read_status(connection).erasures == self._erasure_count:
                write_arrays(connection, CHECKPOINT_PREFIX + name, arrays)

    def delete_checkpoints(self, connection: Connection) -> None:
        """Delete all checkpoints, including those of abandoned runs, if this run used checkpoints."""
        if self._was_used:
            connection.execute(delete(files).where(files.c.name.startswith(CHECKPOINT_PREFIX)))
