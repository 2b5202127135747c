"""Reads stored models in the current artifact format, and erases users and places from them."""

import logging

from sqlalchemy import Connection

from sojourn.core import local_time
from sojourn.core.artifacts import ModelArtifact
from sojourn.core.errors import InputError, SojournError, WorkspaceError
from sojourn.recommenders.contract import Recommender
from sojourn.recommenders.erasure import Erasure
from sojourn.recommenders.migration import migrate_model_artifact
from sojourn.recommenders.registry import get_model_spec, get_task_spec
from sojourn.storage import models
from sojourn.storage.models import ModelVersion

_logger = logging.getLogger("sojourn")

# The errors that a damaged, unknown or inconsistent artifact causes.
ARTIFACT_ERRORS = (SojournError, LookupError, ValueError, TypeError, RuntimeError)


def read_migrated_artifact(connection: Connection, version: ModelVersion) -> ModelArtifact:
    training_day = local_time.to_instant(version.trained_at) // local_time.DAY_US
    artifact = models.read_artifact(connection, version.version)
    return migrate_model_artifact(artifact, version.task, version.model, training_day)


def load_model(connection: Connection, version: ModelVersion) -> Recommender:
    """Load a stored model as its task's recommender, which threads may share."""
    try:
        recommender_class = get_task_spec(version.task).import_recommender_class()
        return recommender_class.load_artifact(read_migrated_artifact(connection, version))
    except InputError as error:  # The stored model is invalid, not the caller's arguments.
        raise WorkspaceError(f"Model version {version.version} cannot be loaded. {error}") from error


def erase_from_artifact(task: str, artifact: ModelArtifact, erasure: Erasure) -> ModelArtifact:
    return get_model_spec(task, artifact.metadata["model_name"]).erase_entities(artifact, erasure)


def erase_from_models(connection: Connection, erasure: Erasure) -> None:
    """Erase from every stored version, and delete each artifact for which that fails."""
    for version in models.list_versions(connection):
        try:
            artifact = read_migrated_artifact(connection, version)
            erased_artifact = erase_from_artifact(version.task, artifact, erasure)
        except ARTIFACT_ERRORS as error:
            _logger.warning(
                "The file of model version %d is deleted, since the user cannot be erased from it: %s",
                version.version,
                error,
            )
            models.delete_artifact(connection, version.version)
        else:
            if erased_artifact is not artifact:
                models.write_artifact(connection, version.version, erased_artifact)
