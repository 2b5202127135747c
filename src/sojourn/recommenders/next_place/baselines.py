"""Count-based models. Each backs off to the previous one, so that its probabilities are never zero."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.core.artifacts import ModelArtifact
from sojourn.core.geo import UNKNOWN_DISTANCE_M, compute_distance_m
from sojourn.core.jit import jit_helper, jit_kernel
from sojourn.index.index_arrays import IndexArrays, get_ragged_row
from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import NO_INDEX
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_place.candidates import QueryBuffers, compute_gravity_score
from sojourn.recommenders.next_place.query import QueryContext
from sojourn.recommenders.next_place.ranking import (
    Ranking,
    RankingConstraints,
    compute_eligibility_mask,
    rank_eligible_places,
)

# The weight of the backoff distribution, as a number of observations.
BACKOFF_PSEUDOCOUNT = 1.0
UNKNOWN_PLACE_PROBABILITY = 0.1  # The mass that the popularity model reserves for unknown places.
DISTANCE_DECAY_SCALE_M = 1000.0

Probabilities = NDArray[np.float64]


@jit_helper
def compute_gravity_scores(index_arrays: IndexArrays, query: QueryContext) -> Probabilities:
    weights = np.empty(len(index_arrays.places))
    for place_index in range(len(weights)):
        weights[place_index] = compute_gravity_score(
            index_arrays.place_visit_counts[place_index],
            compute_distance_m(query, index_arrays.places[place_index]),
        )
    return weights


@jit_kernel
def compute_proximity_weights(index_arrays: IndexArrays, query: QueryContext) -> Probabilities:
    """Compute each place's distance decay weight around the query's position."""
    weights = np.empty(len(index_arrays.places))
    for place_index in range(len(weights)):
        weights[place_index] = (
            1 + compute_distance_m(query, index_arrays.places[place_index]) / DISTANCE_DECAY_SCALE_M
        ) ** -1.5
    return weights


@jit_helper
def _compute_posterior(probabilities: Probabilities, observed_places: NDArray[np.int32]) -> Probabilities:
    total = BACKOFF_PSEUDOCOUNT
    probabilities *= BACKOFF_PSEUDOCOUNT
    for place_index in observed_places:
        if place_index != NO_INDEX:
            probabilities[place_index] += 1
            total += 1
    return probabilities / total


@jit_kernel
def _compute_popularity_probabilities(index_arrays: IndexArrays, query: QueryContext) -> Probabilities:
    weights: Probabilities = (
        compute_gravity_scores(index_arrays, query)
        if query.near
        else index_arrays.place_visit_counts["visits"] + 0.5
    )
    weights *= compute_eligibility_mask(
        index_arrays, query, RankingConstraints(0, UNKNOWN_DISTANCE_M, np.zeros(0, np.bool_), False)
    )
    # Summing integer multiples of `unit` makes the total independent of the order of the places.
    unit = max(weights.max(), 1e-300) / 2**32 if len(weights) else 1.0
    weights *= (1 - UNKNOWN_PLACE_PROBABILITY) / (unit * (np.ceil(weights / unit).sum() + 1))
    return weights


@jit_kernel
def compute_frequency_probabilities(index_arrays: IndexArrays, query: QueryContext) -> Probabilities:
    visited_places = get_ragged_row(index_arrays.visit_spans, index_arrays.visits, query.user)["place"]
    return _compute_posterior(_compute_popularity_probabilities(index_arrays, query), visited_places)


@jit_kernel
def _compute_markov_probabilities(index_arrays: IndexArrays, query: QueryContext) -> Probabilities:
    probabilities = compute_frequency_probabilities(index_arrays, query)
    visited_places = get_ragged_row(index_arrays.visit_spans, index_arrays.visits, query.user)["place"]
    if len(visited_places) == 0:
        return probabilities
    global_transitions = _compute_posterior(
        probabilities.copy(),
        get_ragged_row(index_arrays.place_visit_spans, index_arrays.place_visits, visited_places[-1])[
            "destination"
        ],
    )
    return _compute_posterior(
        (probabilities + global_transitions) / 2,
        visited_places[1:][visited_places[:-1] == visited_places[-1]],
    )


class PopularityModel:
    """Ranks places by the visits of all users, weighted by distance if the query has `near`."""

    note: str | None = None
    _compute_probabilities = staticmethod(_compute_popularity_probabilities)

    @classmethod
    def fit(cls, visit_index: VisitIndex, visit_log: NDArray[Any], config: TrainingConfig) -> Self:
        return cls()

    def rank_places(
        self,
        index_arrays: IndexArrays,
        query: QueryContext,
        constraints: RankingConstraints,
        buffers: QueryBuffers,
    ) -> Ranking:
        return rank_eligible_places(
            index_arrays, query, constraints, self._compute_probabilities(index_arrays, query)
        )

    def export_artifact(self) -> ModelArtifact:
        return ModelArtifact.create()

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        return cls()


class FrequencyModel(PopularityModel):
    """Ranks places by the user's own visit counts."""

    _compute_probabilities = staticmethod(compute_frequency_probabilities)


class MarkovModel(PopularityModel):
    """Ranks by the user's transitions from their last place, then by all users' and by frequency."""

    _compute_probabilities = staticmethod(_compute_markov_probabilities)
