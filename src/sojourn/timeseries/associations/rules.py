"""Sequential rules over users' events, such as "gym, then juice bar within two hours"."""

from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from sojourn.core.durations import parse_duration
from sojourn.core.errors import InputError
from sojourn.core.keywords import validate_keywords
from sojourn.timeseries.activity.events import Events, events_of
from sojourn.timeseries.activity.nodes import DEFAULT_H3_RESOLUTION
from sojourn.timeseries.activity.user_thresholds import MIN_USERS_PER_NODE, is_common_column

MAX_SUBSEQUENT_EVENTS = 100


@validate_keywords
def find_rules(
    events: Any,
    *,
    by: str | None = None,
    within: timedelta | str = timedelta(hours=2),
    min_count: int = MIN_USERS_PER_NODE,
    min_lift: float = 1.0,
    resolution: int = DEFAULT_H3_RESOLUTION,
) -> pl.DataFrame:
    """Find pairs of nodes that users visit in sequence.

    Args:
        events: The result of `Workspace.events` or `events_of`, or any input of `events_of`.
        by: The node type: area, place, category or topic. The default is category if five users have one, and
            otherwise that of `Events.kind_of_node`.
        within: The maximum time between the two events.
        min_count: The minimum number of occurrences of a rule. A rule also requires five distinct users.
        min_lift: The minimum lift of a rule.
        resolution: The H3 resolution of areas.

    Returns:
        One row per rule, with `first`, `then`, `count`, `users`, `support`, `confidence` and `lift`. Rules
        whose count exceeds its expectation most significantly come first.

    Raises:
        InputError: An argument is invalid, or the events have no user column.
        TooLittleDataError: No node meets the privacy thresholds.

    Example:
        >>> rules = sojourn.find_rules(sojourn.simulate_city(), within="3h")
    """
    events = events if isinstance(events, Events) else events_of(events)
    within = parse_duration(within, "within")
    rows = events.labelled(
        by or ("category" if is_common_column(events.rows, "category") else None), resolution
    )
    if not rows["user"].count():
        raise InputError("Rules require user ids, but the events have no user column.")
    rows = rows.select("user", "time", "node").drop_nulls().unique().sort("user", "time", "node")
    pairs, truncated_count = _find_event_pairs(rows, within)
    events.note(
        [f"For {truncated_count:,} events, only the next {MAX_SUBSEQUENT_EVENTS} events are paired."]
        * bool(truncated_count)
    )
    totals = rows.group_by(first="node").agg(total=pl.len())
    # A rule never has the same node twice, so events at `then` are excluded from its base rate.
    opportunity_count = len(rows) - pl.col("then").replace_strict(totals["first"], totals["total"])
    rules = (
        pairs.group_by("first", "then")
        .agg(count=pl.len(), users=pl.col("user").n_unique())
        .join(totals, on="first")
        .with_columns(support=pl.col("count") / len(rows), confidence=pl.col("count") / pl.col("total"))
        .with_columns(lift=pl.col("confidence") * opportunity_count / pl.col("count").sum().over("then"))
        .filter(
            pl.col("users") >= MIN_USERS_PER_NODE, pl.col("count") >= min_count, pl.col("lift") >= min_lift
        )
    )
    signed_deviance = (
        pl.col("count") * (pl.col("lift").log() - 1 + 1 / pl.col("lift")) * (pl.col("lift") - 1).sign()
    )
    return rules.sort(-signed_deviance, "first", "then").drop("total")


def _find_event_pairs(rows: pl.DataFrame, within: timedelta) -> tuple[pl.DataFrame, int]:
    """Pair each event once with each other node that its user visited in the following `within`.

    Returns:
        The pairs, and the number of events that had more than `MAX_SUBSEQUENT_EVENTS` subsequent events.
    """
    users, nodes = (rows[name].rank("dense").to_numpy() for name in ("user", "node"))
    times, within_us = rows["time"].to_physical().to_numpy(), within / timedelta(microseconds=1)
    start_indices, pair_batches = np.arange(len(rows)), []
    for offset in range(1, MAX_SUBSEQUENT_EVENTS + 2):
        start_indices = start_indices[start_indices + offset < len(rows)]
        start_indices = start_indices[
            (users[start_indices + offset] == users[start_indices])
            & (times[start_indices + offset] - times[start_indices] <= within_us)
        ]
        end_indices = start_indices + offset
        is_pair = (
            (times[end_indices] > times[start_indices])
            & (nodes[end_indices] != nodes[start_indices])
            & (offset <= MAX_SUBSEQUENT_EVENTS)
        )
        pair_batches.append(
            pl.DataFrame(
                {
                    "start": start_indices[is_pair],
                    "end": end_indices[is_pair],
                    "node": nodes[end_indices[is_pair]],
                }
            )
        )
    pairs = pl.concat(pair_batches).unique(["start", "node"])
    columns = {"user": ("user", "start"), "first": ("node", "start"), "then": ("node", "end")}
    return pl.DataFrame(
        {name: rows[column].gather(pairs[index_column]) for name, (column, index_column) in columns.items()}
    ), len(start_indices)
