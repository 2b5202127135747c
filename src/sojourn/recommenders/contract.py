"""The interfaces that every model and every task's recommender implement."""

from typing import ClassVar, Protocol, Self

from sojourn.core import local_time
from sojourn.core.artifacts import ModelArtifact
from sojourn.core.errors import TooLittleDataError
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.learning.training_config import TrainingConfig


class Model(Protocol):
    """A trained model. Each task's protocol adds `fit` and a scoring method with the task's inputs.

    Several threads may score with one instance at once, so scoring must not modify it, except to replace a
    cached value in a single assignment.
    """

    def export_artifact(self) -> ModelArtifact: ...

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        """Restore a model from an artifact in the current format, which may have further entries."""


class Recommender(Model, Protocol):
    """Trains any model of one task, and turns its scores into recommendations.

    Its artifact has the metadata key `model_name`, which selects the model's spec for loading and erasure.
    """

    task: ClassVar[str]
    include_views: ClassVar[bool]  # Whether views are training data, as well as visits.

    @property
    def note(self) -> str | None:
        """The fallback that replaced the requested model, if any."""

    @classmethod
    def compute_default_cutoff(cls, index: VisitIndex) -> int:
        """Compute the `cutoff_day` for training without `as_of`."""

    @classmethod
    def fit_model(
        cls, model_name: str, index: VisitIndex, cutoff_day: int, config: TrainingConfig
    ) -> tuple[Self, int]:
        """Train on the local days before `cutoff_day`. Also return the number of training events."""


def build_no_visits_error(index: VisitIndex, cutoff_day: int, *, include_views: bool) -> TooLittleDataError:
    has_data = index.visits.spans["length"].any() or (include_views and index.views.spans["length"].any())
    cutoff_clause = f" before {local_time.to_date(cutoff_day)}" if has_data else ""
    return TooLittleDataError(f"There are no visits{cutoff_clause} to train on.")
