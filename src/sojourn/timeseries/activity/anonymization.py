"""Activity for callers who must not see individuals.

Events are read only through `_count_anonymous_groups` and `_compute_shared_period`, over the default period.
`since` and `until` only select steps from the result, so the difference of two periods isolates no event.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.errors import TooLittleDataError
from sojourn.core.local_time import DAY_US
from sojourn.timeseries.activity.counting import (
    are_times_rounded,
    build_series,
    compute_step_boundaries,
    find_gaps,
)
from sojourn.timeseries.activity.frequency import Frequency, IntArray
from sojourn.timeseries.activity.seasonality import build_seasonalities
from sojourn.timeseries.activity.series_matrix import validate_matrix_size
from sojourn.timeseries.activity.user_thresholds import (
    MAX_USER_SHARE,
    MIN_USERS_PER_NODE,
    filter_anonymous_groups,
)

ROUNDING_BASE = 5  # Rounding prevents exact differences between step lengths or resolutions.
ANONYMISATION_NOTE = (
    f"Counts are rounded to multiples of {ROUNDING_BASE}. A count is 0 if it has fewer than "
    f"{MIN_USERS_PER_NODE} users, or if one user has over {MAX_USER_SHARE:.0%} of it. "
    "Gaps are detected from these counts."
)

type Float64Array = NDArray[np.float64]


def count_anonymously(
    rows: pl.DataFrame, frequency: Frequency, since: int | None, until: int | None
) -> tuple[pl.DataFrame, list[str]]:
    """Count events per node and step, with small counts suppressed.

    Args:
        rows: The `node`, `user` and `time` of all events in the default period.
        frequency: The step length and time zone.
        since: Steps that start before this instant are omitted.
        until: Steps that end after this instant are omitted.

    Returns:
        A series and its notes. `value` is 0 where the count is suppressed. `imputed_value` is an estimate
        from pooled counts wherever `value` is 0, and otherwise equals it.

    Raises:
        TooLittleDataError: No complete step lies between `since` and `until`.
    """
    first_time, last_time = _compute_shared_period(rows)
    start, end = first_time if since is None else since, last_time if until is None else until - 1
    boundaries = compute_step_boundaries(frequency, min(first_time, start), max(last_time, end))
    nodes = rows["node"].unique().sort()
    is_selected = boundaries[1:] > start if since is None else boundaries[:-1] >= since
    is_selected &= boundaries[:-1] <= end if until is None else boundaries[1:] <= until
    if not len(steps := np.flatnonzero(is_selected)):
        raise TooLittleDataError(f"No complete step of {frequency} lies between `since` and `until`.")
    validate_matrix_size(len(steps), len(nodes))
    is_covered = (boundaries[1:] > first_time) & (boundaries[:-1] <= last_time)
    times = rows["time"].to_physical().to_numpy()
    rows = rows.select(
        "user",
        node=pl.col("node").cast(pl.Enum(nodes)).to_physical().cast(pl.Int64),
        step=np.searchsorted(boundaries, times, "right") - 1,
    ).filter(pl.col("step").is_between(*np.flatnonzero(is_covered)[[0, -1]]))
    cells = _count_anonymous_groups(rows, "node", "step")
    selected_cells = cells.filter(pl.col("step").is_between(steps[0], steps[-1]))
    counts = _to_array(selected_cells.with_columns(pl.col("step") - steps[0]), len(nodes), len(steps))
    totals = _to_array(_count_anonymous_groups(rows, "step"), len(boundaries) - 1)[steps]
    suppressed_rows = rows.join(cells, on=["node", "step"], how="anti")
    slots = np.unique(build_seasonalities(boundaries[:-1], frequency, 1)[0].slots, return_inverse=True)[1]
    days = np.unique(frequency.to_local_times(boundaries[:-1]) // DAY_US, return_inverse=True)[1]
    step_indices = suppressed_rows["step"].to_numpy()
    suppressed_rows = suppressed_rows.with_columns(slot=slots[step_indices], day=days[step_indices])
    levels = _estimate_levels(suppressed_rows, slots, days, is_covered)
    shares = _estimate_shares(suppressed_rows, cells, slots, levels, len(nodes))
    imputed_counts = np.where(counts > 0, counts, shares[:, slots[steps]] * levels[steps])
    covered_period = None if are_times_rounded(times, boundaries) else (start, end)
    boundaries = boundaries[steps[0] : steps[-1] + 2]
    is_gap, notes = find_gaps(totals, boundaries, frequency, covered_period)
    series = build_series(
        nodes, frequency.to_time_column(boundaries[:-1]), is_gap, value=counts, imputed_value=imputed_counts
    )
    return series, [ANONYMISATION_NOTE, *notes]


def _compute_shared_period(rows: pl.DataFrame) -> tuple[int, int]:
    """Return the period without the first and last times of the `MIN_USERS_PER_NODE - 1` outermost users."""
    time = pl.col("time").to_physical()
    user_periods = rows.group_by("user").agg(first=time.min(), last=time.max())
    first_time = user_periods["first"].sort()[MIN_USERS_PER_NODE - 1]
    last_time = user_periods["last"].sort()[-MIN_USERS_PER_NODE]
    return min(first_time, last_time), max(first_time, last_time)


def _count_anonymous_groups(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Return `keys` and the rounded `count` of each anonymous group."""
    count = (pl.len() / ROUNDING_BASE).round() * ROUNDING_BASE
    return filter_anonymous_groups(rows, *keys).group_by(keys).agg(count=count)


