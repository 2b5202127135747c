"""The rule that decides who may see a place, and the policies that are derived from it.

The functions that take `Any` accept either one record or an array of records, in Python and in kernels.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import jit_helper
from sojourn.index.index_arrays import IndexArrays, PlaceRecord, VisitCountsRecord

# The minimum visitor count that makes a place outside the catalogue public, with and without
# `public_category`.
MIN_PUBLIC_VISITORS = 3
MIN_PUBLIC_VISITORS_UNCLASSIFIED = 5
# Without `public_category`, the share of long, private or night-time visits must also be below this limit.
MAX_RESIDENTIAL_SHARE = 0.4


@jit_helper
def is_public_place(place: Any, visit_counts: Any) -> Any:
    """Return whether `place`, open or closed, is visible to users who have not visited it."""
    visitor_count = visit_counts["visitors"]
    is_venue = place["public_category"] & (visitor_count >= MIN_PUBLIC_VISITORS)
    is_not_residential = visit_counts["residential"] < MAX_RESIDENTIAL_SHARE * visit_counts["visits"]
    # This keeps one user from publishing a home with many daytime visits.
    is_not_residential &= 2 * visit_counts["residential_visitors"] < visitor_count
    is_frequented = is_not_residential & (visitor_count >= MIN_PUBLIC_VISITORS_UNCLASSIFIED)
    return (place["listed"] | is_venue | is_frequented) & ~place["private"]


@jit_helper
def is_place_recommendable(place: PlaceRecord, visit_counts: VisitCountsRecord, has_visited: bool) -> bool:
    """Return whether `place` is open, and is either public or visited by the user."""
    return bool((has_visited or is_public_place(place, visit_counts)) and not place.closed)


@jit_helper
def is_open_public_place(place: PlaceRecord, visit_counts: VisitCountsRecord) -> bool:
    """Return whether `place` may be recommended to a user who has not visited it."""
    return is_place_recommendable(place, visit_counts, False)


def compute_visibility_mask(
    index_arrays: IndexArrays, visited_places: NDArray[np.int32] | slice
) -> NDArray[np.bool_]:
    """Compute, by place index, whether a place is public or among `visited_places`, open or closed."""
    places = index_arrays.places
    is_visible: NDArray[np.bool_] = is_public_place(places, index_arrays.place_visit_counts[: len(places)])
    is_visible[visited_places] = True
    return is_visible


def is_interacted_place_visible(is_private: Any, has_visited: Any) -> Any:
    """Return whether a user may see a place that they have viewed or visited.

    The visitor thresholds do not apply to such a place, but a view alone does not reveal a private one.
    """
    return has_visited | ~is_private


def compute_countable_mask(index_arrays: IndexArrays, min_node_visitors: int) -> NDArray[np.bool_]:
    """Compute, by place index, whether aggregates may count the visits to a place.

    A place that is neither public nor private counts towards its area while it has fewer than
    `min_node_visitors` visitors, since it cannot then be published as a node of its own.
    """
    places = index_arrays.places
    visit_counts = index_arrays.place_visit_counts[: len(places)]
    is_countable: NDArray[np.bool_] = is_public_place(places, visit_counts)
    is_countable |= ~places["private"] & (visit_counts["visitors"] < min_node_visitors)
    return is_countable
