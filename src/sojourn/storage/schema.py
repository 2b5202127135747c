"""The current SQL schema. Each change needs a migration in `migrations/versions`.

Rows are written under a batch, and are visible only once that batch has a sequence number. Sequence numbers
follow commit order, so they form the change log that other processes apply. Times are in microseconds.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    false,
    types,
)

SCHEMA_REVISION = "2"

metadata = MetaData()

# In both databases, ids compare bytewise and the counters that every write increments have 64 bits.
Text = types.Text().with_variant(types.Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")

# One row.
status = Table(
    "status",
    metadata,
    Column("sequence", BigInteger, nullable=False),
    Column("activations", BigInteger, nullable=False),
    Column("feedback", BigInteger, nullable=False),
    Column("revocations", BigInteger, nullable=False),
    Column("erasures", BigInteger, nullable=False),
    Column("rows_written", BigInteger, nullable=False),
    Column("rows_in_snapshot", BigInteger, nullable=False),
    Column("timezone", Text),
    Column("snapshot", Text),
    Column("snapshot_begun", BigInteger),
    Column("retention", BigInteger),
)

# An unpublished batch without a heartbeat is being deleted.
batches = Table(
    "batches",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("sequence", BigInteger),
    Column("heartbeat", BigInteger),
    Index("batches_by_sequence", "sequence", unique=True),
    sqlite_autoincrement=True,
)

# Concurrent imports may both store a visit. Readers deduplicate it.
visits = Table(
    "visits",
    metadata,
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
    Column("private", Boolean),
    sqlite_with_rowid=False,
)

# A user's visits changed from the time `since`. A deletion logs 0, which reveals nothing about the visit.
changes = Table(
    "changes",
    metadata,
    Column("batch", Serial, nullable=False),
    Column("user", Text, nullable=False),
    Column("since", BigInteger, nullable=False),
    Index("changes_by_batch", "batch"),
)

# Place updates. Later updates override earlier ones field by field, and a null leaves the field unchanged.
catalogue = Table(
    "catalogue",
    metadata,
    Column("place", Text, primary_key=True),
    Column("batch", Serial, primary_key=True),
    Column("lat", Double),
    Column("lon", Double),
    Column("name", Text),
    Column("category", Text),
    Column("private", Boolean),
    Column("closed", Boolean),
    Index("catalogue_by_batch", "batch"),
    sqlite_with_rowid=False,
)

# Each friendship once, with the lower id as `user`.
friends = Table(
    "friends",
    metadata,
    Column("user", Text, primary_key=True),
    Column("friend", Text, primary_key=True),
    Column("batch", Serial, primary_key=True),
    Index("friends_by_batch", "batch"),
    sqlite_with_rowid=False,
)

# `trajectories.py` defines the format of `content`. Concurrent imports may both store a fix.
tracks = Table(
    "tracks",
    metadata,
    Column("user", Text, primary_key=True),
    Column("week", Integer, primary_key=True),
    Column("batch", Serial, primary_key=True),
    Column("fix_count", Integer, nullable=False),
    Column("first", BigInteger, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Index("tracks_by_batch", "batch"),
    Index("tracks_by_first", "first"),
)

# Stays derived from `tracks`, with their matches. The resulting visits are in `visits`, with the kind `stay`.
stays = Table(
    "stays",
    metadata,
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
    Index("stays_by_cell", "cell"),
    Index("stays_by_visit", "visit"),
    sqlite_with_rowid=False,
)

# Keyed by time range, so that they survive changes to the stays. A null `place` means a deletion.
corrections = Table(
    "corrections",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("user", Text, nullable=False),
    Column("start", BigInteger, nullable=False),
    Column("end", BigInteger, nullable=False),
    Column("place", Text),
    Index("corrections_by_user", "user"),
)

# See `dirty_markers.py`.
stale = Table(
    "stale",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("user", Text, nullable=False),
    Column("batch", Serial, nullable=False),
    Column("detect", Integer, nullable=False),
    Index("stale_by_user", "user"),
    sqlite_autoincrement=True,
)

# Each impression has one row with an empty `recommender`, and one more per source user.
suggestions = Table(
    "suggestions",
    metadata,
    Column("user", Text, primary_key=True),
    Column("time", BigInteger, primary_key=True),
    Column("category", Text, primary_key=True),
    Column("recommender", Text, primary_key=True),
    Column("last_visit", BigInteger, nullable=False),
    Column("accepted", Boolean),
    sqlite_with_rowid=False,
)

hidden_pins = Table(
    "hidden_pins",
    metadata,
    Column("user", Text, primary_key=True),
    Column("place", Text, primary_key=True),
    sqlite_with_rowid=False,
)

keys = Table(
    "keys",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    Column("scope", Text, nullable=False),
    Column("user", Text),
    Column("name", Text),
    Column("made_at", BigInteger, nullable=False),
    sqlite_autoincrement=True,
)

# See `tombstones.py`. The HMAC key is the one row of `secret`. Rows up to `time` are rejected. `erasure` is
# the value of `status.erasures` after the user's latest erasure.
forgotten = Table(
    "forgotten",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("time", BigInteger, nullable=False),
    Column("erasure", BigInteger, nullable=False),
)
secret = Table("secret", metadata, Column("content", LargeBinary, nullable=False))

models = Table(
    "models",
    metadata,
    Column("version", Integer, primary_key=True),
    Column("task", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("active", Boolean, nullable=False),
    Column("trained_at", BigInteger, nullable=False),
    Column("details", JSON, nullable=False),
    sqlite_autoincrement=True,
)

# Models and snapshots, split into parts. A PostgreSQL workspace has no directory for files.
files = Table(
    "files",
    metadata,
    Column("name", Text, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("sha256", Text, nullable=False),
    Column("content", LargeBinary, nullable=False),
)
