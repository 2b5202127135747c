"""Searches users and places, and restricts the places that a user can refer to or see."""

import numpy as np
import polars as pl

from sojourn.core.tables import INSTANT_DTYPE, USER_PLACE_PREFIX
from sojourn.core.top_k import select_top_k
from sojourn.index.visibility import is_interacted_place_visible
from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import NO_INDEX, compute_id_hashes
from sojourn.recommenders.pins.viewport import BoundingBox

_PLACE_ATTRIBUTE_NAMES = ("lat", "lon", "name")


def search_users(visit_index: VisitIndex, tracked_users: list[str], text: str) -> pl.DataFrame:
    """Find the users whose id contains `text`: exact matches first, then prefixes, then by visit count."""
    index_arrays, user_count = visit_index.index_arrays, len(visit_index.users)
    spans = index_arrays.visit_spans[:user_count]
    last_times = np.zeros(user_count, np.int64)
    last_times[spans["length"] > 0] = index_arrays.visits["time"][
        (spans["start"] + spans["length"] - 1)[spans["length"] > 0]
    ]
    users = pl.DataFrame(
        {
            "user": visit_index.users.ids,
            "visits": spans["length"].copy(),
            "views": visit_index.views.spans["length"][:user_count].copy(),
            "last_visit": pl.Series(last_times).replace(0, None).cast(INSTANT_DTYPE),
        }
    ).filter(pl.col("visits") + pl.col("views") > 0)
    users = users.join(
        pl.DataFrame({"user": tracked_users}, {"user": pl.String}), on="user", how="full", coalesce=True
    )
    user_id, search_text = pl.col("user").str.to_lowercase(), text.lower()
    matches = users.with_columns(pl.col("visits", "views").fill_null(0)).filter(
        user_id.str.contains(search_text, literal=True)
    )
    return matches.sort(
        user_id != search_text, ~user_id.str.starts_with(search_text), -pl.col("visits"), "user"
    )


def list_public_places(
    visit_index: VisitIndex, bounding_box: BoundingBox | None, limit: int | None
) -> pl.DataFrame:
    """List the open public places, by descending visitor count."""
    records, visit_counts = visit_index.places.records, visit_index.index_arrays.place_visit_counts
    is_visible = visit_index.compute_public_mask() & ~records["closed"]
    place_indices = np.flatnonzero(
        is_visible if bounding_box is None else is_visible & bounding_box.contains_places(records)
    )
    k, visitor_counts = (
        len(place_indices) if limit is None else limit,
        visit_counts["visitors"][place_indices],
    )
    place_indices = place_indices[select_top_k(visitor_counts, records["id_hash"], k, place_indices)]
    return pl.DataFrame(visit_index.places.to_columns(place_indices.astype(np.int32)))


def scope_visits_to_user(visit_index: VisitIndex, visits: pl.DataFrame) -> pl.DataFrame:
    """Rewrite one user's visits so that they change neither a public place nor another user's private place.

    An id that is neither public nor visited by the user becomes a private place in the user's own namespace.
    The result therefore does not reveal whether another place has that id.
    """
    user = visits["user"][0]
    user_prefix, user_index = (
        f"{USER_PLACE_PREFIX}{compute_id_hashes([user]).tobytes().hex()}:",
        visit_index.users.get_index(user),
    )
    places, stored_visits = visit_index.places, visit_index.get_user_visits(user_index)
    index_by_place = {place: places.ids.get_index(place) for place in set(visits["place"])}
    visible_places = [
        place
        for place, index in index_by_place.items()
        if index != NO_INDEX and (visit_index.is_public_place(index) or index in stored_visits["place"])
    ]
    # A resent visit must get the same place id as before, even if its place has become public since.
    stored_keys = set(stored_visits[["place", "time"]].tolist())
    new_keys = zip(visits["place"], visits["time"].to_physical(), strict=True)
    is_resent = pl.Series(
        [(places.ids.get_index(user_prefix + place), time) in stored_keys for place, time in new_keys]
    )
    # Categories affect all users' counts, so a user cannot create one.
    public_categories = np.unique(places.records["category"][visit_index.compute_public_mask()]).tolist()
    categories = ["Home", "Work", *(places.categories.ids[category] for category in public_categories)]
    place = pl.col("place")
    is_user_place = ~place.is_in(visible_places) | place.str.starts_with(user_prefix) | is_resent
    return visits.with_columns(
        pl.when(is_user_place)
        .then(user_prefix + place.str.strip_prefix(user_prefix))
        .otherwise(place)
        .alias("place"),
        *(pl.when(is_user_place).then(name) for name in _PLACE_ATTRIBUTE_NAMES),
        pl.when(is_user_place, pl.col("category").is_in(categories)).then("category"),
        private=is_user_place,
    )


def redact_private_places(visits: pl.DataFrame, visit_index: VisitIndex, user: str) -> pl.DataFrame:
    """Set the attributes of private places to null where `user` has viewed but not visited them."""
    place_indices = visit_index.places.ids.get_indices(visits["place"].to_list())
    is_private = pl.Series(visit_index.places.records["private"][place_indices])
    is_visited = pl.Series(
        np.isin(place_indices, visit_index.get_user_visits(visit_index.get_user_index(user))["place"])
    )
    is_visible = pl.col("place").str.starts_with(USER_PLACE_PREFIX) | is_visited
    return visits.with_columns(
        pl.when(is_interacted_place_visible(is_private, is_visible)).then(name)
        for name in (*_PLACE_ATTRIBUTE_NAMES, "category", "region")
    )
