"""Explanations of recommended categories, from exact counts. None identifies another user."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import jit_kernel
from sojourn.index.index_arrays import NO_CATEGORY, IndexArrays, get_ragged_row
from sojourn.recommenders.next_category.protocol import CategoryScores
from sojourn.recommenders.next_place.explanations import (
    MIN_ANONYMITY_SET_SIZE,
    MIN_FREQUENT_VISITS,
    MIN_POPULAR_VISITORS,
    PERIOD_LABELS,
    format_explanations,
    get_period_index,
)
from sojourn.recommenders.next_place.query import QueryContext, TimeMode

EXPLANATION_STATISTICS_DTYPE = np.dtype(
    [(name, "i8") for name in ("visit_count", "period_visit_count", "transition_count", "visitor_count")]
)


class ExplanationStatisticsRecord(Protocol):
    visit_count: int
    period_visit_count: int
    transition_count: int
    visitor_count: int


@jit_kernel
def _compute_explanation_statistics(
    index_arrays: IndexArrays, query: QueryContext
) -> tuple[NDArray[Any], int, int]:
    """Return each category's statistics, the query's period index and the user's visit count."""
    statistics = np.zeros(len(index_arrays.category_id_hashes), EXPLANATION_STATISTICS_DTYPE)
    visits = get_ragged_row(index_arrays.visit_spans, index_arrays.visits, query.user)
    period, last_category = get_period_index(query.minute), query.last_category
    for index, visit in enumerate(visits):
        record: ExplanationStatisticsRecord = statistics[visit.category]
        record.visit_count += 1
        record.period_visit_count += (
            query.mode != TimeMode.NEITHER and get_period_index(visit.minute) == period
        )
        record.transition_count += (
            index > 0 and last_category != NO_CATEGORY and visits[index - 1].category == last_category
        )
    for category_index in range(len(statistics)):
        statistics[category_index].visitor_count = index_arrays.category_visit_counts[category_index].visitors
    return statistics, period, len(visits)


def build_explanations(
    index_arrays: IndexArrays,
    category_names: list[str],
    query: QueryContext,
    category_indices: list[int],
    scores: CategoryScores,
    accepted_categories: set[int],
    is_cold_start: bool,
) -> list[str]:
    statistics, period, visit_count = _compute_explanation_statistics(index_arrays, query)
    reasons = []
    for category in category_indices:
        category_visit_count, period_visit_count, transition_count, visitor_count = statistics[
            category
        ].item()
        if transition_count >= MIN_FREQUENT_VISITS and 2 * transition_count > period_visit_count:
            reason = (
                "you often go on to another"
                if category == query.last_category
                else f"you often do this after {category_names[query.last_category]}"
            )
        elif period_visit_count >= MIN_FREQUENT_VISITS:
            reason = f"you often do this on {PERIOD_LABELS[period]}"
        elif (
            scores.category_grades
            and len(scores.category_grades.get_source_users(category)) >= MIN_ANONYMITY_SET_SIZE
        ):
            reason = "several people with routines like yours often do this next"
        elif category in accepted_categories:
            reason = "you accepted this suggestion before"
        elif category_visit_count:
            count_text = f"{category_visit_count:,} times" if category_visit_count > 1 else "once"
            reason = f"you have been to such a place {count_text}"
        else:
            reason = (
                "popular with other people"
                if visitor_count >= MIN_POPULAR_VISITORS
                else "a kind that you have not tried"
            )
        reasons.append(reason)
    return format_explanations(reasons, visit_count, is_cold_start, scores.note)
