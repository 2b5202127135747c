"""Partitioned batch inference of next places for all users."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from sojourn.core.artifacts import add_prefix, decode_artifact, encode_artifact, select_by_prefix
from sojourn.execution.executors import ClusterTarget, Task
from sojourn.execution.partitioned_table import Parts
from sojourn.execution.transport import Codec, DataHandle, Payload, Transport
from sojourn.index.snapshot import from_snapshot, to_snapshot
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.next_place.recommender import NextPlaceRecommender
from sojourn.recommenders.next_place.request import NextPlaceRequest

USERS_PER_PARTITION = 1000
MAX_THREADS = 4  # A query holds the GIL for about a third of its duration.


class BatchInputs(NamedTuple):
    """The inputs of every task. Collaborative features need the complete visit index."""

    visit_index: VisitIndex  # Must not be modified while the tasks run.
    recommender: NextPlaceRecommender


def recommend_for_all_users(
    inputs: BatchInputs, request: NextPlaceRequest, cluster: ClusterTarget = None
) -> Parts:
    """Plan the recommendations for every user with at least one visit, ordered by user id."""
    visit_index = inputs.visit_index
    request.build_constraints(visit_index, None)  # Validates `request` before any task starts.
    user_indices = np.flatnonzero(visit_index.index_arrays.visit_spans["length"]).tolist()
    user_indices.sort(key=visit_index.users.ids.__getitem__)
    partition_starts = range(0, max(len(user_indices), 1), USERS_PER_PARTITION)

    def build_tasks(transport: Transport) -> list[Task[pl.DataFrame]]:
        inputs_handle = transport.send_value(inputs, Codec(_encode_batch_inputs, _decode_batch_inputs))
        return [
            partial(
                _recommend_for_partition,
                inputs_handle,
                user_indices[start : start + USERS_PER_PARTITION],
                request,
            )
            for start in partition_starts
        ]

    return Parts("Recommending places", build_tasks, cluster, MAX_THREADS)


def _recommend_for_partition(
    inputs_handle: DataHandle[BatchInputs], user_indices: list[int], request: NextPlaceRequest
) -> pl.DataFrame:
    visit_index, recommender = inputs_handle.load_cached_value()
    return recommender.recommend_for_users(visit_index, user_indices, request)


def _encode_batch_inputs(inputs: BatchInputs) -> Payload:
    model_arrays = add_prefix("model/", encode_artifact(inputs.recommender.export_artifact()))
    return Payload(arrays=add_prefix("index/", to_snapshot(inputs.visit_index)) | model_arrays)


def _decode_batch_inputs(payload: Payload) -> BatchInputs:
    index = from_snapshot(lambda name, _: payload.arrays[f"index/{name}"])
    assert index is not None, "Workers run the client's version, so the layout is the same."
    artifact = decode_artifact(select_by_prefix("model/", payload.arrays))
    return BatchInputs(index, NextPlaceRecommender.load_artifact(artifact))
