"""The state of an open workspace: its database, visit index, active models and maintenance."""

from contextlib import AbstractContextManager

from sojourn.index.shared_index import ScratchIndex, SharedIndex
from sojourn.index.visit_index import VisitIndex
from sojourn.storage.database import Database, DatabaseStatus
from sojourn.workspace.active_models import ActiveModels
from sojourn.workspace.maintenance import Maintenance


class WorkspaceRuntime:
    """Threads can share a runtime. Only `maintenance` writes to the database."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.active_models = ActiveModels(database)
        self.maintenance = Maintenance(database, self.read_index)
        self._shared_index = SharedIndex(database)
        self._scratch_index = ScratchIndex(database)
        self._erasure_count = 0

    def read_index(
        self, status: DatabaseStatus | None = None, *, wait: bool = True
    ) -> AbstractContextManager[VisitIndex]:
        """Open the visit index for reading, under a shared lock. Index updates wait until the block ends.

        Args:
            status: The index is at least as new as this status. The default is the current status.
            wait: If false, raise `IndexBusyError` instead of waiting for an index update.
        """
        status = status or self.database.get_status()
        self._discard_scratch_index_if_erased(status)
        return self._shared_index.read_index(status, wait=wait)

    def borrow_scratch_index(self, status: DatabaseStatus) -> AbstractContextManager[VisitIndex]:
        """Open a second index for temporary changes, which readers of the shared index never see."""
        self._discard_scratch_index_if_erased(status)
        return self._scratch_index.borrow_index(status)

    def copy_index(self) -> VisitIndex:
        """Copy the current index for long-running work, which then needs no lock."""
        with self.read_index() as visit_index:
            return visit_index.copy_index()

    def close(self) -> None:
        self.maintenance.close()
        self.database.close()

    def _discard_scratch_index_if_erased(self, status: DatabaseStatus) -> None:
        """Prevent an idle scratch index from keeping an erased user in memory."""
        if status.erasures > self._erasure_count:
            self._scratch_index, self._erasure_count = ScratchIndex(self.database), status.erasures
