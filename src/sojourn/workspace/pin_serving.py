"""Runs pin queries on the users' daily interactions and hidden pins."""

from datetime import date

import numpy as np
import polars as pl

from sojourn.core import local_time
from sojourn.core.errors import InputError
from sojourn.core.query_time import AUTO, QueryTime, TimeSource
from sojourn.execution.executors import ClusterTarget
from sojourn.execution.partitioned_table import Parts
from sojourn.index.reference_time import compute_reference, get_user_zone, is_live
from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import NO_INDEX
from sojourn.recommenders.pins.batch_inference import recommend_pins
from sojourn.recommenders.pins.daily_interactions import DailyInteractions, encode_pairs, get_active_users
from sojourn.recommenders.pins.inputs import PinInputs, PlaceColumnLookup, PlaceColumnTable
from sojourn.recommenders.pins.request import PinRequest
from sojourn.storage import hidden_pins, tombstones
from sojourn.workspace.runtime import WorkspaceRuntime


def build_pin_inputs(
    visit_index: VisitIndex, user: str | None, as_of: date | str | None, hidden_ids: list[tuple[str, str]]
) -> PinInputs:
    """Build the inputs for `user`, or for all users. Only the latter are copies that need no index lock."""
    (cutoff_day, time_source), places = _resolve_cutoff(visit_index, user, as_of), visit_index.places
    get_place_columns: PlaceColumnLookup = places.to_columns
    if user is None:
        interactions = DailyInteractions.from_visit_index(visit_index, get_active_users(visit_index))
        interactions.places = places.records.copy()
        table = pl.DataFrame(places.to_columns(np.arange(len(places.ids), dtype=np.int32)))
        get_place_columns = PlaceColumnTable(table)
    else:
        user_index = visit_index.get_user_index(user)
        interactions = DailyInteractions.from_visit_index(
            visit_index, np.array([] if user_index == NO_INDEX else [user_index], np.int64)
        )
    index_by_user = (
        {user: user_index for user_index, user in enumerate(interactions.user_ids)} if hidden_ids else {}
    )
    index_pairs = [
        (index_by_user[user], places.ids.get_index(place))
        for user, place in hidden_ids
        if user in index_by_user
    ]
    hidden_pairs = encode_pairs(*np.array(index_pairs, np.int64).reshape(-1, 2).T)
    later_cutoffs = {} if time_source == "request" else interactions.find_later_cutoffs(cutoff_day)
    return PinInputs(interactions, get_place_columns, hidden_pairs, cutoff_day, later_cutoffs, time_source)


def get_query_time(inputs: PinInputs) -> QueryTime:
    """Return the `as_of` date of one user's pins."""
    return QueryTime(local_time.to_date(inputs.later_cutoffs.get(0, inputs.cutoff_day)), inputs.time_source)


def _resolve_cutoff(
    visit_index: VisitIndex, user: str | None, as_of: date | str | None
) -> tuple[int, TimeSource]:
    if as_of is not None and as_of != AUTO:
        return local_time.parse_day(as_of, "as_of"), "request"
    reference = compute_reference(visit_index, include_views=True)
    if as_of is None or not is_live(reference.time):
        return reference.cutoff_day, "history"
    zone = get_user_zone(visit_index, visit_index.get_user_index(user), include_views=True)
    return local_time.compute_local_day(local_time.get_current_time(), zone) + 1, "clock"


def update_hidden_pin(runtime: WorkspaceRuntime, user: str, place: str, hidden: bool) -> None:
    with runtime.read_index() as visit_index:
        erasure_count = visit_index.erasure_count
        user_places = visit_index.get_user_places(visit_index.get_user_index(user))
        if hidden and visit_index.places.ids.get_index(place) not in user_places:
            raise InputError(
                f"User '{user}' has no visit or view of a place '{place}'. Check `place`.", field="place"
            )
    with runtime.database.begin_write() as connection:
        tombstones.raise_if_erased_since(connection, erasure_count, "user", [user])
        hidden_pins.set_pin_hidden(connection, user, place, hidden)


def compute_pins(
    runtime: WorkspaceRuntime,
    user: str | None,
    as_of: date | str | None,
    request: PinRequest,
    cluster: ClusterTarget,
) -> tuple[Parts, QueryTime | None]:
    """Return the pins of `user` and their query time, or all users' pins and None."""
    with runtime.database.begin_read() as connection:
        hidden_ids = hidden_pins.read_hidden_pins(connection, user)
    status = runtime.database.get_status()
    recommender = runtime.active_models.get_model("pins", status)
    with runtime.read_index(status) as visit_index:
        inputs = build_pin_inputs(visit_index, user, as_of, hidden_ids)
        parts = recommend_pins(recommender, inputs, request, cluster)
        return (parts, None) if user is None else (Parts.of(pl.concat(parts)), get_query_time(inputs))
