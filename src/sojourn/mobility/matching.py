"""Matching of a user's stays to places, from only that user's data and the nearby candidate places."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core import geo
from sojourn.core.local_time import DAY_US, HOUR_US, MINUTE_US
from sojourn.core.tables import PERSONAL_PLACE_PREFIX
from sojourn.mobility.priors import UNLISTED_PRIOR, CategoryPrior, get_category_prior
from sojourn.mobility.stay_clusters import (
    StayClusters,
    cluster_stays,
    compute_local_start_times,
    compute_stay_id,
)
from sojourn.mobility.trajectory import StayArray

MAX_MATCH_DISTANCE_M = 150.0
MAX_CANDIDATE_PLACES = 24
MAX_ALTERNATIVES = 3
DEFAULT_ACCURACY_M = 20.0
CLOSED_HOURS_WEIGHT = 0.05
# Candidates compete with an uncatalogued place whose probability is uniform over this area.
UNLISTED_AREA_M2 = 25_000.0
REVISIT_WEIGHT = 0.5
MIN_RESIDENCE_NIGHTS = 10
MAX_CHECK_IN_LEAD_TIME = 5 * MINUTE_US
MAX_CHECK_IN_DISTANCE_M = 500.0

PlaceAssignment = tuple[str | None, str]  # The `place` and `source` of a `StayMatch`.


class CandidatePlace(NamedTuple):
    place: str
    lat: float
    lon: float
    category: str | None


class CheckIn(NamedTuple):
    time: int
    place: str
    lat: float | None
    lon: float | None
    duration: int | None


class Correction(NamedTuple):
    """A user's override of the match of the stays in a time range.

    It applies to a stay if their overlap is at least half of the shorter of the two durations. If several
    apply, the largest overlap wins, and then the most recent correction.
    """

    start: int
    end: int
    place: str | None  # None deletes the visit, and "" assigns it to the stay's personal place.


class StayMatch(NamedTuple):
    place: str | None
    source: str  # matched, unmatched, check-in, corrected or deleted.
    confidence: float
    alternatives: list[tuple[str, float]]
    cluster_index: int


def match_stays(
    user: str,
    stays: StayArray,
    candidates: Sequence[CandidatePlace],
    check_ins: Sequence[CheckIn],
    corrections: Sequence[Correction],
) -> tuple[list[StayMatch], StayClusters]:
    """Match each stay to a place.

    Args:
        user: The user's id, from which the ids of personal places are derived.
        stays: The user's stays, in time order.
        candidates: The places near the stays, in any order.
        check_ins: The user's check-ins, in time order.
        corrections: The user's corrections, in order of creation.

    Returns:
        One match per stay, and the clusters that define the user's personal places.
    """
    local_start_times = compute_local_start_times(stays)
    clusters = cluster_stays(user, stays, local_start_times)
    candidates = sorted(candidates)
    nearest_indices, likelihoods = _compute_place_likelihoods(stays, local_start_times, candidates)
    likelihoods[clusters.night_counts[clusters.cluster_indices] >= MIN_RESIDENCE_NIGHTS, 1:] = 0
    stay_likelihoods = [
        {clusters.place_ids[cluster_index]: row_likelihoods[0]}
        | {
            candidates[candidate_index].place: likelihood
            for candidate_index, likelihood in zip(candidate_indices, row_likelihoods[1:], strict=True)
            if likelihood
        }
        for cluster_index, candidate_indices, row_likelihoods in zip(
            clusters.cluster_indices.tolist(), nearest_indices.tolist(), likelihoods.tolist(), strict=True
        )
    ]
    assignments = _assign_check_ins(stays, check_ins)
    for stay_index, assignment in _assign_corrections(user, stays, corrections, clusters).items():
        # If both agree, the check-in remains the visit. An imported personal place may have a different id.
        is_imported = (assignments.get(stay_index, (None,))[0] or "").startswith(PERSONAL_PLACE_PREFIX)
        is_same_cluster = (
            is_imported and assignment[0] == clusters.place_ids[clusters.cluster_indices[stay_index]]
        )
        if not is_same_cluster and assignments.get(stay_index) != (assignment[0], "check-in"):
            assignments[stay_index] = assignment
    matches = []
    probabilities = _apply_revisit_prior(stay_likelihoods, assignments)
    for stay_index, cluster_index in enumerate(clusters.cluster_indices.tolist()):
        ranked_places = sorted(probabilities[stay_index].items(), key=lambda item: (-item[1], item[0]))
        best_place, confidence = ranked_places[0]
        best_source = "unmatched" if best_place == clusters.place_ids[cluster_index] else "matched"
        place, source = assignments.get(stay_index, (best_place, best_source))
        alternatives = [
            (other_place, round(probability, 2))
            for other_place, probability in ranked_places
            if other_place != place and probability >= 0.005
        ]
        is_assigned = stay_index in assignments
        matches.append(
            StayMatch(
                place,
                source,
                1.0 if is_assigned else round(confidence, 2),
                [] if is_assigned else alternatives[:MAX_ALTERNATIVES],
                cluster_index,
            )
        )
    return matches, clusters


def _compute_place_likelihoods(
    stays: StayArray, local_start_times: NDArray[np.int64], candidates: Sequence[CandidatePlace]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Compute the likelihood of each stay at its nearest candidates.

    Returns:
        Candidate indices of shape (stays, k), and likelihoods of shape (stays, k + 1), in which column 0 is
        for an uncatalogued place.
    """
    from scipy.spatial import KDTree

    duration_minutes = np.maximum(stays["end"] - stays["start"], MINUTE_US)[:, None] / MINUTE_US
    midpoint_hours = ((local_start_times + (stays["end"] - stays["start"]) // 2) % DAY_US / HOUR_US)[:, None]
    is_ongoing = stays["open"][:, None]

    def compute_time_density(prior: CategoryPrior) -> NDArray[np.float64]:
        """Compute the unnormalised density of each stay's duration and hour of day."""
        z_score = np.log(duration_minutes / prior.median_duration_minutes) / prior.log_duration_std
        z_score = np.where(is_ongoing, np.maximum(z_score, 0), z_score)
        opening_hours = prior.closing_hour - prior.opening_hour
        is_within_opening_hours = (midpoint_hours - prior.opening_hour) % 24 <= opening_hours
        density = (np.exp(-(z_score**2) / 2) + 1e-3) / prior.log_duration_std / opening_hours
        return np.asarray(density * np.where(is_within_opening_hours, 1, CLOSED_HOURS_WEIGHT))

    unlisted_likelihoods = compute_time_density(UNLISTED_PRIOR) / UNLISTED_AREA_M2
    if not candidates or not len(stays):
        return np.zeros((len(stays), 0), np.int64), unlisted_likelihoods
    tree = KDTree(geo.to_cartesian(*np.array([(candidate.lat, candidate.lon) for candidate in candidates]).T))
    neighbour_ranks = range(1, min(MAX_CANDIDATE_PLACES, len(candidates)) + 1)
    distances_m, nearest_indices = tree.query(
        geo.to_cartesian(stays["lat"], stays["lon"]),
        neighbour_ranks,
        distance_upper_bound=MAX_MATCH_DISTANCE_M,
    )
    # A missing neighbour has an out-of-range index. Its distance is infinite, so any valid index works.
    nearest_indices = np.minimum(nearest_indices, len(candidates) - 1)
    priors = np.array([get_category_prior(candidate.category) for candidate in candidates])
    prior = CategoryPrior(*np.moveaxis(priors[nearest_indices], -1, 0))
    accuracy_m = np.clip(np.nan_to_num(stays["accuracy_m"], nan=DEFAULT_ACCURACY_M), 10, 80)[:, None]
    variance = accuracy_m**2 + prior.radius_m**2
    # Bivariate Student's t, because both fixes and catalogue positions have heavy-tailed errors.
    density = (1 + distances_m**2 / (4 * variance)) ** -3 / (2 * np.pi * variance)
    return nearest_indices, np.hstack([unlisted_likelihoods, density * compute_time_density(prior)])


def _normalise_likelihoods(likelihoods: dict[str, float]) -> dict[str, float]:
    total = sum(likelihoods.values())
    return {place: likelihood / total for place, likelihood in likelihoods.items()}


def _apply_revisit_prior(
    stay_likelihoods: list[dict[str, float]], assignments: dict[int, PlaceAssignment]
) -> list[dict[str, float]]:
    """Weight each place by its expected visit count over the user's other stays, and normalise."""
    independent_probabilities = [_normalise_likelihoods(likelihoods) for likelihoods in stay_likelihoods]
    for stay_index, (place, _) in assignments.items():
        independent_probabilities[stay_index] = {place: 1.0} if place else {}
    expected_visit_counts: dict[str, float] = defaultdict(float)
    for probabilities in independent_probabilities:
        for place, probability in probabilities.items():
            expected_visit_counts[place] += probability
    posteriors = []
    for likelihoods, own_probabilities in zip(stay_likelihoods, independent_probabilities, strict=True):
        weighted_likelihoods = {}
        for place, likelihood in likelihoods.items():
            other_visit_count = max(expected_visit_counts[place] - own_probabilities.get(place, 0), 0)
            weighted_likelihoods[place] = likelihood * (1 + REVISIT_WEIGHT * other_visit_count)
        posteriors.append(_normalise_likelihoods(weighted_likelihoods))
    return posteriors


def _assign_check_ins(stays: StayArray, check_ins: Sequence[CheckIn]) -> dict[int, PlaceAssignment]:
    """Map stay indices to the check-ins that cover them. One without a duration covers at most one stay."""
    if not check_ins:
        return {}
    times, places, *coordinates, durations = zip(*check_ins, strict=True)
    start, duration = np.array(times), np.array([value or 0 for value in durations])
    first_stay_indices = np.searchsorted(stays["end"], start)
    stop_stay_indices = np.searchsorted(stays["start"], start + duration + MAX_CHECK_IN_LEAD_TIME, "right")
    pair_counts = np.maximum(stop_stay_indices - first_stay_indices, 0)
    # Enumerate the (check-in, stay) pairs that are close in time.
    check_in_indices = np.repeat(np.arange(len(start)), pair_counts)
    offsets = np.arange(len(check_in_indices)) - np.repeat(np.cumsum(pair_counts) - pair_counts, pair_counts)
    stay_indices = first_stay_indices[check_in_indices] + offsets
    start, duration, stays = start[check_in_indices], duration[check_in_indices], stays.take(stay_indices)
    overlap = np.minimum(stays["end"], start + duration) - np.maximum(stays["start"], start)
    is_overlap_short = (duration > 0) & (2 * overlap < np.minimum(stays["end"] - stays["start"], duration))
    check_in_points = geo.to_cartesian(*np.array(coordinates, float)[:, check_in_indices])
    distances_m = np.linalg.norm(geo.to_cartesian(stays["lat"], stays["lon"]) - check_in_points, axis=-1)
    is_too_far = (distances_m > MAX_CHECK_IN_DISTANCE_M) & (start != stays["start"])
    valid_pairs = np.flatnonzero(~is_overlap_short & ~is_too_far)
    is_first_pair = np.diff(check_in_indices[valid_pairs], prepend=-1) > 0
    valid_pairs = valid_pairs[(duration[valid_pairs] > 0) | is_first_pair]
    stay_indices, first_pairs = np.unique(stay_indices[valid_pairs], return_index=True)
    matched_check_ins = check_in_indices[valid_pairs[first_pairs]].tolist()
    return {
        stay_index: (places[check_in_index], "check-in")
        for stay_index, check_in_index in zip(stay_indices.tolist(), matched_check_ins, strict=True)
    }


def _assign_corrections(
    user: str, stays: StayArray, corrections: Sequence[Correction], clusters: StayClusters
) -> dict[int, PlaceAssignment]:
    assignments: dict[int, PlaceAssignment] = {}
    max_overlap = np.zeros(len(stays), np.int64)
    for start, end, place in corrections:
        if place and place.startswith(PERSONAL_PLACE_PREFIX) and place not in clusters.place_ids:
            # Earlier fixes were imported since, so the cluster's first stay, and thus its id, has changed.
            personal_place_ids = [
                PERSONAL_PLACE_PREFIX + compute_stay_id(user, time) for time in stays["start"].tolist()
            ]
            place = (
                clusters.place_ids[clusters.cluster_indices[personal_place_ids.index(place)]]
                if place in personal_place_ids
                else ""
            )
        overlap = np.minimum(stays["end"], end) - np.maximum(stays["start"], start)
        shorter_duration = np.minimum(stays["end"] - stays["start"], end - start)
        is_covered = (2 * overlap >= shorter_duration) & (overlap >= max_overlap)
        for stay_index in np.flatnonzero(is_covered).tolist():
            max_overlap[stay_index] = overlap[stay_index]
            personal_place = clusters.place_ids[clusters.cluster_indices[stay_index]]
            assignments[stay_index] = (
                (None, "deleted") if place is None else (place or personal_place, "corrected")
            )
    return assignments
