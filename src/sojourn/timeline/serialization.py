"""Encodes timeline inputs, timelines and the catalogue as tables, for transfer to and from workers."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from sojourn.execution.transport import Codec, Payload
from sojourn.index.vocabulary import Vocabulary
from sojourn.mobility.matching import CandidatePlace, CheckIn, Correction
from sojourn.mobility.trajectory import STAY_DTYPE, Trajectory
from sojourn.storage import schema, timeline_rows
from sojourn.storage.dirty_markers import DirtyMarker
from sojourn.timeline.catalogue import CATALOGUE_ENTRY_DTYPE, Catalogue
from sojourn.timeline.derivation import TimelineInputs

ColumnTypes = dict[str, Any]

_MARKER_SCHEMA: ColumnTypes = {"user": str, "id": int, "detect": bool}
_CHECK_IN_SCHEMA: ColumnTypes = {"time": int, "place": str, "lat": float, "lon": float, "duration": int}
_CANDIDATE_PLACE_SCHEMA: ColumnTypes = {"place": str, "lat": float, "lon": float, "category": str}
_CORRECTION_SCHEMA: ColumnTypes = {"start": int, "end": int, "place": str}
_STAY_RECORD_SCHEMA: ColumnTypes = dict(
    zip(STAY_DTYPE.names or (), map(type, np.zeros(1, STAY_DTYPE).item()), strict=True)
)
_STAY_ROW_SCHEMA: ColumnTypes = {
    name: schema.stays.c[name].type.python_type for name in timeline_rows.STAY_COLUMNS
}
_FROZEN_MATCH_SCHEMA: ColumnTypes = {
    name: _STAY_ROW_SCHEMA[name] for name in timeline_rows.FrozenMatch._fields
}
_VISIT_ROW_SCHEMA: ColumnTypes = {
    name: schema.visits.c[name].type.python_type for name in timeline_rows.VISIT_COLUMNS
}


def _stack_user_rows(groups: Iterable[Iterable[Sequence[Any]]], column_types: ColumnTypes) -> pl.DataFrame:
    """Concatenate the users' rows, with each user's index in `groups` as the first column."""
    rows = [(user_number, *row) for user_number, group in enumerate(groups) for row in group]
    return pl.DataFrame(rows, {"user_number": int} | column_types, orient="row")


def _split_user_rows(table: pl.DataFrame, user_count: int) -> list[list[Any]]:
    rows = iter(table.drop("user_number").rows())
    return [
        list(islice(rows, count))
        for count in np.bincount(table["user_number"], minlength=user_count).tolist()
    ]


def _decode_markers(payload: Payload) -> list[DirtyMarker]:
    return [DirtyMarker(*row) for row in payload.tables["markers"].rows()]


def _encode_inputs(group: list[TimelineInputs]) -> Payload:
    columns = zip(*(inputs.trajectory for inputs in group), strict=True)
    tables = {
        "markers": pl.DataFrame([tuple(inputs.marker) for inputs in group], _MARKER_SCHEMA, orient="row"),
        "counts": pl.DataFrame({"fixes": [len(inputs.trajectory.time) for inputs in group]}),
        "fixes": pl.DataFrame(dict(zip(Trajectory._fields, map(np.concatenate, columns), strict=True))),
        "stays": _stack_user_rows((inputs.stays.tolist() for inputs in group), _STAY_RECORD_SCHEMA),
        "check_ins": _stack_user_rows((inputs.check_ins for inputs in group), _CHECK_IN_SCHEMA),
        "check_in_places": _stack_user_rows(
            (inputs.check_in_places.values() for inputs in group), _CANDIDATE_PLACE_SCHEMA
        ),
        "corrections": _stack_user_rows((inputs.corrections for inputs in group), _CORRECTION_SCHEMA),
        "frozen_matches": _stack_user_rows((inputs.frozen_matches for inputs in group), _FROZEN_MATCH_SCHEMA),
    }
    return Payload(tables)


def _decode_inputs(payload: Payload) -> list[TimelineInputs]:
    tables, markers = payload.tables, _decode_markers(payload)
    split_points = tables["counts"]["fixes"].cum_sum().to_list()[:-1]
    trajectories = zip(
        *(np.split(tables["fixes"][name].to_numpy(), split_points) for name in Trajectory._fields),
        strict=True,
    )
    rows = (
        _split_user_rows(tables[name], len(markers))
        for name in ("stays", "check_ins", "check_in_places", "corrections", "frozen_matches")
    )
    return [
        TimelineInputs(
            marker,
            Trajectory(*trajectory),
            np.array(stays, STAY_DTYPE),
            [CheckIn(*row) for row in check_ins],
            {row[0]: CandidatePlace(*row) for row in candidates},
            [Correction(*row) for row in corrections],
            [timeline_rows.FrozenMatch(*row) for row in frozen_matches],
        )
        for marker, trajectory, stays, check_ins, candidates, corrections, frozen_matches in zip(
            markers, trajectories, *rows, strict=True
        )
    ]


def _encode_timelines(timelines: list[timeline_rows.Timeline]) -> Payload:
    tables = {
        "markers": pl.DataFrame(
            [tuple(timeline.marker) for timeline in timelines], _MARKER_SCHEMA, orient="row"
        ),
        "stays": _stack_user_rows((timeline.stays for timeline in timelines), _STAY_ROW_SCHEMA),
        "visits": _stack_user_rows((timeline.visits for timeline in timelines), _VISIT_ROW_SCHEMA),
    }
    return Payload(tables)


def _decode_timelines(payload: Payload) -> list[timeline_rows.Timeline]:
    markers = _decode_markers(payload)
    return list(
        map(
            timeline_rows.Timeline,
            markers,
            *(_split_user_rows(payload.tables[name], len(markers)) for name in ("stays", "visits")),
            strict=False,
        )
    )


def _encode_catalogue(catalogue: Catalogue) -> Payload:
    place_indices = np.flatnonzero(catalogue.entries["located"])
    names = {
        "ids": [catalogue.ids.ids[index] for index in place_indices.tolist()],
        "categories": catalogue.categories,
    }
    tables = {name: pl.Series(name, values, pl.String).to_frame() for name, values in names.items()}
    return Payload(
        tables
        | {
            "entries": pl.DataFrame(
                {name: catalogue.entries[name][place_indices] for name in CATALOGUE_ENTRY_DTYPE.names or ()}
            )
        }
    )


def _decode_catalogue(payload: Payload) -> Catalogue:
    ids, categories = (payload.tables[name][name].to_list() for name in ("ids", "categories"))
    return Catalogue(Vocabulary(ids), categories, payload.tables["entries"].to_numpy(structured=True))


INPUTS_CODEC = Codec(_encode_inputs, _decode_inputs)
TIMELINES_CODEC = Codec(_encode_timelines, _decode_timelines)
CATALOGUE_CODEC = Codec(_encode_catalogue, _decode_catalogue)
