"""Job handlers. Each takes a workspace and JSON arguments, and returns a JSON-serializable result."""

import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sojourn.server.import_summary import build_import_summary
from sojourn.workspace.facade import Workspace
from sojourn.workspace.jobs.analytics import compute_associations, compute_forecast


def import_file(workspace: Workspace, path: str, **options: Any) -> dict[str, Any]:
    """Import `path` from within its directory, so that the report shows only the uploaded file's name."""
    os.chdir(Path(path).parent)
    imported = workspace.import_files(Path(Path(path).name), **options)
    return build_import_summary(imported) | {"report": str(imported)}


def train_models(workspace: Workspace, **options: Any) -> dict[str, Any]:
    return asdict(workspace.train(**options))


def run_maintenance(workspace: Workspace) -> int:
    return workspace.maintenance.run_maintenance()


def evaluate_task(workspace: Workspace, task: str) -> dict[str, Any]:
    evaluation = workspace.evaluate(task, **({} if task == "pins" else {"max_targets": 2000}))
    return dict(vars(evaluation))


JOB_HANDLERS: dict[str, Callable[..., Any]] = {
    handler.__name__: handler
    for handler in (
        import_file,
        train_models,
        evaluate_task,
        compute_forecast,
        compute_associations,
        run_maintenance,
    )
}
