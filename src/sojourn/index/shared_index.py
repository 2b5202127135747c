"""Thread-safe access to a visit index that follows the database."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sojourn.index.index_updater import IndexUpdater
from sojourn.index.visit_index import VisitIndex
from sojourn.storage.database import Database, DatabaseStatus


class IndexBusyError(Exception):
    """A read with `wait=False` would have to wait for, or perform, an index update."""


class _ThreadState(threading.local):
    holds_lock = False


class SharedIndex:
    """A visit index behind a readers-writer lock. Only applying the change log is exclusive.

    Every reader passes through `_update_lock`. A thread that finds the index outdated keeps that lock while
    the active readers finish, so new readers cannot starve the update.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._updater = IndexUpdater(database)
        self._update_lock = threading.Lock()
        self._readers_changed = threading.Condition(threading.Lock())
        self._reader_ids: set[int] = set()
        self._thread_state = _ThreadState()

    @contextmanager
    def read_index(self, status: DatabaseStatus, *, wait: bool = True) -> Iterator[VisitIndex]:
        """Hold the shared lock, and yield an index that is at least as new as `status`.

        The index does not change during the block, and the caller must not modify it.

        Raises:
            IndexBusyError: `wait` is false, and the index is outdated or being updated.
        """
        if self._thread_state.holds_lock:
            # A nested read, such as one from a progress callback, cannot wait for its own outer block.
            # If that block's index is outdated, the nested read loads a temporary one.
            is_current = self._updater.is_current(status)
            if not (wait or is_current):
                raise IndexBusyError
            yield (self._updater if is_current else IndexUpdater(self._database)).get_index(status)
            return
        try:
            self._thread_state.holds_lock = True
            yield self._acquire_shared_lock(status, wait)
        finally:
            self._thread_state.holds_lock = False
            with self._readers_changed:
                self._reader_ids.discard(threading.get_ident())
                self._readers_changed.notify()

    def _acquire_shared_lock(self, status: DatabaseStatus, wait: bool) -> VisitIndex:
        if not self._update_lock.acquire(blocking=wait):
            raise IndexBusyError
        try:
            if not self._updater.is_current(status):
                if not wait:
                    raise IndexBusyError
                with self._readers_changed:
                    self._readers_changed.wait_for(lambda: not self._reader_ids)
            visit_index = self._updater.get_index(status)
            self._reader_ids.add(threading.get_ident())
            return visit_index
        finally:
            self._update_lock.release()


class ScratchIndex:
    """A second visit index, which one thread at a time may modify temporarily. It is loaded on first use."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.RLock()
        self._idle_updater: IndexUpdater | None = None

    @contextmanager
    def borrow_index(self, status: DatabaseStatus) -> Iterator[VisitIndex]:
        """Yield an index that is at least as new as `status`. The caller must undo its changes."""
        with self._lock:
            # A nested call finds no idle updater, and so does not see the outer call's changes.
            updater, self._idle_updater = self._idle_updater or IndexUpdater(self._database), None
            try:
                yield updater.get_index(status)
            finally:
                self._idle_updater = updater
