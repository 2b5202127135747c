"""Training, storage and query buffers for the next-place and next-category recommenders."""

import threading
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

from numpy.typing import NDArray

from sojourn.core.artifacts import ModelArtifact
from sojourn.index.index_arrays import compute_local_day
from sojourn.index.visit_index import ANONYMOUS_USER_INDEX, VisitIndex
from sojourn.index.vocabulary import NO_INDEX
from sojourn.recommenders.contract import Model, build_no_visits_error
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_place.candidates import QueryBuffers, create_query_buffers
from sojourn.recommenders.registry import get_model_spec


class _ThreadState(threading.local):
    @property
    def buffers(self) -> QueryBuffers:
        if "_buffers" not in vars(self):
            self._buffers = create_query_buffers()
        return self._buffers


_THREAD_STATE = _ThreadState()


class _AnnotatedModel(Model, Protocol):
    @property
    def note(self) -> str | None: ...


@dataclass
class BaseRecommender[TaskModel: _AnnotatedModel]:
    """A trained model and its metadata. It is thread-safe, because query buffers are thread-local."""

    task: ClassVar[str]
    include_views: ClassVar[bool] = False

    model_name: str
    model: TaskModel
    training_sequence: int  # The sequence number of the last batch before training.

    @classmethod
    def compute_default_cutoff(cls, index: VisitIndex) -> int:
        """Include every visit, since the labels do not depend on the cutoff."""
        visits = index.visits.pack_rows().entries
        return int(compute_local_day(visits["time"], visits["minute"]).max(initial=0)) + 1

    @classmethod
    def fit_model(
        cls, model_name: str, index: VisitIndex, cutoff_day: int, config: TrainingConfig
    ) -> tuple[Self, int]:
        visit_log = index.get_visit_log()
        is_included = compute_local_day(visit_log["time"], visit_log["minute"]) < cutoff_day
        if not is_included.any():
            raise build_no_visits_error(index, cutoff_day, include_views=False)
        if not is_included.all():
            visit_log = visit_log[is_included]
        return cls.fit(model_name, index, visit_log, config), len(visit_log)

    @classmethod
    def fit(cls, model_name: str, index: VisitIndex, visit_log: NDArray[Any], config: TrainingConfig) -> Self:
        """Train on the visits in `visit_log` only."""
        spec = get_model_spec(cls.task, model_name)
        spec.validate_settings(config.settings)
        return cls(model_name, spec.import_model_class().fit(index, visit_log, config), index.sequence)

    @property
    def _query_buffers(self) -> QueryBuffers:
        return _THREAD_STATE.buffers

    @property
    def note(self) -> str | None:
        return self.model.note

    def is_cold_start_user(self, visit_index: VisitIndex, user_index: int) -> bool:
        """Return whether the user is unknown, anonymous, or was added after training."""
        return user_index in (NO_INDEX, ANONYMOUS_USER_INDEX) or bool(
            visit_index.first_batch_sequences[user_index] > self.training_sequence
        )

    def export_artifact(self) -> ModelArtifact:
        header = ModelArtifact.create(model_name=self.model_name, training_sequence=self.training_sequence)
        return self.model.export_artifact().merge_part(header)

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        model_name = artifact.metadata["model_name"]
        model = get_model_spec(cls.task, model_name).import_model_class().load_artifact(artifact)
        return cls(model_name, model, artifact.metadata["training_sequence"])
