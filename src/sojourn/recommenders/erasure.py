"""Erases users and places from model artifacts, without loading the models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from sojourn.core.artifacts import Entity, ModelArtifact
from sojourn.index.visit_index import VisitIndex


@dataclass(frozen=True)
class Erasure:
    """The id hashes to erase, and the visit index that no longer contains them."""

    id_hashes: Mapping[Entity, NDArray[np.int64]]
    index: VisitIndex
    _derived_values: dict[Callable[[VisitIndex], Any], Any] = field(default_factory=dict)

    @classmethod
    def from_absent_ids(cls, artifact: ModelArtifact, index: VisitIndex) -> Self:
        """Select the users and places that `artifact` contains and `index` does not."""
        present_ids: dict[Entity, Any] = {
            "user": index.user_id_hashes,
            "place": index.places.records["id_hash"],
        }
        absent_ids = {entity: np.zeros(0, np.int64) for entity in present_ids}
        for values, entity, is_id_array in artifact.arrays.values():
            if entity and is_id_array:
                absent_ids[entity] = np.union1d(absent_ids[entity], np.setdiff1d(values, present_ids[entity]))
        return cls(absent_ids, index)

    def derive_from_index[Value](self, derive: Callable[[VisitIndex], Value]) -> Value:
        """Return `derive(index)`, computed once for all stored model versions."""
        if derive not in self._derived_values:
            self._derived_values[derive] = derive(self.index)
        return cast(Value, self._derived_values[derive])


# Returns the same artifact object if there is nothing to erase, so that the file is not rewritten.
ErasureFunction = Callable[[ModelArtifact, Erasure], ModelArtifact]


def erase_rows(artifact: ModelArtifact, erasure: Erasure) -> ModelArtifact:
    """Delete the erased users' and places' rows from every array that declares a row entity."""
    filtered_arrays = {}
    for name, array in artifact.arrays.items():
        if array.row_entity is None:
            continue
        row_ids = artifact.get_row_ids(name)
        rows = np.flatnonzero(np.isin(row_ids, erasure.id_hashes[array.row_entity]))
        if len(rows):
            shared_row_count = len(array.values) - len(row_ids)
            filtered_arrays[name] = array._replace(
                values=np.delete(array.values, rows + shared_row_count, axis=0)
            )
    return artifact._replace(arrays=artifact.arrays | filtered_arrays) if filtered_arrays else artifact
