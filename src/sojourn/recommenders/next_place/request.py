"""A validated next-place query, and its conversion to the inputs of the models."""

import difflib
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import numpy as np

from sojourn.core import geo, local_time
from sojourn.core.errors import InputError
from sojourn.core.options import resolve_options
from sojourn.core.query_time import AUTO, QueryTime
from sojourn.index.reference_time import get_reference_time, get_user_zone, is_live
from sojourn.index.visibility import compute_visibility_mask
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.next_place.options import NextOptions
from sojourn.recommenders.next_place.query import QUERY_DTYPE, QueryContext, TimeMode, resolve_query
from sojourn.recommenders.next_place.ranking import ANY_CATEGORY, RankingConstraints


class NextPlaceRequest:
    def __init__(self, **options: Unpack[NextOptions]) -> None:
        options = resolve_options(NextOptions, options)
        at, now = options["at"], options["now"]
        if at is not None and now is not None:
            raise InputError(
                "Pass `at` (the time of the visit) or `now` (a time before the visit), not both.", "now"
            )
        self.time_mode = (
            TimeMode.AT if at is not None else TimeMode.NOW if now is not None else TimeMode.NEITHER
        )
        self.is_auto = isinstance(now, str) and now == AUTO
        time = "now" if self.is_auto else now if at is None else at
        self.timestamp = (
            None if time is None else local_time.parse_timestamp(time, self.time_mode.name.lower())
        )
        self.near = None if options["near"] is None else geo.validate_position(options["near"])
        self.k, self.radius_m = options["k"], options["radius_m"]
        self.category, self.new_only = options["category"], options["new_only"]

    def build_constraints(self, index: VisitIndex, user_index: int | None) -> RankingConstraints:
        """Build the filters of the ranking. `user_index` is None for a batch over all users."""
        radius_m = math.inf if self.radius_m is None else geo.compute_chord_m(float(self.radius_m))
        category_mask = (
            ANY_CATEGORY if self.category is None else build_category_mask(index, user_index, self.category)
        )
        k = min(operator.index(self.k), len(index.places.records) + 1)
        return RankingConstraints(k, radius_m, category_mask, bool(self.new_only))

    def validate_radius_centre(self, has_position: bool) -> None:
        if self.radius_m is not None and not has_position:
            raise InputError(
                "`radius_m` needs a centre, but the user has no last place with coordinates. Pass `near`.",
                "near",
            )

    def build_query(self, index: VisitIndex, user_index: int) -> QueryContext:
        """Build a record of `QUERY_DTYPE`, and resolve it to a `QueryContext`."""
        queries = np.zeros(1, QUERY_DTYPE)
        query = queries[0]
        query["user"] = user_index
        if self.near is not None:
            geo.set_positions(queries, 0, *self.near)
            query["near"] = True
        if self.timestamp is not None and self._uses_timestamp(index):
            zone = self._get_zone(index, user_index)
            instant = local_time.to_instant(self.timestamp, zone)
            query["time"], query["minute"] = instant, local_time.compute_week_minute(instant, zone)
            query["mode"] = self.time_mode
        return resolve_query(index.index_arrays, query)

    def resolve_time(self, index: VisitIndex, user_index: int) -> QueryTime:
        """Return the time that `resolve_query` assigns to the query, and its source."""
        visits = index.get_user_visits(user_index)
        last_time = int(visits["time"][-1]) if len(visits) else 0
        if self.timestamp is None or not self._uses_timestamp(index):
            return QueryTime(local_time.to_datetime(last_time or get_reference_time(index)), "history")
        zone = "UTC" if self.timestamp.tzinfo else self._get_zone(index, user_index)
        instant = local_time.to_instant(self.timestamp, zone)
        time = local_time.to_datetime(max(instant, last_time or instant))
        return QueryTime(time, "clock" if self.is_auto else "request")

    def _uses_timestamp(self, index: VisitIndex) -> bool:
        return not self.is_auto or is_live(get_reference_time(index))

    def _get_zone(self, index: VisitIndex, user_index: int) -> str:
        return local_time.find_timezone_name(*self.near) if self.near else get_user_zone(index, user_index)


def build_category_mask(index: VisitIndex, user_index: int | None, category: str | Sequence[str]) -> Any:
    """Build a boolean mask over all categories that selects the names in `category`, ignoring case.

    Raises:
        InputError: No place that is visible to the user has one of the categories. The message does not
            reveal whether another place has it.
    """
    visited_places = slice(None) if user_index is None else index.get_user_visits(user_index)["place"]
    is_visible = compute_visibility_mask(index.index_arrays, visited_places)
    category_names = index.places.categories.ids
    visible_codes = np.unique(index.places.records["category"][is_visible]).tolist()
    visible_names = {category_names[code].casefold(): category_names[code] for code in visible_codes if code}
    names = list(category) if isinstance(category, Iterable) and not isinstance(category, str) else [category]
    for name in names:
        if str(name).casefold() not in visible_names:
            matches = difflib.get_close_matches(str(name).casefold(), visible_names, n=3)
            suggestions = " or ".join(f"'{visible_names[match]}'" for match in matches)
            raise InputError(
                f"No place has the category '{name}'." + (f" Did you mean {suggestions}?" if matches else ""),
                "category",
            )
    folded_names, mask = {str(name).casefold() for name in names}, np.zeros(len(category_names), bool)
    mask[visible_codes] = [category_names[code].casefold() in folded_names for code in visible_codes]
    return mask
