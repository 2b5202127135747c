"""Computes one user's timeline as a pure function of their own rows and the catalogue."""

import math
from typing import NamedTuple

import numpy as np

from sojourn.mobility.detectors import DetectorBuffers, RobustDetector
from sojourn.mobility.frozen_stays import merge_frozen_stays
from sojourn.mobility.matching import CandidatePlace, CheckIn, Correction, match_stays
from sojourn.mobility.stay_clusters import compute_stay_id
from sojourn.mobility.trajectory import StayArray, Trajectory
from sojourn.storage import dirty_markers, timeline_rows
from sojourn.storage.dirty_markers import DirtyMarker
from sojourn.storage.queries import serialize_alternatives
from sojourn.timeline.catalogue import Catalogue

# A frozen stay keeps a match from these sources. Corrections and check-ins still override it.
INFERRED_SOURCES = {"matched", "unmatched"}
EMPTY_TRAJECTORY = Trajectory(np.empty(0, np.int64), *np.empty((3, 0)))


class TimelineInputs(NamedTuple):
    """Add any new field to `serialization.py` too."""

    marker: DirtyMarker
    trajectory: Trajectory  # The fixes for stay detection. Empty if only matching is needed.
    stays: StayArray  # The stored stays. If `trajectory` has fixes, only the frozen stays.
    check_ins: list[CheckIn]
    check_in_places: dict[str, CandidatePlace]
    corrections: list[Correction]
    frozen_matches: list[timeline_rows.FrozenMatch]


def detect_user_stays(inputs: TimelineInputs, buffers: DetectorBuffers) -> StayArray:
    if not len(inputs.trajectory.time):
        return inputs.stays
    return merge_frozen_stays(inputs.stays, RobustDetector().find_stays(inputs.trajectory, buffers).stays)


def _apply_catalogue_positions(
    inputs: TimelineInputs, catalogue: Catalogue
) -> tuple[list[CheckIn], dict[str, CandidatePlace]]:
    """Replace the position of each check-in by the catalogue's position of its place, if there is one."""
    catalogue_positions = {
        place: catalogue.get_position(place) for place in {check_in.place for check_in in inputs.check_ins}
    }
    check_ins = [
        CheckIn(check_in.time, check_in.place, *position, check_in.duration)
        if (position := catalogue_positions[check_in.place])
        else check_in
        for check_in in inputs.check_ins
    ]
    return check_ins, {
        place: candidate
        for place, candidate in inputs.check_in_places.items()
        if not catalogue_positions[place]
    }


def build_timeline(inputs: TimelineInputs, stays: StayArray, catalogue: Catalogue) -> timeline_rows.Timeline:
    user, (check_ins, check_in_places) = inputs.marker.user, _apply_catalogue_positions(inputs, catalogue)
    visited_places = {row.place for row in check_ins} | {row.place for row in inputs.corrections}
    candidates = list((check_in_places | catalogue.find_candidate_places(stays, visited_places)).values())
    matches, clusters = match_stays(user, stays, candidates, check_ins, inputs.corrections)
    cluster_by_place = {place: cluster_index for cluster_index, place in enumerate(clusters.place_ids)}
    cells = dirty_markers.STAY_GRID.compute_cells(stays["lat"], stays["lon"]).tolist()
    timeline, frozen_by_start = (
        timeline_rows.Timeline(inputs.marker, [], []),
        {row.start: row for row in inputs.frozen_matches},
    )
    for (*fields, accuracy_m, is_open), cell, match in zip(
        stays[list(timeline_rows.STAY_FIELDS)].tolist(), cells, matches, strict=True
    ):
        start, end = fields[:2]
        match_fields = (
            match.place,
            match.source,
            match.confidence,
            serialize_alternatives(match.alternatives),
        )
        if (frozen_match := frozen_by_start.get(start)) and {
            frozen_match.source,
            match.source,
        } <= INFERRED_SOURCES:
            # Older fixes can rename a personal place, so use the cluster's current id.
            match_fields = (
                frozen_match.place
                if frozen_match.source == "matched"
                else clusters.place_ids[match.cluster_index],
                *frozen_match[2:],
            )
        place, source = match_fields[:2]
        accuracy_m = None if math.isnan(accuracy_m) else accuracy_m
        derived_fields = (
            cell,
            compute_stay_id(user, start),
            *match_fields,
            clusters.labels.get(match.cluster_index),
            frozen_match is not None,
        )
        timeline.stays.append((*fields, accuracy_m, is_open, *derived_fields))
        if place is not None and source != "check-in":
            place_attributes: tuple[object, ...] = (None,) * 4
            if (cluster_index := cluster_by_place.get(place)) is not None:
                name = (
                    clusters.labels[cluster_index].capitalize() if cluster_index in clusters.labels else None
                )
                place_attributes = (*clusters.positions[cluster_index], name, name)
            timeline.visits.append((start, place, end - start, *place_attributes))
    return timeline
