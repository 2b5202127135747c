"""Stored names of the table of similar users that changed after format 1."""

from sojourn.core.artifact_migration import RenameTable

FORMAT_1_RENAMES = RenameTable(
    arrays={"user_keys": "user_id_hashes", "others": "neighbour_indices", "likeness": "similarities"}
)
