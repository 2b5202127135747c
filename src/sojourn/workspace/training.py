"""Trains models, stores them as versions, and decides which version is active."""

import logging
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from sojourn.core import local_time
from sojourn.core.errors import InputError, SojournError, TooLittleDataError, WorkspaceError
from sojourn.index.reference_time import compute_reference
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.erasure import Erasure
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_place.ranker import INSUFFICIENT_DATA_NOTE
from sojourn.recommenders.pins.recommender import DEFAULT_RULE_NOTE
from sojourn.recommenders.registry import TASK_NAMES as TASK_NAMES
from sojourn.recommenders.registry import TASK_SPECS, get_model_spec, list_model_names
from sojourn.recommenders.registry import format_model_names as format_model_names
from sojourn.storage import models
from sojourn.storage.checkpoints import DatabaseCheckpointStore
from sojourn.storage.database import Database, read_status
from sojourn.storage.models import ModelVersion
from sojourn.timeline import IndexProvider
from sojourn.workspace.model_store import ARTIFACT_ERRORS, erase_from_artifact, load_model

_logger = logging.getLogger("sojourn")

DateLike = date | str | None


@dataclass(frozen=True)
class Training:
    """The result of `Workspace.train`.

    Attributes:
        models: The new model versions, one per trained task.
        skipped: The reason for each task that was skipped because it has too little data.
    """

    models: list[ModelVersion]
    skipped: dict[str, str]


def _resolve_tasks(task: str | None, model: str | None, has_settings: bool) -> list[str]:
    if task is not None:
        get_model_spec(task, list_model_names(task)[0] if model is None else model)
        return [task]
    tasks = [task_name for task_name in TASK_NAMES if model is None or model in list_model_names(task_name)]
    if not tasks:
        choices = dict.fromkeys(choice for task_name in TASK_NAMES for choice in list_model_names(task_name))
        raise InputError(f"Unknown `model` '{model}'. Choose from: {', '.join(choices)}.", field="model")
    if has_settings and len(tasks) > 1:
        raise InputError(
            f"Model settings apply to one task. Set `task` to {' or '.join(tasks)}.", field="task"
        )
    return tasks


def train_models(
    database: Database,
    visit_index: VisitIndex,
    task: str | None,
    model: str | None,
    as_of: DateLike,
    activate: bool,
    read_index: IndexProvider,
    **config_fields: Any,
) -> Training:
    """Train and store one model per task.

    Args:
        database: The database that stores the models and checkpoints.
        visit_index: A copy of the index to train on.
        task: The task, or None for every task that has `model` and enough data.
        model: The model name, or None for each task's default.
        as_of: Only visits on earlier local days are used. None selects each task's default.
        activate: Whether to activate a version that would not become active automatically.
        read_index: Opens the current index, to apply erasures that were committed during training.
        **config_fields: Fields of `TrainingConfig`.
    """
    training = Training([], {})
    for task_name in _resolve_tasks(task, model, bool(config_fields["settings"])):
        recommender_class = TASK_SPECS[task_name].import_recommender_class()
        model_name = model or list_model_names(task_name)[0]
        checkpoints = DatabaseCheckpointStore(database, visit_index.erasure_count)
        reference_day = compute_reference(
            visit_index, include_views=recommender_class.include_views
        ).cutoff_day
        cutoff_day = (
            recommender_class.compute_default_cutoff(visit_index)
            if as_of is None
            else local_time.parse_day(as_of, "as_of")
        )
        try:
            recommender, visit_count = recommender_class.fit_model(
                model_name, visit_index, cutoff_day, TrainingConfig(checkpoints=checkpoints, **config_fields)
            )
        except TooLittleDataError as error:
            if task is not None:
                raise
            _logger.info("The task '%s' is skipped. %s", task_name, error)
            training.skipped[task_name] = str(error)
            continue
        artifact, cutoff_date = recommender.export_artifact(), local_time.to_date(cutoff_day)
        details = {"visits": visit_count, "note": recommender.note, "as_of": cutoff_date.isoformat()}
        backdated_to = cutoff_date if cutoff_day < reference_day else None
        saved_version, erasure_count = None, visit_index.erasure_count
        while not saved_version:
            with database.begin_write() as connection:
                if read_status(connection).erasures == erasure_count:
                    active_version = None if activate else models.get_active_version(connection, task_name)
                    reason = active_version and _find_inactive_reason(
                        active_version, recommender.note, backdated_to
                    )
                    saved_version = models.save_model(
                        connection,
                        task_name,
                        model_name,
                        artifact,
                        details | {"inactive_reason": reason} if reason else details,
                        activate=active_version is None
                        or (active_version.model == model_name and not reason),
                    )
                    checkpoints.delete_checkpoints(connection)
            if not saved_version:
                with read_index() as current_index:
                    erasure_count = current_index.erasure_count
                    artifact = erase_from_artifact(
                        task_name, artifact, Erasure.from_absent_ids(artifact, current_index)
                    )
        training.models.append(saved_version)
    return training


def _get_fallback_level(note: str | None) -> int:
    """Return 0 for the requested model, 1 for a simpler fitted one, and 2 for a fixed rule."""
    return 0 if note is None else 2 if note in (INSUFFICIENT_DATA_NOTE, DEFAULT_RULE_NOTE) else 1


def _find_inactive_reason(
    active_version: ModelVersion, note: str | None, backdated_to: date | None
) -> str | None:
    """Return why a new model must not replace `active_version` by default, or None.

    Args:
        active_version: The task's active version.
        note: The new model's note, which only a fallback has.
        backdated_to: The new model's `as_of`, if that excludes days up to the reference time.
    """
    if _get_fallback_level(note) > _get_fallback_level(active_version.note):
        return f"it is a fallback, and version {active_version.version} is a trained model"
    if backdated_to and backdated_to < (
        active_version.as_of or active_version.trained_at.date() + timedelta(1)
    ):
        return f"as_of={backdated_to}, and version {active_version.version} was trained on more recent data"
    return None


def activate_model(database: Database, version: int) -> ModelVersion:
    """Activate `version` only if it loads. Loading holds no write lock."""
    with database.begin_read() as connection:
        model_version = models.get_version(connection, version)
        try:
            load_model(connection, model_version)
        except ARTIFACT_ERRORS as error:
            cause = error if isinstance(error, SojournError) else repr(error)
            raise WorkspaceError(
                f"Model version {version} cannot be loaded, and was not activated: {cause}"
            ) from error
    with database.begin_write() as connection:
        return models.activate_version(connection, version)
