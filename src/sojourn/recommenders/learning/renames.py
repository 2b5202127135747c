"""Stored names of the feature scaler, the network and the trees that changed after format 1."""

from sojourn.core.artifact_migration import RenameTable

FORMAT_1_RENAMES = RenameTable(
    arrays={"spread": "std", "features": "split_features", "values": "node_values", "lefts": "left_children"}
)
