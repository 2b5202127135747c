"""Queries about past visits, each run on a replay index that contains only the preceding visits."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sojourn.core import progress
from sojourn.index.index_arrays import IndexArrays, append_visits
from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import NO_INDEX
from sojourn.recommenders.next_place.query import QUERY_DTYPE, QueryRecord, TimeMode

TIME_MODE_PROBABILITIES = {TimeMode.NEITHER: 0.44, TimeMode.NOW: 0.12, TimeMode.AT: 0.44}

REPLAY_QUERY_DTYPE = np.dtype([("replayed_count", "i8"), ("visit", "i8"), ("query", QUERY_DTYPE)], align=True)


class ReplayQueryRecord(Protocol):
    replayed_count: int  # The number of visits of the log that precede the query.
    visit: int  # The index of the target visit in the log.
    query: QueryRecord


def find_previous_visits(visit_log: NDArray[Any]) -> NDArray[np.int64]:
    """Find the index in `visit_log` of each visit's predecessor by the same user, or `NO_INDEX`."""
    order = np.argsort(visit_log["user"], kind="stable")
    is_same_user = visit_log["user"][order[1:]] == visit_log["user"][order[:-1]]
    previous_indices = np.full(len(visit_log), NO_INDEX, np.int64)
    previous_indices[order[1:][is_same_user]] = order[:-1][is_same_user]
    return previous_indices


def build_replay_queries(
    visit_index: VisitIndex,
    visit_log: NDArray[Any],
    target_indices: NDArray[np.int64],
    modes: Any,
    gap_fractions: NDArray[np.float64],
) -> NDArray[Any]:
    """Build one record of `REPLAY_QUERY_DTYPE` per target visit.

    Args:
        visit_index: Supplies the time zones of the places.
        visit_log: All visits, in replay order.
        target_indices: Indices into `visit_log`.
        modes: One `TimeMode`, or one per target.
        gap_fractions: For `TimeMode.NOW`, the elapsed fraction of the gap from the previous visit to the
            target.
    """
    previous_indices = find_previous_visits(visit_log)[target_indices]
    targets, previous_visits = visit_log[target_indices], visit_log[np.maximum(previous_indices, 0)]
    is_within_gap = (np.asarray(modes) == TimeMode.NOW) & (previous_indices != NO_INDEX)
    query_times = previous_visits["time"] + (
        gap_fractions * (targets["time"] - previous_visits["time"])
    ).astype(np.int64)

    replay_queries = np.zeros(len(target_indices), REPLAY_QUERY_DTYPE)
    queries = replay_queries["query"]
    queries["user"], queries["mode"] = targets["user"], modes
    queries["time"] = np.where(is_within_gap, query_times, targets["time"])
    origins = np.where(previous_indices == NO_INDEX, NO_INDEX, previous_visits["place"])
    queries["minute"] = visit_index.places.compute_week_minutes(origins, queries["time"])
    elapsed_counts = np.clip(
        np.searchsorted(visit_log["time"], query_times, side="right"), previous_indices + 1, target_indices
    )
    replay_queries["replayed_count"] = np.where(is_within_gap, elapsed_counts, target_indices)
    replay_queries["visit"] = target_indices
    return replay_queries


def sample_replay_queries(
    visit_index: VisitIndex,
    visit_log: NDArray[Any],
    target_indices: NDArray[np.int64],
    rng: np.random.Generator,
) -> NDArray[Any]:
    """Build one query per target visit, with a mode drawn from `TIME_MODE_PROBABILITIES`."""
    modes = rng.choice(
        list(TIME_MODE_PROBABILITIES), len(target_indices), p=list(TIME_MODE_PROBABILITIES.values())
    )
    return build_replay_queries(
        visit_index, visit_log, target_indices, modes, rng.random(len(target_indices))
    )


def replay_queries(
    visit_index: VisitIndex, visit_log: NDArray[Any], queries: NDArray[Any], label: str
) -> Iterator[tuple[IndexArrays, int]]:
    """Yield the index arrays as of each query, and the query's index, in replay order.

    The arrays are modified in place between iterations. `label` names the progress step.
    """
    index_arrays = visit_index.create_replay_index(visit_log).index_arrays
    replayed_count = 0
    replayed_counts = queries["replayed_count"].tolist()
    with progress.track_step(label, len(queries)) as advance:
        for index in np.argsort(replayed_counts, kind="stable").tolist():
            append_visits(index_arrays, visit_log[replayed_count : replayed_counts[index]])
            replayed_count = replayed_counts[index]
            yield index_arrays, index
            advance(1)
