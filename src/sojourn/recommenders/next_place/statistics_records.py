"""The records that one query accumulates per place, per category and per other user."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from sojourn.recommenders.next_place.visit_weights import VISIT_WEIGHT_COUNT


class PlaceStatisticsRecord(Protocol):
    id: int
    # From the user's own visits.
    first_time: int
    second_last_time: int
    last_time: int
    scanned_time: int  # Of the place's latest visit so far, while the revisit intervals are scanned.
    scanned_index: int
    visit_count: float
    steps_since_last: float
    short_gap_revisits: float
    interval_similarity: float
    step_count_similarity: float
    # From other users' visits. "Last" and "earlier" refer to the querying user's places.
    transitions_from_last: float
    short_gap_transitions: float
    similar_gap_transitions: float
    transitions_to_last: float
    transitions_from_earlier: float
    friend_visits: float
    recent_friend_visits: float
    similar_user_visits: float
    recent_co_visitor_visits: float
    proximity: float  # The place's share of the gravity scores around the query and the anchor places.
    visit_weights: NDArray[np.float32]  # The sums of the user's `VisitWeights`.


class CategoryStatisticsRecord(Protocol):
    """Sums over the user's own visits."""

    id: int
    weight: float
    same_hour_weight: float
    place_count: float
    transition_weight: float  # Of the visits that followed the user's last category.


class PeerStatisticsRecord(Protocol):
    id: int
    similarity: float
    co_visit_weight: float  # From visits to the same place at about the same time.


_INTEGER_FIELDS = ("id", "first_time", "second_last_time", "last_time", "scanned_time", "scanned_index")
_FLOAT_FIELDS = (
    "visit_count",
    "steps_since_last",
    "short_gap_revisits",
    "interval_similarity",
    "step_count_similarity",
    "transitions_from_last",
    "short_gap_transitions",
    "similar_gap_transitions",
    "transitions_to_last",
    "transitions_from_earlier",
    "friend_visits",
    "recent_friend_visits",
    "similar_user_visits",
    "recent_co_visitor_visits",
    "proximity",
)
PLACE_STATISTICS_DTYPE = np.dtype(
    [
        *((name, "i8") for name in _INTEGER_FIELDS),
        *((name, "f4") for name in _FLOAT_FIELDS),
        ("visit_weights", "f4", VISIT_WEIGHT_COUNT),
    ],
    align=True,
)
CATEGORY_STATISTICS_DTYPE = np.dtype(
    [
        ("id", "i4"),
        *((name, "f4") for name in ("weight", "same_hour_weight", "place_count", "transition_weight")),
    ]
)
PEER_STATISTICS_DTYPE = np.dtype([("id", "i4"), ("similarity", "f4"), ("co_visit_weight", "f4")])
