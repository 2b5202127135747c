"""Builds training examples by replaying the visit log and querying a sample of visits before they occur."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sojourn.core import geo, progress
from sojourn.core.jit import jit_helper, jit_kernel
from sojourn.core.thread_pools import create_thread_pool
from sojourn.core.top_k import TopKEntryRecord
from sojourn.index.index_arrays import IndexArrays, append_visits
from sojourn.index.ragged_array import ensure_capacity
from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import NO_INDEX
from sojourn.recommenders.learning.ranking_groups import RankingGroups
from sojourn.recommenders.next_place.candidates import (
    MAX_CANDIDATES,
    QueryBuffers,
    create_query_buffers,
    generate_candidates,
)
from sojourn.recommenders.next_place.features import FEATURE_NAMES, OUTSIDE_OPTION, compute_features
from sojourn.recommenders.next_place.query import resolve_query
from sojourn.recommenders.next_place.replay import (
    TIME_MODE_PROBABILITIES,
    ReplayQueryRecord,
    build_replay_queries,
    find_previous_visits,
)

MAX_TRAINING_QUERIES = 130_000  # Bounds the time and memory of training on a long visit log.
COLD_START_FRACTION = 0.02
NEAR_QUERY_FRACTION = 0.05
NEAR_NOISE_RANGE_M = (100.0, 3000.0)
VALIDATION_FRACTION = 0.04
MIN_VALIDATION_VISITS = 250
EXPECTED_SAMPLE_SIZE = 7.0
QUERIES_PER_BLOCK = 500
MAX_THREADS = 4  # Each thread has its own replay index.


def build_training_examples(
    visit_index: VisitIndex, visit_log: NDArray[Any], rng: np.random.Generator
) -> tuple[RankingGroups, RankingGroups]:
    """Build the training groups, and the calibration groups from a disjoint set of target visits."""
    replay_queries = _sample_training_queries(visit_index, visit_log, rng)
    validation_fraction = max(VALIDATION_FRACTION, MIN_VALIDATION_VISITS / len(visit_log))
    is_validation = (rng.random(len(visit_log)) < validation_fraction)[replay_queries["visit"]]
    with progress.track_step("Replaying visits", len(replay_queries)) as advance:
        training = build_ranking_groups(visit_index, visit_log, replay_queries[~is_validation], advance)
        return training, build_ranking_groups(visit_index, visit_log, replay_queries[is_validation], advance)


def _sample_training_queries(
    visit_index: VisitIndex, visit_log: NDArray[Any], rng: np.random.Generator
) -> NDArray[Any]:
    """Sample later visits more often, because their index is closer to the one used in serving."""
    sampling_weights = np.linspace(0.3, 1.7, len(visit_log))
    sampling_weights[find_previous_visits(visit_log) == NO_INDEX] /= 4
    indices_by_mode = [
        np.flatnonzero(
            rng.random(len(visit_log))
            < sampling_weights * fraction * MAX_TRAINING_QUERIES / sampling_weights.sum()
        )
        for fraction in TIME_MODE_PROBABILITIES.values()
    ]
    target_indices = np.concatenate(indices_by_mode)
    modes = np.repeat(list(TIME_MODE_PROBABILITIES), [len(indices) for indices in indices_by_mode])
    replay_queries = build_replay_queries(
        visit_index, visit_log, target_indices, modes, rng.random(len(target_indices))
    )
    _simulate_query_positions(visit_index, visit_log, replay_queries, rng)
    return replay_queries


def _simulate_query_positions(
    visit_index: VisitIndex, visit_log: NDArray[Any], replay_queries: NDArray[Any], rng: np.random.Generator
) -> None:
    """Simulate `near` around the target, in place, since check-ins do not record a query position."""
    queries = replay_queries["query"]
    places = visit_index.places.records[visit_log["place"][replay_queries["visit"]]]
    draws = rng.random(len(replay_queries))
    is_near = (draws < NEAR_QUERY_FRACTION) & places["located"]
    queries["user"][is_near & (draws < COLD_START_FRACTION)] = NO_INDEX
    spread_m = np.exp(
        rng.uniform(np.log(NEAR_NOISE_RANGE_M[0]), np.log(NEAR_NOISE_RANGE_M[1]), is_near.sum())
    )
    north, east = rng.normal(0, spread_m / geo.METRES_PER_DEGREE, (2, is_near.sum()))
    lat = np.clip(places["lat"][is_near] + north, -89.9, 89.9)
    lon = (places["lon"][is_near] + east / np.cos(np.radians(lat)) + 180) % 360 - 180
    geo.set_positions(queries, is_near, lat, lon)
    queries["near"] = is_near


def build_ranking_groups(
    visit_index: VisitIndex,
    visit_log: NDArray[Any],
    replay_queries: NDArray[Any],
    advance: progress.ProgressCallback = lambda amount: None,
    expected_sample_size: float = EXPECTED_SAMPLE_SIZE,
) -> RankingGroups:
    """Build one ranking group per query, in replay order."""
    replay_queries = replay_queries[np.argsort(replay_queries["replayed_count"], kind="stable")]
    thread_state = threading.local()

    def replay_block(block: NDArray[Any]) -> RankingGroups:
        # The pool assigns blocks in order, so each thread's replay index only advances.
        if not hasattr(thread_state, "index_arrays"):
            thread_state.index_arrays = visit_index.create_replay_index(visit_log).index_arrays
            thread_state.buffers = create_query_buffers()
            thread_state.replayed_count = 0
            thread_state.features = _allocate_feature_matrix(QUERIES_PER_BLOCK * (MAX_CANDIDATES + 1))
        output = RankingGroups(
            thread_state.features,
            np.empty(len(thread_state.features), np.float32),
            np.empty(len(block), np.int64),
        )
        row_count = _replay_query_block(
            thread_state.index_arrays,
            visit_log,
            thread_state.replayed_count,
            block,
            expected_sample_size,
            thread_state.buffers,
            output,
        )
        thread_state.replayed_count = int(block["replayed_count"][-1])
        return RankingGroups(
            output.features[:row_count].copy(), output.logit_offsets[:row_count].copy(), output.group_sizes
        )

    features = _allocate_feature_matrix(
        int(len(replay_queries) * (min(expected_sample_size, MAX_CANDIDATES) + 2))
    )
    row_count = 0
    offsets, sizes = [], []
    blocks = np.split(replay_queries, range(QUERIES_PER_BLOCK, len(replay_queries), QUERIES_PER_BLOCK))
    with create_thread_pool(MAX_THREADS) as pool:
        for groups in pool.map(replay_block, blocks):
            start, row_count = row_count, row_count + len(groups.features)
            features = ensure_capacity(features, row_count)
            features[start:row_count] = groups.features
            offsets.append(groups.logit_offsets)
            sizes.append(groups.group_sizes)
            advance(len(groups.group_sizes))
    return RankingGroups(features[:row_count], np.concatenate(offsets), np.concatenate(sizes))


def _allocate_feature_matrix(row_count: int) -> NDArray[np.float32]:
    return np.empty((row_count, len(FEATURE_NAMES)), np.float32)


@jit_helper
def _hash_to_uniform(seed: int, id_hash: int) -> float:
    """Hash `seed` and `id_hash` to a uniform number in [0, 1)."""
    bits = (np.uint64(seed) ^ np.uint64(id_hash)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return float(bits >> np.uint64(11)) / 2.0**53


@jit_helper
def _compute_sampling_weight(candidate: TopKEntryRecord) -> float:
    """Favour high retrieval scores, which are the most informative, but keep every weight positive."""
    return float(candidate.score**0.75 + 1e-6)


@jit_helper
def _sample_candidates(
    candidates: NDArray[Any],
    target: int,
    seed: int,
    expected_sample_size: float,
    place_indices: NDArray[np.int32],
    logit_offsets: NDArray[np.float32],
) -> int:
    """Write the target first, the outside option and a sample of the other candidates.

    Returns:
        The number of elements written to `place_indices` and `logit_offsets`.
    """
    total_weight = 0.0
    for candidate in candidates:
        total_weight += _compute_sampling_weight(candidate)
    place_indices[0], logit_offsets[0], size = OUTSIDE_OPTION, 0.0, 1
    for candidate in candidates:
        probability = min(expected_sample_size * _compute_sampling_weight(candidate) / total_weight, 1.0)
        if candidate.id == target:
            place_indices[size], logit_offsets[size] = OUTSIDE_OPTION, 0.0
            place_indices[0], logit_offsets[0] = candidate.id, -np.log(probability)
            size += 1
        elif _hash_to_uniform(seed, candidate.id_hash) < probability:
            place_indices[size], logit_offsets[size] = candidate.id, -np.log(probability)
            size += 1
    return size


@jit_kernel
def _replay_query_block(
    index_arrays: IndexArrays,
    visit_log: NDArray[Any],
    replayed_count: int,
    replay_queries: NDArray[Any],
    expected_sample_size: float,
    buffers: QueryBuffers,
    output: RankingGroups,
) -> int:
    place_indices, row = np.empty(MAX_CANDIDATES + 1, np.int32), 0
    for index in range(len(replay_queries)):
        replay_query: ReplayQueryRecord = replay_queries[index]
        append_visits(index_arrays, visit_log[replayed_count : replay_query.replayed_count])
        replayed_count = replay_query.replayed_count
        query = resolve_query(index_arrays, replay_query.query)
        statistics = generate_candidates(index_arrays, query, buffers)
        candidates = buffers.candidates[: statistics.candidate_count]
        seed = replay_query.visit * 3 + query.mode
        size = _sample_candidates(
            candidates,
            visit_log[replay_query.visit].place,
            seed,
            expected_sample_size,
            place_indices,
            output.logit_offsets[row:],
        )
        compute_features(
            index_arrays, query, buffers, statistics, place_indices[:size], output.features[row:]
        )
        output.group_sizes[index] = size
        row += size
    return row
