"""Derives each user's stored stays and visits from their fixes, check-ins, corrections and the catalogue."""

from sojourn.timeline.corrections import add_corrections, find_source_stays
from sojourn.timeline.refresh import (
    IndexProvider,
    open_timeline_executor,
    read_dirty_markers,
    refresh_timelines,
)

__all__ = [
    "IndexProvider",
    "add_corrections",
    "find_source_stays",
    "open_timeline_executor",
    "read_dirty_markers",
    "refresh_timelines",
]
