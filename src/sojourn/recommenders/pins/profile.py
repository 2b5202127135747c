"""Each user's home area and interests, from decayed day counts at two time scales."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from sojourn.core import geo
from sojourn.recommenders.pins.daily_interactions import MAX_LOOKBACK_DAYS, PinCandidates
from sojourn.recommenders.pins.decay import compute_decay_weights, compute_decayed_day_counts
from sojourn.recommenders.pins.inputs import PinInputs

DECAY_DAYS_BY_COLUMN = {"short_term": 7, "long_term": 90}
HOME_RESOLUTION = 6  # H3 cells of about 36 square kilometres.
TREND_RATIO = 2  # An interest is rising or fading if its two shares differ by this factor.


class Profile(NamedTuple):
    """The home areas and interests of users, as `Workspace.profile` returns them.

    Each day with a visit or a view of a place has a weight that decays exponentially, with a time constant of
    7 days for `short_term` and 90 days for `long_term`. Both are shares that sum to 1 per user. `trend` is
    `rising` if `short_term` is at least twice `long_term`, `fading` if it is at most half, and otherwise
    `steady`. The home area is the H3 cell with the highest long-term `share`; `lat` and `lon` are its centre.
    """

    homes: pl.DataFrame  # One row per user: user, area (an H3 cell), lat, lon, share.
    interests: pl.DataFrame  # One row per user and category: user, category, short_term, long_term, trend.


def compute_profile(inputs: PinInputs, resolution: int) -> Profile:
    interactions, get_place_columns = inputs.interactions, inputs.get_place_columns
    parts = [
        replace(interactions, pairs=interactions.pairs[span]).select_candidates(cutoff_day, MAX_LOOKBACK_DAYS)
        for span, cutoff_day in inputs.split(len(interactions.pairs))
    ]
    candidates = PinCandidates(*map(np.concatenate, zip(*parts, strict=True)))
    sums = [
        pl.Series(
            name,
            compute_decayed_day_counts(
                candidates, interactions.days, compute_decay_weights(days, MAX_LOOKBACK_DAYS)
            ),
        )
        for name, days in DECAY_DAYS_BY_COLUMN.items()
    ]
    users = interactions.user_ids.gather(candidates.pairs["user"].copy())
    pairs = pl.DataFrame([users, *get_place_columns(np.ascontiguousarray(candidates.pairs["place"])), *sums])
    return Profile(
        _find_home_areas(pairs.drop_nulls("lat"), resolution),
        _compute_interests(pairs.drop_nulls("category")),
    )


def _compute_shares(pairs: pl.DataFrame, group_column: str) -> pl.DataFrame:
    """Compute each group's share per user, rounded because sums depend on the summation order."""
    sums = pl.col(list(DECAY_DAYS_BY_COLUMN))
    shares = (
        pairs.group_by("user", group_column)
        .agg(sums.sum())
        .with_columns((sums / sums.sum().over("user")).round(6))
    )
    return shares.sort("user", "long_term", group_column, descending=[False, True, False])


def _find_home_areas(pairs: pl.DataFrame, resolution: int) -> pl.DataFrame:
    """Find each user's top H3 cell. Its centre is returned, so that no address is revealed."""
    import h3

    pairs_with_area = pairs.with_columns(area=geo.compute_h3_cells(pairs["lat"], pairs["lon"], resolution))
    homes = _compute_shares(pairs_with_area, "area").unique("user", keep="first", maintain_order=True)
    centres = pl.DataFrame(
        list(map(h3.cell_to_latlng, homes["area"])), {"lat": float, "lon": float}, orient="row"
    )
    return homes.select("user", "area", *centres, share="long_term")


def _compute_interests(pairs: pl.DataFrame) -> pl.DataFrame:
    short_term, long_term = map(pl.col, DECAY_DAYS_BY_COLUMN)
    rising = pl.when(short_term >= TREND_RATIO * long_term).then(pl.lit("rising"))
    trend = (
        rising.when(long_term >= TREND_RATIO * short_term).then(pl.lit("fading")).otherwise(pl.lit("steady"))
    )
    return _compute_shares(pairs, "category").with_columns(trend=trend)
