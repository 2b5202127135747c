"""User counts and anonymity thresholds for groups of events."""

import polars as pl

MIN_USERS_PER_NODE = 5
MAX_USER_SHARE = 0.5  # The largest share of a group's events that one user may have.


def has_users(rows: pl.DataFrame) -> bool:
    """Return whether the `user` column is usable. One named user among anonymous rows does not make it so."""
    return rows["user"].drop_nulls().n_unique() > int(rows["user"].has_nulls())


def count_distinct_users(rows: pl.DataFrame) -> pl.Expr:
    """Count a group's distinct users. If `rows` has no users, each row counts as one."""
    return pl.col("user").drop_nulls().n_unique() if has_users(rows) else pl.len()


def encode_users(rows: pl.DataFrame) -> pl.Series:
    """Return an integer per row that identifies its user. Each anonymous row gets its own."""
    codes = pl.col("user").rank("dense").cast(pl.Int64).fill_null(-pl.int_range(pl.len()))
    return rows.select(codes).to_series()


def is_common_column(rows: pl.DataFrame, column: str) -> bool:
    """Return whether at least `MIN_USERS_PER_NODE` users have a value in `column`."""
    user_rows = rows.select("user").filter(rows[column].is_not_null())
    return bool(user_rows.select(count_distinct_users(rows)).item() >= MIN_USERS_PER_NODE)


def filter_anonymous_groups(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Keep groups with at least `MIN_USERS_PER_NODE` users, none with over `MAX_USER_SHARE` of the rows."""
    user_rows = rows.group_by(*keys, "user").agg(row_count=pl.len())
    row_count, is_named = pl.col("row_count"), pl.col("user").is_not_null()
    groups = user_rows.group_by(keys).agg(
        user_count=is_named.sum() if has_users(rows) else row_count.sum(),
        max_share=(row_count * is_named).max() / row_count.sum(),
    )
    groups = groups.filter(pl.col("user_count") >= MIN_USERS_PER_NODE, pl.col("max_share") <= MAX_USER_SHARE)
    return rows.join(groups, on=keys, how="semi", maintain_order="left")
