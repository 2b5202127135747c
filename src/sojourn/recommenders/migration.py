"""Upgrades the stored models of earlier formats. The names in this module are those of the old formats."""

from functools import partial
from typing import Any

import numpy as np

from sojourn.core.artifact_migration import RenameTable, apply_renames, migrate_artifact
from sojourn.core.artifacts import Entity, ModelArtifact, StoredArray, from_json_array, split_prefix
from sojourn.recommenders.learning.renames import FORMAT_1_RENAMES as LEARNING_RENAMES
from sojourn.recommenders.next_category.renames import FORMAT_1_RENAMES as NEXT_CATEGORY_RENAMES
from sojourn.recommenders.next_place.renames import FORMAT_1_RENAMES as NEXT_PLACE_RENAMES
from sojourn.recommenders.next_place.sstp.renames import FORMAT_1_RENAMES as SSTP_RENAMES
from sojourn.recommenders.pins.renames import FORMAT_1_RENAMES as PINS_RENAMES
from sojourn.recommenders.similarity.renames import FORMAT_1_RENAMES as SIMILARITY_RENAMES

_PLACE_RANKER_TABLES = (NEXT_PLACE_RENAMES, LEARNING_RENAMES)
_FORMAT_1_TABLES_BY_TASK: dict[str, dict[str, tuple[RenameTable, ...]]] = {
    "next": {
        "": (*_PLACE_RANKER_TABLES, SSTP_RENAMES),
        "ranker/": _PLACE_RANKER_TABLES,
        "sstp/": (SSTP_RENAMES,),
    },
    "services": {
        "": (NEXT_CATEGORY_RENAMES, SIMILARITY_RENAMES),
        "places/": _PLACE_RANKER_TABLES,
        "scorer/": (NEXT_CATEGORY_RENAMES, LEARNING_RENAMES),
    },
    "pins": {"": (PINS_RENAMES, LEARNING_RENAMES)},
}
_FORMAT_1_ID_ARRAYS: dict[str, Entity] = {"user_keys": "user", "place_keys": "place"}
_FORMAT_1_ROW_ENTITIES: dict[str, Entity] = {
    **_FORMAT_1_ID_ARRAYS,
    "others": "user",
    "likeness": "user",
    "embeddings.user.weight": "user",
    "user_context": "user",
    "embeddings.place.weight": "place",
    "place_head.weights.weight": "place",
    "place_head.biases.weight": "place",
    "place_context": "place",
    "place_sums": "place",
}


def migrate_model_artifact(
    artifact: ModelArtifact, task: str, model_name: str, training_day: int
) -> ModelArtifact:
    """Upgrade a stored model to the current format, without importing its class.

    Args:
        artifact: The decoded file.
        task: The task of the model version.
        model_name: The model's name, which format 1 files do not contain.
        training_day: The day on which it was trained, in days since the epoch.
    """
    upgrade = partial(_upgrade_format_1, task=task, model_name=model_name, training_day=training_day)
    return migrate_artifact(artifact, {1: upgrade})


def _upgrade_format_1(
    artifact: ModelArtifact, task: str, model_name: str, training_day: int
) -> ModelArtifact:
    """Move JSON arrays into the metadata, declare the row entities, and apply the rename tables."""
    metadata: dict[str, Any] = {"model_name": model_name}
    arrays = {}
    for name, values in artifact.get_values().items():
        match local_name := split_prefix(name)[1]:
            case "sequence":
                metadata["training_sequence"] = int(values[0])
            case "feature_names" | "settings":
                metadata[name] = from_json_array(values)
            case "pinner":
                metadata["model_name"], settings, metadata["note"] = from_json_array(values)
                metadata["settings"] = dict(zip(("window", "lag", "control", "beta"), settings, strict=True))
            case _:
                arrays[name] = StoredArray(
                    values, _FORMAT_1_ROW_ENTITIES.get(local_name), local_name in _FORMAT_1_ID_ARRAYS
                )
    if "place_sums" in arrays:
        # Only erasure reads `cutoff_day`, and clamps it to the end of the data.
        arrays.setdefault("cutoff_day", StoredArray(np.array([training_day + 1]), None))
    return apply_renames(artifact._replace(metadata=metadata, arrays=arrays), _FORMAT_1_TABLES_BY_TASK[task])
