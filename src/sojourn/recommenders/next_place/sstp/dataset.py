"""The training visits as one sequence per user, split into windows, with the two neighbour graphs."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import find_one_based_indices
from sojourn.recommenders.next_place.sstp.graphs import find_place_neighbours, find_user_neighbours
from sojourn.recommenders.next_place.sstp.settings import SstpSettings
from sojourn.recommenders.next_place.sstp.vocabulary import UNKNOWN_INDEX, Vocabulary, to_cartesian_km
from sojourn.recommenders.next_place.sstp.windows import WINDOW_DTYPE

VALIDATION_FRACTION = 0.03
MAX_VALIDATION_USERS = 1500
MAX_WINDOWS_PER_EPOCH = 20_000  # Bounds the duration of an epoch.
STEPS_PER_BUCKET = 8


@dataclass
class SequenceDataset:
    """The training data. Arrays by user or place are indexed by embedding index."""

    vocabulary: Vocabulary
    tokens: NDArray[Any]
    user_offsets: NDArray[np.int64]
    training_counts: NDArray[np.int64]  # The number of training visits per user.
    validation_counts: NDArray[np.int64]  # The number of subsequent visits, for early stopping.
    place_categories: NDArray[np.int64]
    place_points: NDArray[np.float32]
    place_neighbours: NDArray[np.int64]
    neighbour_distances_km: NDArray[np.float32]
    user_neighbours: NDArray[np.int64]

    @classmethod
    def from_visits(
        cls, visit_index: VisitIndex, visit_log: NDArray[Any], settings: SstpSettings, seed: int
    ) -> Self:
        index_arrays = visit_index.index_arrays
        vocabulary = Vocabulary.from_visits(index_arrays, visit_log)
        user_embedding_indices = find_one_based_indices(
            vocabulary.user_id_hashes, index_arrays.user_id_hashes
        )
        visit_log = visit_log[np.argsort(user_embedding_indices[visit_log["user"]], kind="stable")]
        users, tokens = (
            user_embedding_indices[visit_log["user"]],
            vocabulary.encode_visits(index_arrays, visit_log),
        )
        visit_counts = np.bincount(users)
        user_offsets, validation_counts = (
            np.cumsum(visit_counts) - visit_counts,
            _sample_validation_counts(visit_counts, settings.length, seed),
        )
        is_training = np.arange(len(visit_log)) < (user_offsets + visit_counts - validation_counts)[users]

        places = np.zeros(len(vocabulary.place_id_hashes) + 1, index_arrays.places.dtype)
        categories = np.zeros(len(places), np.int64)
        places[tokens["place"]], categories[tokens["place"]] = (
            index_arrays.places[visit_log["place"]],
            tokens["category"],
        )
        places[UNKNOWN_INDEX], categories[UNKNOWN_INDEX] = 0, UNKNOWN_INDEX
        friends = visit_index.friends.pack_rows()
        friendships = user_embedding_indices[
            np.column_stack([friends.compute_row_indices(), friends.entries])
        ]
        visited_places = np.unique(tokens["place_id_hash"][is_training], return_inverse=True)[1]
        return cls(
            vocabulary,
            tokens,
            user_offsets,
            visit_counts - validation_counts,
            validation_counts,
            categories,
            to_cartesian_km(places),
            *find_place_neighbours(places, settings.neighbours, settings.radius_m),
            find_user_neighbours(
                users[is_training],
                visited_places,
                len(visit_counts),
                settings.similarity,
                friendships[friendships.all(axis=1)],
            ),
        )

    def sample_training_batches(self, settings: SstpSettings, rng: np.random.Generator) -> list[NDArray[Any]]:
        """Sample one epoch's batches, with random window boundaries and bucketing by length."""
        length, step_counts = settings.length, np.maximum(self.training_counts - 1, 0)
        shifts = rng.integers(length, size=len(step_counts)) * (step_counts > length)
        window_counts = -(-(step_counts + shifts) // length)
        users = np.repeat(np.arange(len(step_counts)), window_counts)
        offsets = (
            np.arange(len(users)) - (np.cumsum(window_counts) - window_counts)[users]
        ) * length - shifts[users]
        windows = self._build_windows(
            users, np.maximum(offsets, 0), np.minimum(offsets + length, step_counts[users])
        )
        batches = _batch_by_length(rng.permutation(windows)[:MAX_WINDOWS_PER_EPOCH], settings)
        return [batches[index] for index in rng.permutation(len(batches))]

    def build_validation_batches(self, settings: SstpSettings) -> list[NDArray[Any]]:
        """Build batches of one window per validation user, which ends before their last visit."""
        users = np.flatnonzero(self.validation_counts)
        stops = (self.training_counts + self.validation_counts - 1)[users]
        return _batch_by_length(
            self._build_windows(users, np.maximum(stops - settings.length, 0), stops), settings
        )

    def _build_windows(self, users: Any, starts: Any, stops: Any) -> NDArray[Any]:
        windows, context_starts = np.empty(len(users), WINDOW_DTYPE), self.user_offsets[users]
        windows["user"], windows["context_start"] = users, context_starts
        windows["start"], windows["stop"] = context_starts + starts, context_starts + stops
        return windows


def _sample_validation_counts(visit_counts: NDArray[np.int64], length: int, seed: int) -> NDArray[np.int64]:
    """Sample validation counts by user. Stochastic rounding holds out a visit of some short sequences."""
    rng = np.random.default_rng(seed)
    counts = np.minimum(visit_counts * VALIDATION_FRACTION + rng.random(len(visit_counts)), length).astype(
        np.int64
    )
    counts[visit_counts < 2] = 0
    counts[rng.permutation(np.flatnonzero(counts))[MAX_VALIDATION_USERS:]] = 0
    return counts


def _batch_by_length(windows: NDArray[Any], settings: SstpSettings) -> list[NDArray[Any]]:
    windows = windows[np.argsort((windows["stop"] - windows["start"]) // STEPS_PER_BUCKET, kind="stable")]
    return [
        windows[start : start + settings.batch_size] for start in range(0, len(windows), settings.batch_size)
    ]
