"""Upgrades artifacts of earlier formats, with tables of renamed arrays, metadata keys and features."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sojourn.core.artifacts import FORMAT_VERSION, ModelArtifact, split_prefix

FEATURE_NAMES_KEY = "feature_names"
_NUMBER_PATTERN = re.compile(r"\d+")


@dataclass(frozen=True)
class RenameTable:
    """The stored names that one package changed between two formats.

    Attributes:
        arrays: Maps a dotted path in the old names to the new name of its last component, so that one entry
            renames a PyTorch attribute and everything below it. `#` matches a number. For example,
            `{"head": "scorer", "head.blocks.#.fc#": "linear#"}` turns `head.blocks.0.fc1.weight` into
            `scorer.blocks.0.linear1.weight`.
        metadata: The same for metadata keys, where a dot descends into a nested dictionary.
        features: Maps old to new entries of the metadata list `feature_names`.
        prefixes: Maps old to new prefixes of nested parts, with the trailing `/`.
    """

    arrays: Mapping[str, str] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    features: Mapping[str, str] = field(default_factory=dict)
    prefixes: Mapping[str, str] = field(default_factory=dict)


def migrate_artifact(
    artifact: ModelArtifact, migrations: Mapping[int, Callable[[ModelArtifact], ModelArtifact]]
) -> ModelArtifact:
    """Upgrade `artifact` to `FORMAT_VERSION`. `migrations[n]` converts format n into format n + 1."""
    for version in range(artifact.format_version, FORMAT_VERSION):
        artifact = migrations[version](artifact)._replace(format_version=version + 1)
    return artifact


def apply_renames(
    artifact: ModelArtifact, tables_by_prefix: Mapping[str, Sequence[RenameTable]]
) -> ModelArtifact:
    """Rename the entries of each part with the tables that are listed under its old prefix."""
    metadata, arrays = {}, {}
    prefixes = {old: new for table in tables_by_prefix[""] for old, new in table.prefixes.items()}
    for prefix in {split_prefix(name)[0] for name in (*artifact.metadata, *artifact.arrays)}:
        tables, new_prefix = tables_by_prefix[prefix], prefixes.get(prefix, prefix)
        part = artifact.select_part(prefix)
        if FEATURE_NAMES_KEY in part.metadata:
            features = {old: new for table in tables for old, new in table.features.items()}
            part.metadata[FEATURE_NAMES_KEY] = [
                features.get(name, name) for name in part.metadata[FEATURE_NAMES_KEY]
            ]
        key_renames = {old: new for table in tables for old, new in table.metadata.items()}
        for key, value in rename_keys(part.metadata, key_renames).items():
            if "/" not in key:
                metadata[new_prefix + key] = value
        array_renames = {old: new for table in tables for old, new in table.arrays.items()}
        for name, array in part.arrays.items():
            if "/" not in name:
                path = name.split(".")
                components = [_rename_component(path[: end + 1], array_renames) for end in range(len(path))]
                arrays[new_prefix + ".".join(components)] = array
    return artifact._replace(metadata=metadata, arrays=arrays)


def rename_keys(value: Any, renames: Mapping[str, str], path: Sequence[str] = ()) -> Any:
    """Rename the keys of nested dictionaries, as `RenameTable.metadata` describes."""
    if not isinstance(value, dict):
        return value
    return {
        _rename_component([*path, key], renames): rename_keys(child, renames, [*path, key])
        for key, child in value.items()
    }


def _rename_component(path: Sequence[str], renames: Mapping[str, str]) -> str:
    new_name = renames.get(_NUMBER_PATTERN.sub("#", ".".join(path)))
    if new_name is None:
        return path[-1]
    return new_name.replace("#", "{}").format(*_NUMBER_PATTERN.findall(path[-1]))