def _to_array(groups: pl.DataFrame, *shape: int) -> Float64Array:
    """Convert `_count_anonymous_groups` output, whose keys are indices, to a dense array."""
    counts = np.zeros(shape)
    counts[tuple(keys.to_numpy() for keys in groups.drop("count"))] = groups["count"].to_numpy()
    return counts


def _divide_arrays(numerators: Float64Array, denominators: NDArray[np.number]) -> Float64Array:
    """Divide elementwise, with 0 where the denominator is 0 to within rounding error."""
    quotients: Float64Array = numerators / np.where(denominators > 1e-6, denominators, np.inf)
    return quotients


def _estimate_levels(
    rows: pl.DataFrame, slots: IntArray, days: IntArray, is_covered: NDArray[np.bool_]
) -> Float64Array:
    """Estimate all nodes' suppressed events per step: each day's total, split by the seasonal profile."""
    slot_totals = _to_array(_count_anonymous_groups(rows, "slot"), int(slots.max()) + 1)
    day_totals = _to_array(_count_anonymous_groups(rows, "day"), int(days.max()) + 1)
    profile = _divide_arrays(slot_totals, np.bincount(slots, is_covered))[slots] * is_covered
    return profile * _divide_arrays(day_totals, np.bincount(days, profile))[days]


def _estimate_shares(
    rows: pl.DataFrame, cells: pl.DataFrame, slots: IntArray, levels: Float64Array, node_count: int
) -> Float64Array:
    """Estimate each node's share of `levels` per slot. Its slots with too few users share one estimate."""
    exposures = np.tile(np.bincount(slots, levels), (node_count, 1))
    cell_steps = cells["step"].to_numpy()
    np.subtract.at(exposures, (cells["node"].to_numpy(), slots[cell_steps]), levels[cell_steps])
    pools = _count_anonymous_groups(rows, "node", "slot")
    totals = _to_array(pools, *exposures.shape)
    remaining_rows = rows.join(pools, on=["node", "slot"], how="anti")
    remainders = _to_array(_count_anonymous_groups(remaining_rows, "node"), node_count)
    remainder_shares = _divide_arrays(remainders, (exposures * (totals == 0)).sum(1))
    return np.where(totals > 0, _divide_arrays(totals, exposures), remainder_shares[:, None])
