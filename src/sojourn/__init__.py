"""Stays, visits, recommendations and forecasts from GPS traces and check-ins."""

from os import PathLike

from sojourn.core.errors import (
    ClusterError,
    InputError,
    NotTrainedError,
    SojournError,
    TooLittleDataError,
    WorkspaceError,
)
from sojourn.core.keywords import validate_keywords
from sojourn.core.progress import show_progress

# Imported on first use, so that `sojourn --help` starts quickly.
lazy from sojourn.datasets.city import simulate_city
lazy from sojourn.evaluation.forecast import evaluate_forecast
lazy from sojourn.evaluation.stays import evaluate_stays
lazy from sojourn.execution.settings import Cluster
lazy from sojourn.io.reading import read
lazy from sojourn.mobility.detection import detect_movement, detect_stays
lazy from sojourn.timeseries.activity.events import events_of
lazy from sojourn.timeseries.associations.links import find_associations
lazy from sojourn.timeseries.associations.peaks import find_peaks, find_surges
lazy from sojourn.timeseries.associations.rules import find_rules
lazy from sojourn.timeseries.forecast.forecaster import Forecaster, load_forecaster
lazy from sojourn.timeseries.forecast.training import fit_forecaster
lazy from sojourn.workspace.facade import Workspace

__all__ = [
    "Cluster",
    "ClusterError",
    "Forecaster",
    "InputError",
    "NotTrainedError",
    "SojournError",
    "TooLittleDataError",
    "Workspace",
    "WorkspaceError",
    "detect_movement",
    "detect_stays",
    "evaluate_forecast",
    "evaluate_stays",
    "events_of",
    "find_associations",
    "find_peaks",
    "find_rules",
    "find_surges",
    "fit_forecaster",
    "load_forecaster",
    "open",
    "read",
    "show_progress",
    "simulate_city",
]


@validate_keywords
def open(location: str | PathLike[str], *, create: bool = True, timezone: str | None = None) -> Workspace:
    """Open a workspace.

    Args:
        location: A directory or a postgresql:// URL.
        create: Whether to create a workspace that does not exist.
        timezone: The zone of places without coordinates, such as `Europe/Paris`.

    Returns:
        The workspace, which is also a context manager.

    Raises:
        InputError: `timezone` is unknown.
        WorkspaceError: The workspace cannot be opened, or is absent and `create` is False.

    Example:
        >>> with sojourn.open("city") as workspace:
        ...     user_count = workspace.info()["users"]
    """
    return Workspace(location, create=create, timezone=timezone)
