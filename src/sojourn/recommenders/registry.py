"""Every task and model by name. Classes are imported on first use, so listing the names is cheap."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

from sojourn.core.dependencies import require_torch
from sojourn.core.errors import InputError
lazy from sojourn.core.artifacts import ModelArtifact
lazy from sojourn.recommenders.contract import Recommender
lazy from sojourn.recommenders.erasure import Erasure, ErasureFunction


@dataclass(frozen=True)
class ModelSpec:
    """A registered model. Each path has the form `module:attribute`, and a leading dot means this package.

    Attributes:
        name: The name in Python, on the command line, over HTTP and in stored workspaces.
        class_path: The class, which implements its task's model protocol.
        erasure_path: The `ErasureFunction`. Its module must not import PyTorch.
        settings_path: The dataclass of settings, with a `from_settings` class method, if it has any.
        requires_torch: Whether the class needs the `neural` extra.
        is_baseline: Whether every next-place evaluation includes it.
        min_examples_per_class: For pins, the number of examples below which `decay` is trained instead.
    """

    name: str
    class_path: str
    erasure_path: str
    settings_path: str | None = None
    requires_torch: bool = False
    is_baseline: bool = False
    min_examples_per_class: int = 0

    def import_model_class(self) -> Any:
        if self.requires_torch:
            require_torch(self.name)
        return _import_object(self.class_path)

    def validate_settings(self, settings: Mapping[str, Any]) -> None:
        if self.settings_path:
            _import_object(self.settings_path).from_settings(settings)
        elif settings:
            raise InputError(f"This model has no settings, so '{next(iter(settings))}' cannot be set.")

    def erase_entities(self, artifact: ModelArtifact, erasure: Erasure) -> ModelArtifact:
        erase: ErasureFunction = _import_object(self.erasure_path)
        return erase(artifact, erasure)


class TaskSpec(NamedTuple):
    display_name: str
    recommender_path: str
    models: list[ModelSpec]  # The first is the default.

    def import_recommender_class(self) -> type[Recommender]:
        return cast(type[Recommender], _import_object(self.recommender_path))


ERASE_ROWS = ".erasure:erase_rows"
ERASE_NEIGHBOURS = ".similarity.neighbours:erase_neighbours"
_SSTP_SETTINGS = ".next_place.sstp.settings:SstpSettings"
_PINS_SETTINGS = ".pins.labels:LabelConfig"

TASK_SPECS = {
    "next": TaskSpec(
        "next-place",
        ".next_place.recommender:NextPlaceRecommender",
        [
            ModelSpec("ranker", ".next_place.ranker:PlaceRanker", ERASE_ROWS),
            ModelSpec("frequent", ".next_place.baselines:FrequencyModel", ERASE_ROWS, is_baseline=True),
            ModelSpec("markov", ".next_place.baselines:MarkovModel", ERASE_ROWS, is_baseline=True),
            ModelSpec("popular", ".next_place.baselines:PopularityModel", ERASE_ROWS, is_baseline=True),
            ModelSpec(
                "sstp", ".next_place.sstp.model:SstpModel", ERASE_ROWS, _SSTP_SETTINGS, requires_torch=True
            ),
            ModelSpec(
                "blend", ".next_place.blend:BlendModel", ERASE_ROWS, _SSTP_SETTINGS, requires_torch=True
            ),
        ],
    ),
    "services": TaskSpec(
        "services",
        ".next_category.recommender:NextCategoryRecommender",
        [
            ModelSpec("ranker", ".next_category.ranker:CategoryRanker", ERASE_NEIGHBOURS),
            ModelSpec("congenial", ".next_category.congenial:CongenialModel", ERASE_NEIGHBOURS),
            ModelSpec("frequent", ".next_category.baselines:CategoryFrequencyModel", ERASE_ROWS),
            ModelSpec("cosine", ".next_category.baselines:CosineModel", ERASE_NEIGHBOURS),
            ModelSpec("pathsim", ".next_category.baselines:PathSimModel", ERASE_NEIGHBOURS),
        ],
    ),
    "pins": TaskSpec(
        "pins",
        ".pins.recommender:PinRecommender",
        [
            ModelSpec(
                "boosted",
                ".pins.boosted:BoostedPinModel",
                ".pins.boosted:recount_revisit_statistics",
                _PINS_SETTINGS,
                min_examples_per_class=200,
            ),
            ModelSpec(
                "decay", ".pins.decay:DecayModel", ERASE_ROWS, _PINS_SETTINGS, min_examples_per_class=20
            ),
            ModelSpec(
                "segmented",
                ".pins.segmented:SegmentedModel",
                ERASE_ROWS,
                _PINS_SETTINGS,
                min_examples_per_class=60,
            ),
        ],
    ),
}
TASK_NAMES = tuple(TASK_SPECS)


def get_task_spec(task: str) -> TaskSpec:
    if task not in TASK_SPECS:
        raise InputError(f"There is no task '{task}'. Choose from: {', '.join(TASK_NAMES)}.", "task")
    return TASK_SPECS[task]


def list_model_names(task: str) -> list[str]:
    """List the models of `task`, the default first."""
    return [spec.name for spec in get_task_spec(task).models]


def get_model_spec(task: str, model_name: str) -> ModelSpec:
    task_spec = get_task_spec(task)
    for spec in task_spec.models:
        if spec.name == model_name:
            return spec
    choices = ", ".join(list_model_names(task))
    raise InputError(
        f"There is no {task_spec.display_name} model '{model_name}'. Choose from: {choices}.", "model"
    )


def list_setting_names() -> list[str]:
    """List the settings of all models."""
    paths = dict.fromkeys(spec.settings_path for task in TASK_SPECS.values() for spec in task.models)
    return ["preset", *(setting.name for path in paths if path for setting in fields(_import_object(path)))]


def _import_object(path: str) -> Any:
    return resolve_name(f"sojourn.recommenders{path}" if path.startswith(".") else path)


def format_model_names() -> str:
    """List the models of every task, for help texts."""
    return "; ".join(f"{task}: {', '.join(list_model_names(task))}" for task in TASK_NAMES)
