"""SSTP as a next-place model, with a backoff to `frequent` for unknown users and places."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from sojourn.core.artifacts import Entity, ModelArtifact, NamedArrays, StoredArray, declare_ids, declare_rows
from sojourn.core.errors import TooLittleDataError
from sojourn.index.index_arrays import IndexArrays
from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import NO_INDEX, find_one_based_indices
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_place.baselines import (
    Probabilities,
    compute_frequency_probabilities,
    compute_proximity_weights,
)
from sojourn.recommenders.next_place.candidates import QueryBuffers
from sojourn.recommenders.next_place.query import MAX_RECENT_VISITS, QueryContext, TimeMode
from sojourn.recommenders.next_place.ranking import Ranking, RankingConstraints, rank_eligible_places
from sojourn.recommenders.next_place.sstp.dataset import SequenceDataset
from sojourn.recommenders.next_place.sstp.network import SstpNetwork
from sojourn.recommenders.next_place.sstp.place_head import compute_anchor_points
from sojourn.recommenders.next_place.sstp.settings import SstpSettings
from sojourn.recommenders.next_place.sstp.training_loop import select_tensors_by_prefix, train_network
from sojourn.recommenders.next_place.sstp.vocabulary import UNKNOWN_INDEX, Vocabulary, to_cartesian_km
from sojourn.recommenders.next_place.sstp.windows import WINDOW_DTYPE, build_batch

MIN_TRANSITIONS = 100
MIN_BACKOFF_WEIGHT = 0.02  # The minimum weight of `frequent`, which covers places added after training.


class SstpModel:
    note: str | None = None

    def __init__(self, settings: SstpSettings, vocabulary: Vocabulary, weights: NamedArrays) -> None:
        self.settings, self.vocabulary, self._weights = settings, vocabulary, weights
        with torch.random.fork_rng([]):
            self.network = SstpNetwork(vocabulary, settings).eval()
        self.network.load_state_dict(select_tensors_by_prefix("", weights))
        self._cached_place_mapping: tuple[Any, NDArray[np.int64]] = [], np.zeros(0, np.int64)

    @classmethod
    def fit(cls, visit_index: VisitIndex, visit_log: NDArray[Any], config: TrainingConfig) -> Self:
        settings = SstpSettings.from_settings(config.settings)
        transition_count = len(visit_log) - len(np.unique(visit_log["user"]))
        if transition_count < MIN_TRANSITIONS:
            raise TooLittleDataError(
                f"SSTP needs at least {MIN_TRANSITIONS} transitions between consecutive visits of a user, "
                f"not {transition_count}. Add visits, or choose another model."
            )
        dataset = SequenceDataset.from_visits(visit_index, visit_log, settings, config.seed)
        return cls(settings, dataset.vocabulary, train_network(dataset, settings, config))

    def rank_places(
        self,
        index_arrays: IndexArrays,
        query: QueryContext,
        constraints: RankingConstraints,
        buffers: QueryBuffers,
    ) -> Ranking:
        return rank_eligible_places(
            index_arrays, query, constraints, self.compute_probabilities(index_arrays, query)
        )

    def compute_probabilities(self, index_arrays: IndexArrays, query: QueryContext) -> Probabilities:
        """Compute the probability of every place, by place index."""
        frequency_probabilities = compute_frequency_probabilities(index_arrays, query)
        start, length, _ = (
            (0, 0, 0) if query.user == NO_INDEX else index_arrays.visit_spans[query.user].item()
        )
        if not length:
            return frequency_probabilities
        visits = index_arrays.visits[start : start + length][-MAX_RECENT_VISITS:]
        tokens = self.vocabulary.encode_visits(index_arrays, visits)
        place_probabilities, repeat_probabilities = self._run_network(index_arrays, tokens, query)
        unknown_probability, place_probabilities[UNKNOWN_INDEX] = place_probabilities[UNKNOWN_INDEX], 0
        probabilities: Probabilities = (
            place_probabilities[self._get_embedding_indices(index_arrays)]
            + unknown_probability * frequency_probabilities
        )
        np.add.at(
            probabilities, visits["place"][len(visits) - len(repeat_probabilities) :], repeat_probabilities
        )
        if query.near:
            probabilities *= compute_proximity_weights(index_arrays, query)
            probabilities /= np.sort(probabilities).sum()  # Sorted, to be independent of the place order.
        is_known_user = index_arrays.user_id_hashes[query.user] in self.vocabulary.user_id_hashes
        backoff_weight = MIN_BACKOFF_WEIGHT if is_known_user else max(MIN_BACKOFF_WEIGHT, 1 / (length + 1))
        if not self.settings.repeats:
            backoff_weight = max(
                backoff_weight, float(np.mean(tokens["place"][-self.settings.length :] == UNKNOWN_INDEX))
            )
        return (1 - backoff_weight) * probabilities + backoff_weight * frequency_probabilities

    @torch.inference_mode()
    def _run_network(
        self, index_arrays: IndexArrays, tokens: NDArray[Any], query: QueryContext
    ) -> list[Probabilities]:
        """Compute the probabilities of the vocabulary's places, and of repeating each context visit."""
        step_count, last_token = min(len(tokens), self.settings.length), tokens[-1]
        user = find_one_based_indices(
            self.vocabulary.user_id_hashes, index_arrays.user_id_hashes[[query.user]]
        )[0]
        window = np.array([(user, 0, len(tokens) - step_count, len(tokens))], WINDOW_DTYPE)
        query_time = query.mode, query.time - last_token["time"], query.minute
        if not self.settings.next_time:
            query_time = TimeMode.NEITHER, 0, last_token["minute"]
        modes, elapsed_us, minutes = (np.full((1, step_count), value, np.int64) for value in query_time)
        batch = build_batch(tokens, window, modes, elapsed_us, minutes, torch.device("cpu"))
        features, repeat_logits = self.network(batch)
        # The model stores no coordinates, so they come from the index.
        points = np.zeros((len(self.vocabulary.place_id_hashes) + 1, 3), np.float32)
        points[self._get_embedding_indices(index_arrays)] = to_cartesian_km(index_arrays.places)
        anchors, places = compute_anchor_points(batch.window)[:, -1], torch.arange(len(points))
        scores = self.network.place_head(features[:, -1], anchors, places, torch.from_numpy(points))[0]
        probabilities = torch.cat([scores, repeat_logits[0, -1]]).double().softmax(0).numpy()
        return np.split(probabilities, [len(scores)])

    def _get_embedding_indices(self, index_arrays: IndexArrays) -> NDArray[np.int64]:
        """Return the embedding index of each place index."""
        # One tuple, since threads with different index arrays may share the model.
        id_hashes, embedding_indices = self._cached_place_mapping
        if not np.array_equal(id_hashes, index_arrays.places["id_hash"]):
            id_hashes = index_arrays.places["id_hash"].copy()
            embedding_indices = find_one_based_indices(self.vocabulary.place_id_hashes, id_hashes)
            self._cached_place_mapping = id_hashes, embedding_indices
        return embedding_indices

    def export_artifact(self) -> ModelArtifact:
        entities = _infer_row_entities(self.settings)
        arrays = {name: StoredArray(values, entities[name]) for name, values in self._weights.items()}
        arrays |= declare_ids("user", "user_id_hashes", self.vocabulary.user_id_hashes)
        arrays |= declare_ids("place", "place_id_hashes", self.vocabulary.place_id_hashes)
        arrays |= declare_rows(None, {"category_id_hashes": self.vocabulary.category_id_hashes})
        return ModelArtifact.create(arrays, settings=asdict(self.settings))

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        arrays = artifact.get_values()
        vocabulary = Vocabulary(*map(arrays.pop, ("user_id_hashes", "place_id_hashes", "category_id_hashes")))
        return cls(SstpSettings(**artifact.metadata["settings"]), vocabulary, arrays)


def _infer_row_entities(settings: SstpSettings) -> dict[str, Entity | None]:
    """Find the tensors that grow with the number of users or places, so that none can be left undeclared."""
    no_ids, one_id = np.arange(0), np.arange(1)
    vocabularies: dict[Entity | None, Vocabulary] = {
        None: Vocabulary(no_ids, no_ids, no_ids),
        "user": Vocabulary(one_id, no_ids, no_ids),
        "place": Vocabulary(no_ids, one_id, no_ids),
    }
    with torch.random.fork_rng([]):
        tensors = {entity: SstpNetwork(ids, settings).state_dict() for entity, ids in vocabularies.items()}
    return {
        name: next((entity for entity in tensors if tensors[entity][name].shape != tensor.shape), None)
        for name, tensor in tensors[None].items()
    }
