"""The first schema."""

import secrets

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, LargeBinary, false, types

revision = "1"
down_revision = None

Text = types.Text().with_variant(types.Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")


def upgrade() -> None:
    counters = (
        "sequence",
        "activations",
        "feedback",
        "revocations",
        "erasures",
        "rows_written",
        "rows_in_snapshot",
    )
    status = op.create_table(
        "status",
        *(Column(name, BigInteger, nullable=False) for name in counters),
        Column("timezone", Text),
        Column("snapshot", Text),
        Column("snapshot_begun", BigInteger),
        Column("retention", BigInteger),
    )
    op.bulk_insert(status, [dict.fromkeys(counters, 0)])
    op.create_table(
        "batches",
        Column("id", Serial, primary_key=True),
        Column("sequence", BigInteger),
        Column("heartbeat", BigInteger),
        sqlite_autoincrement=True,
    )
    op.create_index("batches_by_sequence", "batches", ["sequence"], unique=True)
    op.create_table(
        "visits",
        Column("user", Text, primary_key=True),
        Column("time", BigInteger, primary_key=True),
        Column("place", Text, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("batch", Serial, primary_key=True),
        Column("duration", BigInteger),
        Column("lat", Double),
        Column("lon", Double),
        Column("name", Text),
        Column("category", Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "changes",
        Column("batch", Serial, nullable=False),
        Column("user", Text, nullable=False),
        Column("since", BigInteger, nullable=False),
        Column("deleted_place", Text),
    )
    op.create_table(
        "catalogue",
        Column("place", Text, primary_key=True),
        Column("batch", Serial, primary_key=True),
        Column("lat", Double),
        Column("lon", Double),
        Column("name", Text),
        Column("category", Text),
        Column("private", Boolean),
        Column("closed", Boolean),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "friends",
        Column("user", Text, primary_key=True),
        Column("friend", Text, primary_key=True),
        Column("batch", Serial, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tracks",
        Column("user", Text, primary_key=True),
        Column("week", Integer, primary_key=True),
        Column("batch", Serial, primary_key=True),
        Column("fix_count", Integer, nullable=False),
        Column("first", BigInteger, nullable=False),
        Column("content", LargeBinary, nullable=False),
    )
    op.create_table(
        "stays",
        Column("user", Text, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        Column("end", BigInteger, nullable=False),
        Column("lat", Double, nullable=False),
        Column("lon", Double, nullable=False),
        Column("fix_count", BigInteger, nullable=False),
        Column("silent", BigInteger, nullable=False),
        Column("accuracy_m", Double),
        Column("open", Boolean, nullable=False),
        Column("cell", BigInteger, nullable=False),
        Column("visit", Text, nullable=False),
        Column("place", Text),
        Column("source", Text, nullable=False),
        Column("confidence", Double, nullable=False),
        Column("alternatives", Text, nullable=False),
        Column("label", Text),
        Column("frozen", Boolean, nullable=False, server_default=false()),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "corrections",
        Column("id", Serial, primary_key=True),
        Column("user", Text, nullable=False),
        Column("start", BigInteger, nullable=False),
        Column("end", BigInteger, nullable=False),
        Column("place", Text),
    )
    op.create_table(
        "stale",
        Column("id", Serial, primary_key=True),
        Column("user", Text, nullable=False),
        Column("batch", Serial, nullable=False),
        Column("detect", Integer, nullable=False),
        sqlite_autoincrement=True,
    )
    for table in ("changes", "catalogue", "friends", "tracks"):
        op.create_index(f"{table}_by_batch", table, ["batch"])
        if op.get_bind().dialect.name == "postgresql":  # Otherwise the planner overestimates batch sizes.
            op.execute(f"ALTER TABLE {table} ALTER batch SET (n_distinct = -0.5)")
    op.create_index("tracks_by_first", "tracks", ["first"])
    for table, column in (("stays", "cell"), ("stays", "visit"), ("corrections", "user"), ("stale", "user")):
        op.create_index(f"{table}_by_{column}", table, [column])
    op.create_table(
        "suggestions",
        Column("user", Text, primary_key=True),
        Column("time", BigInteger, primary_key=True),
        Column("category", Text, primary_key=True),
        Column("recommender", Text, primary_key=True),
        Column("last_visit", BigInteger, nullable=False),
        Column("accepted", Boolean),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "hidden_pins",
        Column("user", Text, primary_key=True),
        Column("place", Text, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "keys",
        Column("id", Serial, primary_key=True),
        Column("hash", Text, nullable=False, unique=True),
        Column("scope", Text, nullable=False),
        Column("user", Text),
        Column("name", Text),
        Column("made_at", BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "forgotten",
        Column("hash", Text, primary_key=True),
        Column("time", BigInteger, nullable=False),
        Column("erasure", BigInteger, nullable=False),
    )
    secret = op.create_table("secret", Column("content", LargeBinary, nullable=False))
    op.bulk_insert(secret, [{"content": secrets.token_bytes(32)}])
    op.create_table(
        "models",
        Column("version", Integer, primary_key=True),
        Column("task", Text, nullable=False),
        Column("model", Text, nullable=False),
        Column("active", Boolean, nullable=False),
        Column("trained_at", BigInteger, nullable=False),
        Column("details", JSON, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "files",
        Column("name", Text, primary_key=True),
        Column("part", Integer, primary_key=True),
        Column("sha256", Text, nullable=False),
        Column("content", LargeBinary, nullable=False),
    )
