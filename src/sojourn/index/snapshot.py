"""Serializes the visit index, so that opening a workspace need not replay the change log.

A snapshot is only a cache of the stored rows. It is ignored if it is corrupt or has another layout.
"""

from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sojourn.core.artifacts import from_json_array, to_json_array
from sojourn.index.ragged_array import SPAN_DTYPE, RaggedArray
from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import Vocabulary
from sojourn.storage.files import ByteArray
from sojourn.storage.snapshots import SnapshotReader

SNAPSHOT_FORMAT_VERSION = 2  # Increment when the meaning of an array changes but its dtype does not.

# Padding lets visits that are newer than the snapshot be appended without reallocation.
ROW_PADDING_RATIO = 0.04
TAIL_PADDING_RATIO = 0.25

_RAGGED_ARRAY_NAMES = ("friends", "visits", "views", "place_visits", "places.attributes.records_by_place")
_INDEX_ARRAY_NAMES = (
    "user_id_hashes",
    "first_batch_sequences",
    "place_visit_counts",
    "category_visit_counts",
    "category_transitions",
    "category_id_hashes",
    "latest_time",
)
_PLACE_ARRAY_NAMES = ("records", "attribute_sources", "cells", "cell_places")
_PLACE_VOCABULARY_NAMES = ("ids", "categories", "zones")


def _copy_arrays(visit_index: VisitIndex) -> dict[str, NDArray[Any]]:
    arrays = {name: getattr(visit_index, name).copy() for name in _INDEX_ARRAY_NAMES}
    arrays |= {name: getattr(visit_index.places, name).copy() for name in _PLACE_ARRAY_NAMES}
    for name in _RAGGED_ARRAY_NAMES:
        packed = attrgetter(name)(visit_index).pack_rows(padding_ratio=ROW_PADDING_RATIO)
        arrays[name], arrays[f"{name}_spans"] = packed.entries, packed.spans
    return arrays


def _compute_layout_signature() -> str:
    empty_index = VisitIndex()
    dtypes = {name: getattr(empty_index, name).dtype for name in _INDEX_ARRAY_NAMES}
    dtypes |= {name: getattr(empty_index.places, name).dtype for name in _PLACE_ARRAY_NAMES}
    dtypes |= {name: attrgetter(name)(empty_index).entries.dtype for name in _RAGGED_ARRAY_NAMES} | {
        "spans": SPAN_DTYPE
    }
    return repr((SNAPSHOT_FORMAT_VERSION, [(name, dtype.descr) for name, dtype in dtypes.items()]))


def to_snapshot(visit_index: VisitIndex) -> dict[str, ByteArray]:
    """Serialize a copy of the index, which can be saved while the index changes."""
    places = visit_index.places
    metadata = {name: getattr(places, name).ids for name in _PLACE_VOCABULARY_NAMES} | {
        "layout": _compute_layout_signature(),
        "sequence": visit_index.sequence,
        "users": visit_index.users.ids,
        "names": places.names,
        "claim_texts": places.attributes.texts.ids,
        "timezone": places.workspace_zone,
    }
    arrays = {name: array.view(np.uint8) for name, array in _copy_arrays(visit_index).items()}
    return arrays | {"text": to_json_array(metadata)}


def from_snapshot(read_file: SnapshotReader) -> VisitIndex | None:
    """Deserialize an index, or return None if the snapshot is missing or invalid."""
    try:
        return _restore_index(read_file)
    except _InvalidSnapshotError:
        return None


class _InvalidSnapshotError(Exception):
    pass


def _restore_index(read_file: SnapshotReader) -> VisitIndex:
    def read_array(name: str, dtype: Any, padding_ratio: float = 0) -> NDArray[Any]:
        if (content := read_file(name, padding_ratio)) is None:
            raise _InvalidSnapshotError
        return np.frombuffer(content, dtype, len(content) // np.dtype(dtype).itemsize)

    metadata = from_json_array(read_array("text", np.uint8))
    if metadata["layout"] != _compute_layout_signature():
        raise _InvalidSnapshotError
    visit_index = VisitIndex(users=Vocabulary(metadata["users"]), sequence=metadata["sequence"])
    places = visit_index.places
    places.names, places.workspace_zone = metadata["names"], metadata["timezone"]
    places.attributes.texts = Vocabulary(metadata["claim_texts"])
    for name in _PLACE_VOCABULARY_NAMES:
        setattr(places, name, Vocabulary(metadata[name]))
    for owner, names in ((visit_index, _INDEX_ARRAY_NAMES), (places, _PLACE_ARRAY_NAMES)):
        for name in names:
            setattr(owner, name, read_array(name, getattr(owner, name).dtype))
    for name in _RAGGED_ARRAY_NAMES:
        ragged: RaggedArray = attrgetter(name)(visit_index)
        ragged.spans = read_array(f"{name}_spans", SPAN_DTYPE)
        ragged.entries = read_array(name, ragged.entries.dtype, TAIL_PADDING_RATIO)
        ragged.allocated_count = int(ragged.spans["capacity"].sum())
    visit_index.resize_arrays()
    return visit_index
