"""Converts stored visit rows to the structured arrays of the visit index."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.categories import is_residential_category
from sojourn.index.index_arrays import MIN_RESIDENTIAL_DURATION_US, VISIT_DTYPE
from sojourn.index.place_attributes import ATTRIBUTE_RECORD_DTYPE, find_effective_records
from sojourn.index.place_table import PlaceTable


class VisitColumns(NamedTuple):
    user: Sequence[str]
    time: Sequence[int]
    place: Sequence[str]
    kind: Sequence[str]
    lat: Sequence[float | None]
    lon: Sequence[float | None]
    name: Sequence[str | None]
    category: Sequence[str | None]
    private: Sequence[bool | None]
    duration: Sequence[int | None]
    sequence: Sequence[int]  # The sequence number of the row's batch.

    @classmethod
    def from_frame(cls, visits: pl.DataFrame) -> Self:
        """Convert a validated visit table that is not stored in a database."""
        visits = visits.with_columns(sequence=0)
        return cls(*(visits[name].to_physical().to_list() for name in cls._fields))


class EncodedRows(NamedTuple):
    visits: NDArray[Any]
    views: NDArray[Any]
    attribute_records: NDArray[Any]

    @classmethod
    def create_empty(cls) -> Self:
        return cls(np.zeros(0, VISIT_DTYPE), np.zeros(0, VISIT_DTYPE), np.zeros(0, ATTRIBUTE_RECORD_DTYPE))


def encode_visit_columns(
    columns: VisitColumns,
    user_indices: NDArray[np.int32],
    user_id_hashes: NDArray[np.int64],
    places: PlaceTable,
) -> EncodedRows:
    """Encode `columns` as visits, views and attribute records.

    Args:
        columns: The rows to encode.
        user_indices: The user index of each row.
        user_id_hashes: Id hashes by user index.
        places: Receives the new place ids and attribute texts.
    """
    visits = np.zeros(len(user_indices), VISIT_DTYPE)
    visits["user"], visits["time"] = user_indices, columns.time
    visits["place"] = places.get_or_add_indices(columns.place)
    records = np.zeros(0, ATTRIBUTE_RECORD_DTYPE)
    attribute_columns = columns.lat, columns.name, columns.category, columns.private
    if any(column.count(None) < len(column) for column in attribute_columns):
        records = np.zeros(len(visits), ATTRIBUTE_RECORD_DTYPE)
        records["user"], records["sequence"] = user_id_hashes[user_indices], columns.sequence
        records["place"], records["time"] = visits["place"], visits["time"]
        records["lat"], records["lon"] = np.array([columns.lat, columns.lon], float)
        for name in ("name", "category"):
            records[name] = places.attributes.encode_texts(getattr(columns, name))
        categories, inverse = np.unique(records["category"], return_inverse=True)
        texts = places.attributes.texts.ids
        is_residential = np.array([is_residential_category(texts[index]) for index in categories.tolist()])
        records["private"] = np.array(columns.private, bool) | is_residential[inverse]
        visits["long_or_private"] = records["private"]
        records = records[find_effective_records(records)]
    if any(columns.duration):
        visits["long_or_private"] |= np.array(columns.duration, float) >= MIN_RESIDENTIAL_DURATION_US
    if "view" not in columns.kind:
        return EncodedRows(visits, visits[:0], records)
    is_view = np.array([kind == "view" for kind in columns.kind], bool)
    return EncodedRows(visits.compress(~is_view), visits.compress(is_view), records)
