"""Acceptance rates of source users and odds multipliers of categories, from a user's feedback."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from sojourn.core.local_time import DAY_US, HOUR_US

IMPRESSION_LOOKBACK_US = 90 * DAY_US
# Feedback applies to the latest impression of its category, unless that is older than this window.
FEEDBACK_WINDOW_US = DAY_US
ATTRIBUTION_WINDOW_US = 6 * HOUR_US
DUPLICATE_WINDOW_US = HOUR_US // 2
ACCEPTED_ODDS_MULTIPLIER, DISMISSED_ODDS_MULTIPLIER = 2.0, 0.1  # Before decay.
FEEDBACK_HALF_LIFE_US = 7 * DAY_US


class CategoryImpression(NamedTuple):
    time: int
    last_visit_time: int  # Of the user, when the impression was recorded.
    category: int
    source_users: list[int]
    accepted: bool | None  # None without explicit feedback.

    def is_duplicate_of(self, other: CategoryImpression) -> bool:
        is_same_context = (self.category, self.last_visit_time) == (other.category, other.last_visit_time)
        return is_same_context and abs(self.time - other.time) < DUPLICATE_WINDOW_US

    def is_accepted(self, visits: NDArray[Any]) -> bool:
        """Return the explicit feedback, or else whether `visits` has the category within the window."""
        if self.accepted is not None:
            return self.accepted
        start, stop = visits["time"].searchsorted(
            [self.last_visit_time, self.time + ATTRIBUTION_WINDOW_US], "right"
        )
        return self.category in visits["category"][start:stop]


def select_undated_targets(
    recent: Sequence[CategoryImpression], current: CategoryImpression
) -> list[CategoryImpression]:
    """Select the impressions that receive the outcome of feedback without `at`.

    The last selected impression is within `FEEDBACK_WINDOW_US` of the current time, so that its odds
    multiplier has not decayed. If it has no `source_users`, the latest impression in `recent` that has
    `source_users` is also selected.

    Args:
        recent: The category's impressions since `FEEDBACK_WINDOW_US` before the last visit, in time order.
        current: The impression that a query would record now, dated with the current time.
    """
    if not recent:
        return [current]
    is_current = recent[-1].time > current.time - FEEDBACK_WINDOW_US
    latest = recent[-1] if is_current else current._replace(source_users=[])
    if latest.source_users:
        return [latest]
    return [*[impression for impression in recent if impression.source_users][-1:], latest]


def compute_acceptance_rates(
    impressions: Iterable[CategoryImpression], visits: NDArray[Any], time: int
) -> dict[int, float]:
    """Compute Acc of the paper's Eq. 1, by source user index."""
    outcomes = defaultdict(list)
    for impression in impressions:
        if impression.source_users and impression.time > time - IMPRESSION_LOOKBACK_US:
            accepted = impression.is_accepted(visits)
            for source_user in impression.source_users:
                outcomes[source_user].append(accepted)
    return {source_user: sum(values) / len(values) for source_user, values in outcomes.items()}


def compute_odds_multipliers(impressions: Iterable[CategoryImpression], time: int) -> dict[int, float]:
    """Compute each category's multiplier from its latest feedback. `impressions` is in time order."""
    return {
        impression.category: (ACCEPTED_ODDS_MULTIPLIER if impression.accepted else DISMISSED_ODDS_MULTIPLIER)
        ** (0.5 ** (max(time - impression.time, 0) / FEEDBACK_HALF_LIFE_US))
        for impression in impressions
        if impression.accepted is not None and impression.time > time - IMPRESSION_LOOKBACK_US
    }
