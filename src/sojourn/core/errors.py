"""Errors that a user can correct. Any other exception is a bug in Sojourn."""


class SojournError(Exception):
    """The base class of all errors. The message names the cause and, if there is one, the remedy."""


class InputError(SojournError, ValueError):
    """A file, table or argument is invalid. `field` names the argument, if one is the cause."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class NotFoundError(InputError):
    """No user or visit has this id."""


class WorkspaceExistsError(InputError):
    def __init__(self, name: str) -> None:
        super().__init__(f"A workspace already exists at '{name}'. Use another location.")


class WorkspaceError(SojournError):
    """The workspace cannot be opened, read or written."""


class DatabaseError(WorkspaceError):
    """A database operation failed. The message contains its location, so only the operator may see it."""


class NoWorkspaceError(WorkspaceError):
    def __init__(self, name: str) -> None:
        super().__init__(f"There is no workspace at '{name}'. Create one with `sojourn import` or `serve`.")


class ClusterError(SojournError):
    """The cluster is unreachable, or cannot run the tasks."""


class NotTrainedError(SojournError):
    """The query needs a model that has not been trained."""


class TooLittleDataError(SojournError):
    """The data is insufficient for the task."""
