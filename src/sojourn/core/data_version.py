"""The version of a workspace's data, by which every process validates its cached results."""

from typing import NamedTuple, Self

MAX_SMALL_CHANGE_FRACTION = 0.02


class DataVersion(NamedTuple):
    """Counters that identify the state of a workspace's data, for validating cached results."""

    erasures: int
    sequence: int
    last_import_sequence: int
    rows_written: int

    def has_large_change_since(self, earlier: Self) -> bool:
        """Return whether there was an erasure, an import, or writes of over 2% of the rows.

        Args:
            earlier: An earlier version of the same workspace.

        Returns:
            True if results that were computed at `earlier` should be recomputed.

        Example:
            >>> earlier = workspace.get_data_version()
            >>> workspace.get_data_version().has_large_change_since(earlier)
            False
        """
        return (
            self.erasures != earlier.erasures
            or self.last_import_sequence > earlier.last_import_sequence
            or self.rows_written - earlier.rows_written > MAX_SMALL_CHANGE_FRACTION * earlier.rows_written
        )
