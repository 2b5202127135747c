"""Stores trained models as numbered versions. One version per task is active."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from sqlalchemy import Connection, Row, insert, select, update

from sojourn.core.artifacts import ModelArtifact, decode_artifact, encode_artifact
from sojourn.core.errors import InputError, WorkspaceError
from sojourn.core.local_time import get_current_time, to_datetime
from sojourn.storage.files import delete_file, read_arrays, write_arrays
from sojourn.storage.schema import models, status


@dataclass(frozen=True)
class ModelVersion:
    """A stored model.

    Attributes:
        version: The version number, which is unique across tasks.
        task: `next`, `services` or `pins`.
        model: The model name, such as `ranker`.
        active: Whether this version serves the task's queries.
        trained_at: The time at which it was stored.
        visits: The number of visits that it was trained on.
        note: A description of the fallback, if a simpler model replaced the requested one.
        as_of: It was trained on the local days before this date. None if the date was not stored.
        inactive_reason: Why training did not activate this version. Activation clears it.
    """

    version: int
    task: str
    model: str
    active: bool
    trained_at: datetime
    visits: int
    note: str | None
    as_of: date | None = None
    inactive_reason: str | None = None


def _get_file_name(version: int) -> str:
    return f"model/{version}"


def list_versions(connection: Connection, *conditions: Any) -> list[ModelVersion]:
    rows = connection.execute(select(models).where(*conditions).order_by(models.c.version))
    return [_parse_version(row) for row in rows]


def _parse_version(row: Row[Any]) -> ModelVersion:
    details = dict(row.details)
    if "as_of" in details:
        details["as_of"] = date.fromisoformat(details["as_of"])
    return ModelVersion(row.version, row.task, row.model, row.active, to_datetime(row.trained_at), **details)


def get_active_version(connection: Connection, task: str) -> ModelVersion | None:
    return next(iter(list_versions(connection, models.c.task == task, models.c.active)), None)


def save_model(
    connection: Connection,
    task: str,
    model: str,
    artifact: ModelArtifact,
    details: dict[str, Any],
    *,
    activate: bool,
) -> ModelVersion:
    row = {"task": task, "model": model, "active": False, "trained_at": get_current_time()}
    statement = insert(models).values(**row, details=details)
    version = connection.execute(statement.returning(models.c.version)).scalar_one()
    write_artifact(connection, version, artifact)
    return activate_version(connection, version) if activate else get_version(connection, version)


def write_artifact(connection: Connection, version: int, artifact: ModelArtifact) -> None:
    write_arrays(connection, _get_file_name(version), encode_artifact(artifact))


def delete_artifact(connection: Connection, version: int) -> None:
    delete_file(connection, _get_file_name(version))


def read_artifact(connection: Connection, version: int) -> ModelArtifact:
    """Read the artifact in the format in which it was stored."""
    arrays = read_arrays(connection, _get_file_name(version))
    if arrays is None:
        raise WorkspaceError(
            f"The file of model version {version} is damaged or was deleted. "
            "Train again, or activate another version with `sojourn models`."
        )
    return decode_artifact(arrays)


def activate_version(connection: Connection, version: int) -> ModelVersion:
    task = get_version(connection, version).task
    read_artifact(connection, version)  # Raises if the file is corrupt, so that the active version stays.
    connection.execute(update(models).where(models.c.task == task).values(active=models.c.version == version))
    connection.execute(update(status).values(activations=status.c.activations + 1))
    details = connection.execute(select(models.c.details).filter_by(version=version)).scalar_one()
    if details.pop("inactive_reason", None):
        connection.execute(update(models).filter_by(version=version).values(details=details))
    return get_version(connection, version)


def get_previous_version(connection: Connection, task: str) -> int:
    """Return the rollback target: the latest version before the active one.

    Versions without an `inactive_reason` are preferred, and then those with the active model's name.
    """
    active = get_active_version(connection, task)
    earlier_versions = list_versions(
        connection, models.c.task == task, models.c.version < (active.version if active else 0)
    )
    if not (active and earlier_versions):
        raise InputError(f"There is no earlier model of the task '{task}' to roll back to.")
    return max(
        earlier_versions,
        key=lambda candidate: (
            not candidate.inactive_reason,
            candidate.model == active.model,
            candidate.version,
        ),
    ).version


def get_version(connection: Connection, version: int) -> ModelVersion:
    for candidate in list_versions(connection):
        if candidate.version == version:
            return candidate
    raise InputError(
        f"There is no model version {version}. `sojourn models` lists the versions.", field="version"
    )
