"""Stored names of forecaster files that changed after format 1."""

from sojourn.core.artifact_migration import RenameTable

FORMAT_1_FORECASTER_RENAMES = RenameTable(
    arrays={"slopes": "coefficients", "limits": "class_boundaries"},
    metadata={
        "setup": "config",
        "setup.cadence": "frequency",
        "setup.never_negative": "is_non_negative",
        "setup.covariates.complete": "is_complete",
    },
)
FORMAT_1_BOOSTED_RENAMES = RenameTable(
    arrays={"slopes": "coefficients", "leaders": "leading_series", "least_unit": "min_scale"}
)
# The PyTorch attributes are below `network`. `metadata` renames the fields of `NetworkShape`.
FORMAT_1_STGWNN_RENAMES = RenameTable(
    arrays={
        "overall": "global_moments",
        "network.summary": "readout",
        "network.blocks.#.before": "first_temporal",
        "network.blocks.#.after": "second_temporal",
        "network.blocks.#.spatial.narrow": "input_projection",
        "network.blocks.#.spatial.local": "adjacency_projection",
    },
    metadata={"nodes": "node_count", "without": "ablated_component"},
)
