"""Store `private` on visits, and remove the times and places of deleted visits from the change log."""

import hmac

from alembic import op
from sqlalchemy import Boolean, Column, text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("visits", Column("private", Boolean))
    _hash_links_to_private_places()
    op.execute(
        'UPDATE changes SET since = 0 WHERE ("user", since) IN '
        '(SELECT "user", since FROM changes WHERE deleted_place IS NOT NULL)'
    )
    op.drop_column("changes", "deleted_place")
    # The snapshot is a cache whose layout has changed.
    op.execute("DELETE FROM files WHERE name LIKE 'snapshot/%'")
    op.execute("UPDATE status SET snapshot = NULL, snapshot_begun = NULL, rows_in_snapshot = 0")


def _hash_links_to_private_places() -> None:
    """Keep erasure able to find a private place that only a deleted visit links to its user."""
    connection = op.get_bind()
    key = connection.scalar(text("SELECT content FROM secret"))
    links = connection.execute(
        text(
            'SELECT DISTINCT "user", deleted_place FROM changes '
            "WHERE deleted_place IN (SELECT place FROM catalogue WHERE private)"
        )
    ).all()
    for user, place in links:
        digest = hmac.digest(key, f"former visit\n{user}\0{place}".encode(), "sha256").hex()
        connection.execute(text("INSERT INTO forgotten VALUES (:hash, 0, 0)"), {"hash": digest})
