"""Temporarily adds an anonymous user's visits to a visit index."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl

from sojourn.index.index_arrays import truncate_visits
from sojourn.index.row_encoding import VisitColumns
from sojourn.index.visit_index import ANONYMOUS_USER_INDEX, VisitIndex
from sojourn.index.vocabulary import NO_INDEX

ANONYMOUS_PLACE_SUFFIX = "\0"


@contextmanager
def insert_anonymous_visits(visit_index: VisitIndex, visits: pl.DataFrame) -> Iterator[None]:
    """Add `visits` as the user `ANONYMOUS_USER_INDEX` for the duration of the block.

    A query must reveal nothing about a non-public place that it names. Such an id therefore gets
    `ANONYMOUS_PLACE_SUFFIX`, which makes it a new place of the anonymous user.

    Args:
        visit_index: Modified in place and restored on exit, so no other thread may use it.
        visits: A validated visit table. Its `user` column is ignored.
    """
    places, columns = visit_index.places, VisitColumns.from_frame(visits)
    place_ids = [
        place + ANONYMOUS_PLACE_SUFFIX * (index != NO_INDEX and not visit_index.is_public_place(index))
        for place, index in zip(columns.place, places.ids.get_indices(columns.place).tolist(), strict=True)
    ]
    place_count, category_count = len(places.ids), len(places.categories)
    text_count = len(places.attributes.texts)
    users, since = np.array([ANONYMOUS_USER_INDEX], np.int32), np.zeros(1, np.int64)
    try:
        rows = visit_index.encode_rows(columns._replace(user=[""] * len(place_ids), place=place_ids))
        records = rows.attribute_records[rows.attribute_records["place"] >= place_count]
        visit_index.resolve_attributes(
            places.attributes.replace_records(
                np.unique(records["place"]), visit_index.user_id_hashes[users], since, records
            )
        )
        visit_index.replace_visits(users, since, rows.visits)
        yield
    finally:
        truncate_visits(visit_index.index_arrays, users, since)
        places.truncate_places(place_count)
        places.categories.truncate_ids(category_count)
        places.attributes.texts.truncate_ids(text_count)
        visit_index.category_id_hashes = visit_index.category_id_hashes[:category_count]
