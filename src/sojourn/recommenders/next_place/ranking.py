"""The next-place model protocol, and the eligibility and ordering rules that all models share."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.core.geo import compute_distance_m
from sojourn.core.jit import jit_kernel
from sojourn.core.top_k import select_top_k
from sojourn.index.index_arrays import IndexArrays, get_ragged_row
from sojourn.index.visibility import is_place_recommendable
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.contract import Model
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_place.candidates import QueryBuffers
from sojourn.recommenders.next_place.query import QueryContext, is_within_range

ANY_CATEGORY = np.zeros(0, bool)


class RankingConstraints(NamedTuple):
    """The caller's limit and filters. They exclude places but do not renormalise probabilities."""

    k: int
    radius_m: float = np.inf
    category_mask: NDArray[np.bool_] = ANY_CATEGORY  # By category index.
    new_only: bool = False

    @property
    def has_filters(self) -> bool:
        return self.radius_m < np.inf or len(self.category_mask) > 0 or self.new_only


class Ranking(NamedTuple):
    """Places by descending probability. The remaining mass belongs to all other places."""

    place_indices: NDArray[np.int32]
    probabilities: NDArray[np.float64]


class NextPlaceModel(Model, Protocol):
    @property
    def note(self) -> str | None:
        """A caveat to show with the recommendations."""

    @classmethod
    def fit(cls, visit_index: VisitIndex, visit_log: NDArray[Any], config: TrainingConfig) -> Self:
        """Train on the visits in `visit_log` only."""

    def rank_places(
        self,
        index_arrays: IndexArrays,
        query: QueryContext,
        constraints: RankingConstraints,
        buffers: QueryBuffers,
    ) -> Ranking:
        """Rank the places that satisfy `constraints`. May overwrite `buffers`."""


@jit_kernel
def compute_eligibility_mask(
    index_arrays: IndexArrays, query: QueryContext, constraints: RankingConstraints
) -> NDArray[np.bool_]:
    """Compute, by place index, whether a place is recommendable to the user and passes the filters."""
    places, visit_counts = index_arrays.places, index_arrays.place_visit_counts
    is_eligible = np.empty(len(places), np.bool_)
    for place_index in range(len(places)):
        is_eligible[place_index] = is_place_recommendable(
            places[place_index], visit_counts[place_index], False
        )
    for visit in get_ragged_row(index_arrays.visit_spans, index_arrays.visits, query.user):
        is_eligible[visit.place] = not constraints.new_only and is_place_recommendable(
            places[visit.place], visit_counts[visit.place], True
        )
    for place_index in range(len(places)):
        if is_eligible[place_index]:
            place = places[place_index]
            is_in_range = (
                compute_distance_m(query, place) <= constraints.radius_m
                if constraints.radius_m < np.inf
                else is_within_range(query, place)
            )
            is_eligible[place_index] = is_in_range and (
                len(constraints.category_mask) == 0 or constraints.category_mask[place.category]
            )
    return is_eligible


def build_ranking(
    index_arrays: IndexArrays, place_indices: NDArray[Any], probabilities: NDArray[np.float64], k: int
) -> Ranking:
    """Rank the `k` most probable of `place_indices`, which has one element per probability."""
    order = select_top_k(probabilities, index_arrays.places["id_hash"], k, place_indices)
    return Ranking(place_indices[order].astype(np.int32), probabilities[order])


def rank_eligible_places(
    index_arrays: IndexArrays,
    query: QueryContext,
    constraints: RankingConstraints,
    probabilities: NDArray[np.float64],
) -> Ranking:
    """Rank the eligible places, given `probabilities` by place index."""
    place_indices = np.flatnonzero(compute_eligibility_mask(index_arrays, query, constraints))
    return build_ranking(index_arrays, place_indices, probabilities[place_indices], constraints.k)
