import numpy as np
import pytest

import sojourn
from sojourn.core.artifact_migration import RenameTable, apply_renames
from sojourn.core.artifacts import (
    FORMAT_VERSION,
    ModelArtifact,
    declare_ids,
    declare_rows,
    decode_artifact,
    encode_artifact,
)


def test_renames_apply_to_nested_attributes_and_keys_of_their_own_part_only():
    names = ("head.blocks.0.fc1.weight", "tail.fc1.weight", "weights12")
    part = ModelArtifact.create(
        declare_rows(None, dict.fromkeys(names, np.zeros(1))),
        feature_names=["hour", "gap"],
        setup={"cadence": {"step": 1}, "step": 2},
    )
    table = RenameTable(
        arrays={"head": "scorer", "head.blocks.#.fc#": "linear#", "weights#": "layer#_weights"},
        metadata={"setup": "config", "setup.cadence.step": "size"},
        features={"gap": "gap_hours"},
    )
    renamed = apply_renames(
        part.merge_part(part, "old/"), {"": [RenameTable(prefixes={"old/": "new/"})], "old/": [table]}
    )
    assert set(renamed.arrays) == {
        *names,
        "new/scorer.blocks.0.linear1.weight",
        "new/tail.fc1.weight",
        "new/layer12_weights",
    }
    assert renamed.metadata == part.metadata | {
        "new/feature_names": ["hour", "gap_hours"],
        "new/config": {"cadence": {"size": 1}, "step": 2},
    }


def test_user_rows_need_an_id_array_in_their_own_part():
    ids = ModelArtifact.create(declare_ids("user", "ids", np.arange(3)))
    rows = ModelArtifact.create(declare_rows("user", {"factors": np.zeros((3, 2))}))
    assert decode_artifact(encode_artifact(ids.merge_part(rows))).get_row_ids("factors").tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="'nested/factors' needs exactly one user id array"):
        encode_artifact(ids.merge_part(rows, "nested/"))


def test_a_later_format_is_rejected():
    arrays = encode_artifact(ModelArtifact(FORMAT_VERSION + 1, {}, {}))
    with pytest.raises(sojourn.WorkspaceError, match=f"has format {FORMAT_VERSION + 1}"):
        decode_artifact(arrays)
