"""Selects the most probable categories that have an eligible place, and the best places of each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sojourn.core.geo import UNKNOWN_DISTANCE_M, compute_distance_m, get_position
from sojourn.core.jit import int64, jit_helper, jit_kernel
from sojourn.core.top_k import TOP_K_ENTRY_DTYPE, insert_top_k, select_top_k
from sojourn.index.index_arrays import IndexArrays, get_ragged_row
from sojourn.index.visibility import is_place_recommendable
from sojourn.index.vocabulary import NO_INDEX
from sojourn.recommenders.next_place.candidates import QueryBuffers, compute_gravity_score, find_nearby_places
from sojourn.recommenders.next_place.query import MAX_NEAR_DISTANCE_M, QueryContext, is_within_range
from sojourn.recommenders.next_place.ranking import Ranking

EXTRA_CATEGORY_COUNT = 3
LARGE_CATALOGUE_THRESHOLD = 10_000
NEARBY_PLACE_COUNT = 2000
REVISIT_WEIGHT = 0.5


class CategoryConstraints(NamedTuple):
    k: int
    places_per_category: int
    radius_m: float
    exclude_private: bool


class CategoryRecommendations(NamedTuple):
    category_indices: NDArray[np.int64]
    place_counts: NDArray[np.int64]
    place_indices: NDArray[np.int32]  # Grouped by category, with the lengths in `place_counts`.
    distances_m: NDArray[np.float64]


def select_recommendations(
    index_arrays: IndexArrays,
    query: QueryContext,
    probabilities: NDArray[np.float64],
    ranking: Ranking,
    constraints: CategoryConstraints,
    buffers: QueryBuffers,
) -> CategoryRecommendations:
    order = select_top_k(probabilities, index_arrays.category_id_hashes, int(np.count_nonzero(probabilities)))
    top_categories = order[: constraints.k + EXTRA_CATEGORY_COUNT]
    if query.located and len(index_arrays.places) > LARGE_CATALOGUE_THRESHOLD:
        # Nearby places usually suffice, which keeps the cost independent of the catalogue's size.
        recommendations = _select_places_by_category(
            index_arrays,
            query,
            top_categories[: constraints.k],
            ranking,
            constraints,
            _collect_candidate_places(index_arrays, query, ranking, buffers),
        )
        if recommendations.place_counts.sum() == constraints.k * constraints.places_per_category:
            return recommendations
    all_places = np.arange(len(index_arrays.places), dtype=np.int32)
    recommendations = _select_places_by_category(
        index_arrays, query, top_categories, ranking, constraints, all_places
    )
    if len(recommendations.category_indices) == constraints.k:
        return recommendations
    return _select_places_by_category(index_arrays, query, order, ranking, constraints, all_places)


@jit_kernel
def _collect_candidate_places(
    index_arrays: IndexArrays, query: QueryContext, ranking: Ranking, buffers: QueryBuffers
) -> NDArray[np.int32]:
    """Concatenate the nearest public places, the visited places and the ranked ones, with duplicates."""
    visited_places = get_ragged_row(index_arrays.visit_spans, index_arrays.visits, query.user)["place"].copy()
    nearby_places = find_nearby_places(
        index_arrays, get_position(query), int64(NEARBY_PLACE_COUNT), buffers.nearby_places
    )
    return np.concatenate((nearby_places, visited_places, ranking.place_indices))


@jit_helper
def _is_eligible(
    index_arrays: IndexArrays,
    query: QueryContext,
    place_index: int,
    visit_count: int,
    distance_m: float,
    constraints: CategoryConstraints,
) -> bool:
    """Apply the visibility rule and `constraints`.

    The distance to a visited place is limited only if the query has `near` or a radius.
    """
    place = index_arrays.places[place_index]
    if not is_place_recommendable(place, index_arrays.place_visit_counts[place_index], visit_count > 0):
        return False
    if constraints.exclude_private and place.private:
        return False
    if constraints.radius_m < np.inf:
        return distance_m <= constraints.radius_m
    return (
        is_within_range(query, place)
        if visit_count
        else not MAX_NEAR_DISTANCE_M < distance_m < UNKNOWN_DISTANCE_M
    )


@jit_kernel
def _select_places_by_category(
    index_arrays: IndexArrays,
    query: QueryContext,
    category_indices: NDArray[np.int64],
    ranking: Ranking,
    constraints: CategoryConstraints,
    candidate_places: NDArray[np.int32],
) -> CategoryRecommendations:
    """Order each category's places by `ranking`, and the rest by gravity score and the user's visits."""
    places, slots = index_arrays.places, np.full(len(index_arrays.category_id_hashes), NO_INDEX)
    slots[category_indices] = np.arange(len(category_indices))
    # Only the elements that are read are cleared: `candidate_places` includes all visited and ranked places.
    user_visit_counts, probabilities = np.empty(len(places), np.int32), np.empty(len(places), np.float32)
    for place_index in candidate_places:
        user_visit_counts[place_index], probabilities[place_index] = 0, 0
    for visit in get_ragged_row(index_arrays.visit_spans, index_arrays.visits, query.user):
        user_visit_counts[visit.place] += 1
    for index, place_index in enumerate(ranking.place_indices):
        probabilities[place_index] = ranking.probabilities[index]
    top_places = np.empty((len(category_indices), constraints.places_per_category), TOP_K_ENTRY_DTYPE)
    sizes = np.zeros(len(category_indices), np.int64)
    for place_index in candidate_places:
        slot = slots[places[place_index].category]
        if slot != NO_INDEX and user_visit_counts[place_index] != NO_INDEX:
            distance_m = compute_distance_m(query, places[place_index])
            if _is_eligible(
                index_arrays, query, place_index, user_visit_counts[place_index], distance_m, constraints
            ):
                fallback_score = (
                    compute_gravity_score(index_arrays.place_visit_counts[place_index], distance_m)
                    * (1 + REVISIT_WEIGHT * user_visit_counts[place_index]) ** 3
                )
                score = (
                    np.float64(probabilities[place_index])
                    if probabilities[place_index]
                    else -1 / fallback_score
                )
                sizes[slot] = insert_top_k(
                    top_places[slot],
                    int64(sizes[slot]),
                    int64(place_index),
                    score,
                    places[place_index].id_hash,
                )
            user_visit_counts[place_index] = NO_INDEX  # Skips duplicates in `candidate_places`.
    selected_slots = np.flatnonzero(sizes)[: constraints.k]
    place_indices = np.array(
        [top_places[slot, index].id for slot in selected_slots for index in range(sizes[slot])], np.int32
    )
    return CategoryRecommendations(
        category_indices[selected_slots],
        sizes[selected_slots],
        place_indices,
        np.array([compute_distance_m(query, places[place_index]) for place_index in place_indices]),
    )
