"""Each user's nearest neighbours, computed during training."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.core.artifacts import ModelArtifact, declare_ids, declare_rows
from sojourn.index.index_arrays import IndexArrays
from sojourn.index.vocabulary import NO_INDEX, find_one_based_indices
from sojourn.recommenders.erasure import Erasure, erase_rows
from sojourn.recommenders.similarity.search import find_nearest_neighbours
from sojourn.recommenders.similarity.user_vectors import UserVectors

MIN_SIMILARITY = 1e-6  # Smaller values are rounding errors.


@dataclass
class UserNeighbours:
    """A neighbour table keyed by user id hash, so that it is valid for any visit index."""

    user_id_hashes: NDArray[np.int64]
    neighbour_indices: NDArray[np.int32]
    similarities: NDArray[np.float32]
    _cached_user_mapping: tuple[Any, NDArray[np.int32]] | None = field(default=None, repr=False)

    @classmethod
    def from_user_vectors(cls, vectors: UserVectors) -> Self:
        return cls(vectors.user_id_hashes, *find_nearest_neighbours(vectors))

    def get_neighbours(
        self, index_arrays: IndexArrays, user_index: int
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Return the neighbours' indices in `index_arrays` and their similarities, most similar first."""
        id_hash = 0 if user_index == NO_INDEX else index_arrays.user_id_hashes[user_index]
        index = self.user_id_hashes.searchsorted(id_hash)
        if index == len(self.user_id_hashes) or self.user_id_hashes[index] != id_hash:
            return np.zeros(0, np.int32), np.zeros(0, np.float32)
        user_indices, similarities = (
            self._get_user_indices(index_arrays)[self.neighbour_indices[index]],
            self.similarities[index],
        )
        is_valid = (similarities > MIN_SIMILARITY) & (user_indices != NO_INDEX)
        return user_indices[is_valid], similarities[is_valid]

    def _get_user_indices(self, index_arrays: IndexArrays) -> NDArray[np.int32]:
        mapping = self._cached_user_mapping  # Read once: a thread with another index may replace it.
        if mapping is None or mapping[0] is not index_arrays.user_id_hashes:
            user_indices = np.full(len(self.user_id_hashes) + 1, NO_INDEX, np.int32)
            user_indices[find_one_based_indices(self.user_id_hashes, index_arrays.user_id_hashes)] = (
                np.arange(len(index_arrays.user_id_hashes))
            )
            mapping = self._cached_user_mapping = index_arrays.user_id_hashes, user_indices[1:]
        return mapping[1]

    def export_artifact(self) -> ModelArtifact:
        arrays = declare_rows(
            "user", {"neighbour_indices": self.neighbour_indices, "similarities": self.similarities}
        )
        return ModelArtifact.create(declare_ids("user", "user_id_hashes", self.user_id_hashes) | arrays)

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        arrays = artifact.get_values()
        return cls(arrays["user_id_hashes"], arrays["neighbour_indices"], arrays["similarities"])


def erase_neighbours(artifact: ModelArtifact, erasure: Erasure) -> ModelArtifact:
    """Delete the erased users' rows, and remove them from the other users' neighbours."""
    neighbours = UserNeighbours.load_artifact(artifact)
    is_erased = np.isin(neighbours.user_id_hashes, erasure.id_hashes["user"])
    if is_erased.any():
        new_indices = np.where(is_erased, 0, np.cumsum(~is_erased) - 1).astype(np.int32)
        neighbours.similarities = np.where(
            is_erased[neighbours.neighbour_indices], 0, neighbours.similarities
        )
        neighbours.neighbour_indices = new_indices[neighbours.neighbour_indices]
        artifact = artifact.merge_part(neighbours.export_artifact())
    return erase_rows(artifact, erasure)
