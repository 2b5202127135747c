"""Classifies candidates as pins with a model and its label configuration, using hysteresis."""

from dataclasses import asdict, dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.core.artifacts import ModelArtifact
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.contract import build_no_visits_error
from sojourn.recommenders.learning.binary_classification import Float64Array
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.pins.daily_interactions import (
    DailyInteractions,
    PinCandidates,
    get_active_users,
    resolve_cutoff_day,
)
from sojourn.recommenders.pins.decay import DecayModel
from sojourn.recommenders.pins.labels import LabelConfig, build_training_examples, find_active_day_range
from sojourn.recommenders.pins.protocol import PinModel
from sojourn.recommenders.pins.window_statistics import compute_window_statistics
from sojourn.recommenders.registry import get_model_spec

DEFAULT_RULE_NOTE = "decay rule with default parameters: too little history to fit"

# Hysteresis in log odds: a place is pinned above the threshold, and unpinned only below it.
PIN_MARGIN = 0.3
UNPIN_MARGIN = 0.15
MAX_HYSTERESIS_STEPS = 4


@dataclass
class PinRecommender:
    task: ClassVar[str] = "pins"
    include_views: ClassVar[bool] = True

    model_name: str  # The fitted model, which is `decay` if there was too little data for another.
    model: PinModel
    label_config: LabelConfig
    note: str | None

    @classmethod
    def compute_default_cutoff(cls, index: VisitIndex) -> int:
        return resolve_cutoff_day(index, None)

    @classmethod
    def fit_model(
        cls, model_name: str, index: VisitIndex, cutoff_day: int, config: TrainingConfig
    ) -> tuple[Self, int]:
        interactions = DailyInteractions.from_visit_index(index, get_active_users(index))
        if not (event_count := interactions.count_events_before(cutoff_day)):
            raise build_no_visits_error(index, cutoff_day, include_views=True)
        return cls.fit(model_name, interactions, cutoff_day, config), event_count

    @classmethod
    def fit(
        cls, model_name: str, interactions: DailyInteractions, cutoff_day: int, config: TrainingConfig
    ) -> Self:
        label_config, note = LabelConfig.from_settings(config.settings), None
        examples = build_training_examples(
            interactions, label_config, cutoff_day, np.random.default_rng(config.seed)
        )
        minority_count = min(examples.labels.sum(), (~examples.labels).sum())
        if minority_count < get_model_spec(cls.task, "decay").min_examples_per_class:
            return cls("decay", DecayModel(), label_config, DEFAULT_RULE_NOTE)
        if minority_count < get_model_spec(cls.task, model_name).min_examples_per_class:
            model_name, note = "decay", f"decay rule: too little history to fit {model_name}"
        model_class = get_model_spec(cls.task, model_name).import_model_class()
        model = model_class.fit(
            interactions,
            examples,
            label_config,
            find_active_day_range(interactions, cutoff_day)[1],
            config.seed,
        )
        return cls(model_name, model, label_config, note)

    def classify_candidates(
        self, interactions: DailyInteractions, candidates: PinCandidates, *, damped: bool
    ) -> tuple[Float64Array, NDArray[np.bool_]]:
        """Return each candidate's log odds of a revisit, and whether it is a pin."""
        log_odds, threshold = self.model.score_candidates(interactions, candidates, self.label_config)
        margins = log_odds - threshold
        if not damped:
            return log_odds, margins >= 0
        # Between the margins, a place keeps the state that it had on the day after its last event.
        pinned = margins >= PIN_MARGIN
        rows = np.flatnonzero(~pinned & (margins >= -UNPIN_MARGIN))
        undecided_candidates = candidates.select_rows(rows)
        for _ in range(MAX_HYSTERESIS_STEPS):
            statistics = compute_window_statistics(
                undecided_candidates, interactions.days, self.label_config.window
            )
            undecided_candidates = PinCandidates(
                undecided_candidates.pairs,
                undecided_candidates.cutoff_days - statistics["days_since_last"] + 1,
            )
            margins = np.subtract(
                *self.model.score_candidates(interactions, undecided_candidates, self.label_config)
            )
            pinned[rows[margins >= PIN_MARGIN]] = True
            is_undecided = (margins < PIN_MARGIN) & (margins >= -UNPIN_MARGIN) & (statistics["day_count"] > 1)
            rows, undecided_candidates = (
                rows[is_undecided],
                PinCandidates(
                    undecided_candidates.pairs[is_undecided],
                    undecided_candidates.cutoff_days[is_undecided] - 1,
                ),
            )
            if not len(rows):
                break
        return log_odds, pinned

    def export_artifact(self) -> ModelArtifact:
        header = ModelArtifact.create(
            model_name=self.model_name, settings=asdict(self.label_config), note=self.note
        )
        return self.model.export_artifact().merge_part(header)

    @classmethod
    def load_artifact(cls, artifact: ModelArtifact) -> Self:
        metadata = artifact.metadata
        model = get_model_spec(cls.task, metadata["model_name"]).import_model_class().load_artifact(artifact)
        return cls(metadata["model_name"], model, LabelConfig(**metadata["settings"]), metadata["note"])
