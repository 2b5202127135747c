"""Computes tables of pins with external ids, in one pass over partitions of users."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.artifacts import add_prefix, decode_artifact, encode_artifact, select_by_prefix
from sojourn.execution.executors import ClusterTarget, Task
from sojourn.execution.partitioned_table import Parts
from sojourn.execution.transport import Codec, DataHandle, Payload, Transport
from sojourn.index.index_arrays import PLACE_DTYPE
from sojourn.index.visibility import is_interacted_place_visible
from sojourn.recommenders.learning.binary_classification import compute_sigmoid
from sojourn.recommenders.pins.daily_interactions import (
    DAY_ENTRY_DTYPE,
    PAIR_DTYPE,
    DailyInteractions,
    PinCandidates,
    encode_pairs,
)
from sojourn.recommenders.pins.explanations import build_explanations
from sojourn.recommenders.pins.inputs import PinInputs, PlaceColumnTable
from sojourn.recommenders.pins.recommender import PinRecommender
from sojourn.recommenders.pins.request import PinRequest
from sojourn.recommenders.pins.viewport import declutter_pins
from sojourn.recommenders.pins.window_statistics import compute_window_statistics

PAIRS_PER_PARTITION = 250_000

_RECORD_DTYPES: dict[str, np.dtype[Any]] = {
    "pairs": PAIR_DTYPE,
    "days": DAY_ENTRY_DTYPE,
    "places": PLACE_DTYPE,
}


def recommend_pins(
    recommender: PinRecommender, inputs: PinInputs, request: PinRequest, cluster: ClusterTarget = None
) -> Parts:
    """Compute the pins as a sequence of tables. No user is split across tables."""
    spans = inputs.split(PAIRS_PER_PARTITION)

    def build_tasks(transport: Transport) -> list[Task[pl.DataFrame]]:
        handle = transport.send_value(
            (recommender, inputs), Codec(_encode_batch_inputs, _decode_batch_inputs)
        )
        return [
            partial(_recommend_for_partition, handle, span, cutoff_day, request) for span, cutoff_day in spans
        ]

    return Parts("Finding pins", build_tasks, cluster, most_threads=len(spans))


def _encode_batch_inputs(batch_inputs: tuple[PinRecommender, PinInputs]) -> Payload:
    recommender, (interactions, get_place_columns, hidden_pairs, cutoff_day, *_) = batch_inputs
    assert isinstance(get_place_columns, PlaceColumnTable), "Only a PlaceColumnTable can be serialised."
    arrays = {name: getattr(interactions, name).view(np.uint8) for name in _RECORD_DTYPES}
    arrays |= {
        "category_id_hashes": interactions.category_id_hashes,
        "hidden_pairs": hidden_pairs,
        "cutoff_day": np.array([cutoff_day]),
    }
    return Payload(
        {"users": interactions.user_ids.to_frame(), "places": get_place_columns.table},
        arrays | add_prefix("model/", encode_artifact(recommender.export_artifact())),
    )


def _decode_batch_inputs(payload: Payload) -> tuple[PinRecommender, PinInputs]:
    arrays = dict(payload.arrays)
    records = {name: arrays[name].view(dtype) for name, dtype in _RECORD_DTYPES.items()}
    interactions = DailyInteractions(
        payload.tables["users"]["user"], **records, category_id_hashes=arrays["category_id_hashes"]
    )
    get_place_columns = PlaceColumnTable(payload.tables["places"].rechunk())
    inputs = PinInputs(interactions, get_place_columns, arrays["hidden_pairs"], int(arrays["cutoff_day"][0]))
    return PinRecommender.load_artifact(decode_artifact(select_by_prefix("model/", arrays))), inputs


def _recommend_for_partition(
    handle: DataHandle[tuple[PinRecommender, PinInputs]], span: slice, cutoff_day: int, request: PinRequest
) -> pl.DataFrame:
    recommender, inputs = handle.load_cached_value()
    inputs = inputs._replace(cutoff_day=cutoff_day)
    interactions = replace(inputs.interactions, pairs=inputs.interactions.pairs[span])
    candidates = interactions.select_candidates(inputs.cutoff_day, recommender.label_config.window)
    log_odds, pinned = recommender.classify_candidates(interactions, candidates, damped=request.damped)
    rows = np.flatnonzero(pinned) if request.pinned_only else np.arange(len(pinned))
    rows = rows[
        _compute_visibility_mask(interactions, candidates.pairs[rows], inputs.hidden_pairs, inputs.cutoff_day)
    ]
    rows = _sort_and_filter_pins(interactions, candidates.pairs, log_odds, pinned, rows, request)
    selected_candidates = candidates.select_rows(rows)
    return pl.DataFrame(
        [
            interactions.user_ids.gather(selected_candidates.pairs["user"].copy()),
            pl.Series("rank", _compute_ranks_per_user(selected_candidates.pairs["user"])),
            *inputs.get_place_columns(selected_candidates.pairs["place"].copy()),
            pl.Series("probability", compute_sigmoid(log_odds[rows])),
            pl.Series("pinned", pinned[rows]),
            build_explanations(
                compute_window_statistics(
                    selected_candidates, interactions.days, recommender.label_config.window
                ),
                inputs.cutoff_day,
                recommender.note,
            ),
        ]
    )


def _compute_visibility_mask(
    interactions: DailyInteractions, pairs: NDArray[Any], hidden_pairs: NDArray[np.int64], cutoff_day: int
) -> NDArray[np.bool_]:
    """Mask closed places, hidden pins, and private places that the user has only viewed."""
    is_visible: NDArray[np.bool_] = ~interactions.places["closed"][pairs["place"]]
    is_private, has_visited = interactions.places["private"][pairs["place"]], np.zeros(len(pairs), bool)
    private_rows = np.flatnonzero(is_private)
    lifetime_statistics = compute_window_statistics(
        PinCandidates(pairs[private_rows], np.full(len(private_rows), cutoff_day, np.int32)),
        interactions.days,
        cutoff_day,
    )
    has_visited[private_rows] = lifetime_statistics["visit_count"] > 0
    is_visible &= is_interacted_place_visible(is_private, has_visited)
    return is_visible & ~np.isin(encode_pairs(pairs["user"], pairs["place"]), hidden_pairs)


def _compute_ranks_per_user(users: NDArray[np.int32]) -> NDArray[np.int64]:
    first_rows = np.flatnonzero(np.diff(users, prepend=-1))
    ranks: NDArray[np.int64] = np.arange(1, len(users) + 1) - np.repeat(
        first_rows, np.diff(first_rows, append=len(users))
    )
    return ranks


def _sort_and_filter_pins(
    interactions: DailyInteractions,
    pairs: NDArray[Any],
    log_odds: Any,
    pinned: Any,
    rows: NDArray[np.int64],
    request: PinRequest,
) -> NDArray[np.int64]:
    """Sort and filter `rows`. Declutter before the bounding box filter, so panning changes no pin."""
    selected_pairs = pairs[rows]
    sort_keys = pl.DataFrame(
        [
            selected_pairs["user"].copy(),
            ~pinned[rows],
            -log_odds[rows],
            interactions.places["id_hash"][selected_pairs["place"]],
        ]
    )
    rows = rows[sort_keys.select(pl.arg_sort_by(sort_keys.columns)).to_series().to_numpy()]
    if request.pinned_only and request.zoom is not None:
        rows = rows[
            declutter_pins(
                pairs["user"][rows], interactions.places[pairs["place"][rows]], float(request.zoom)
            )
        ]
    if request.bounding_box:
        rows = rows[request.bounding_box.contains_places(interactions.places[pairs["place"][rows]])]
    if request.pinned_only and request.limit is not None:
        rows = rows[_compute_ranks_per_user(pairs["user"][rows]) <= min(request.limit, len(rows))]
    return np.asarray(rows)
