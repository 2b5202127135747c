"""Loads and caches the active model of each task."""

import threading
from typing import Any, NamedTuple, cast

from sojourn.core.errors import InputError, NotTrainedError
from sojourn.recommenders.registry import TASK_NAMES, get_task_spec
from sojourn.storage import models
from sojourn.storage.database import Database, DatabaseStatus
from sojourn.storage.models import ModelVersion
from sojourn.workspace.model_store import load_model


class _CacheEntry(NamedTuple):
    status: DatabaseStatus  # The status at which `version` was last confirmed to be active.
    version: ModelVersion
    model: Any


class ActiveModels:
    """A thread-safe cache. Loading a model blocks only the queries that need that model."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._entries: dict[str, _CacheEntry] = {}
        self._load_locks = {task: threading.RLock() for task in TASK_NAMES}
        self._thread_state = threading.local()

    def get_model(self, task: str, status: DatabaseStatus, *, wait: bool = True) -> Any:
        """Return the active model of `task`. If `wait` is false, return None instead of loading it."""
        if (entry := self._get_current_entry(task, status)) is None:
            if not wait:
                return None
            with self._load_locks[task]:
                entry = self._get_current_entry(task, status) or self._load_entry(task, status)
        self._thread_state.version = entry.version
        return entry.model

    def get_last_used_version(self) -> ModelVersion:
        """Return the version of the model that `get_model` last returned to this thread."""
        if not hasattr(self._thread_state, "version"):
            raise InputError("This thread has not queried a model yet. Request a recommendation first.")
        return cast(ModelVersion, self._thread_state.version)

    def _get_current_entry(self, task: str, status: DatabaseStatus) -> _CacheEntry | None:
        entry = self._entries.get(task)
        return entry if entry and entry.status.activations >= status.activations else None

    def _load_entry(self, task: str, status: DatabaseStatus) -> _CacheEntry:
        previous = self._entries.pop(task, None)
        with self._database.begin_read() as connection:
            version = models.get_active_version(connection, task)
            if version is None:
                raise NotTrainedError(
                    f"No {get_task_spec(task).display_name} model is trained yet. "
                    "Run `sojourn train` or call `train()`."
                )
            # An erasure rewrites the arrays of a version.
            if previous and (previous.version, previous.status.erasures) == (version, status.erasures):
                model = previous.model
            else:
                model = load_model(connection, version)
        entry = self._entries[task] = _CacheEntry(status, version, model)
        return entry
