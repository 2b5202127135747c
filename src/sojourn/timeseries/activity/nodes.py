"""Assignment of events to nodes: areas, places, categories or topics."""

import h3
import polars as pl

from sojourn.core.errors import TooLittleDataError
from sojourn.core.geo import compute_h3_cells
from sojourn.timeseries.activity.user_thresholds import (
    MAX_USER_SHARE,
    MIN_USERS_PER_NODE,
    count_distinct_users,
    filter_anonymous_groups,
    has_users,
)

DEFAULT_H3_RESOLUTION = 8  # Areas of about 0.7 square kilometres.
_HASHTAG_PATTERN = r"#\w+"


def assign_nodes(rows: pl.DataFrame, by: str, resolution: int) -> tuple[pl.DataFrame, list[str]]:
    """Add a `node` column, and drop nodes with too few users or a dominant user. Return rows and notes."""
    if by == "topic":
        all_rows = _assign_topic_nodes(rows)
    else:
        all_rows = rows.with_columns(
            node=compute_h3_cells(rows["lat"], rows["lon"], resolution) if by == "area" else by
        )
    node_rows = all_rows.drop_nulls("node")
    frequent_rows = node_rows.filter(count_distinct_users(rows).over("node") >= MIN_USERS_PER_NODE)
    anonymous_rows = filter_anonymous_groups(frequent_rows, "node")
    if anonymous_rows.is_empty():
        hint = " Use a lower `resolution` for larger areas." * (by == "area" and rows["user"].n_unique() > 4)
        raise TooLittleDataError(
            f"No {by} meets the privacy thresholds: at least {MIN_USERS_PER_NODE} distinct users, "
            f"none with over {MAX_USER_SHARE:.0%} of its events.{hint}"
        )
    notes = []
    if len(node_rows) < len(all_rows):
        notes.append(f"{len(all_rows) - len(node_rows):,} events have no {by} and are excluded.")
    if rare_count := node_rows["node"].n_unique() - frequent_rows["node"].n_unique():
        notes.append(
            f"{len(node_rows) - len(frequent_rows):,} events are excluded, because their {by} has fewer than "
            f"{MIN_USERS_PER_NODE} users ({rare_count:,} of {node_rows['node'].n_unique():,} nodes)."
        )
    if dominated_count := frequent_rows["node"].n_unique() - anonymous_rows["node"].n_unique():
        notes.append(
            f"{len(frequent_rows) - len(anonymous_rows):,} events are excluded, because one user has over "
            f"{MAX_USER_SHARE:.0%} of their {by}'s events "
            f"({dominated_count:,} of {node_rows['node'].n_unique():,} nodes)."
        )
    if not has_users(rows):
        notes.append("The events have no user ids, so each event counts as a distinct user.")
    return anonymous_rows, notes


def summarise_nodes(rows: pl.DataFrame, by: str) -> pl.DataFrame:
    """Aggregate `rows` per node. An area's position is its centre; a category or topic has none."""
    details = pl.col("name", "lat", "lon").first()
    nodes = rows.group_by("node").agg(details, events=pl.len(), users=count_distinct_users(rows)).sort("node")
    if by == "place":
        return nodes
    centres = [h3.cell_to_latlng(node) if by == "area" else (None, None) for node in nodes["node"]]
    positions = pl.DataFrame(centres, {"lat": pl.Float64, "lon": pl.Float64}, orient="row")
    return nodes.with_columns(*positions, name=pl.lit(None, pl.String))


def _assign_topic_nodes(rows: pl.DataFrame) -> pl.DataFrame:
    """Return one row per event and lower-cased topic: the hashtags, or else the delimited values."""
    text = pl.col("topic").str.to_lowercase()
    hashtags, delimited_topics = text.str.extract_all(_HASHTAG_PATTERN), text.str.extract_all(r"[^,;|]+")
    topics = pl.when(text.str.contains(_HASHTAG_PATTERN)).then(hashtags).otherwise(delimited_topics)
    stripped_topics = topics.list.eval(
        pl.element().str.strip_chars("#[]'\" \t").filter(pl.element().str.contains(r"\w"))
    )
    return rows.with_columns(node=stripped_topics.list.unique(maintain_order=True)).explode(
        "node", empty_as_null=True
    )
