"""The inputs from which pins and profiles are computed."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.query_time import TimeSource
from sojourn.recommenders.pins.daily_interactions import DailyInteractions

PlaceColumnLookup = Callable[[NDArray[np.int32]], list[pl.Series]]  # From place indices to output columns.


@dataclass(frozen=True)
class PlaceColumnTable:
    """A `PlaceColumnLookup` that holds a copy of the columns, so that it can be serialised."""

    table: pl.DataFrame

    def __call__(self, place_indices: NDArray[np.int32]) -> list[pl.Series]:
        return self.table[place_indices].get_columns()


class PinInputs(NamedTuple):
    interactions: DailyInteractions
    get_place_columns: PlaceColumnLookup
    hidden_pairs: NDArray[np.int64]  # The hidden pins, encoded by `encode_pairs`.
    cutoff_day: int
    later_cutoffs: Mapping[int, int] = {}  # Overrides `cutoff_day`, by index into `user_ids`.
    time_source: TimeSource = "request"

    def split(self, pair_count: int) -> list[tuple[slice, int]]:
        """Split the pairs between users into slices of about `pair_count`, each with its cutoff day."""
        users = self.interactions.pairs["user"]
        if not len(users):
            return [(slice(0, 0), self.cutoff_day)]
        bounds = set(
            accumulate(
                (len(partition.pairs) for partition in self.interactions.iter_partitions(pair_count)),
                initial=0,
            )
        )
        for user in self.later_cutoffs:
            bounds |= {bisect_left(users, user), bisect_right(users, user)}
        return [
            (slice(start, stop), self.later_cutoffs.get(int(users[start]), self.cutoff_day))
            for start, stop in pairwise(sorted(bounds))
        ]
