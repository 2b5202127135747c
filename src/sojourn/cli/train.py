from dataclasses import asdict
from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_json, print_message
from sojourn.recommenders.registry import TASK_NAMES, format_model_names


def train_models(
    location: options.WorkspaceOption,
    task: Annotated[
        str | None,
        typer.Argument(help=f"One of {', '.join(TASK_NAMES)}. [default: all tasks that the data supports]"),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help=f"The model ({format_model_names()}). [default: the task's first]"),
    ] = None,
    activate: Annotated[
        bool,
        typer.Option(
            "--activate",
            help="Activate the version even if it is a different model, a fallback or backdated.",
        ),
    ] = False,
    as_of: Annotated[
        str | None, typer.Option(metavar="DATE", help="Train on the local days before this date.")
    ] = None,
    seed: options.SeedOption = 0,
    preset: options.PresetOption = None,
    settings: options.SettingsOption = None,
    device: options.DeviceOption = None,
    window: options.WindowOption = None,
    lag: options.LagOption = None,
    control: options.ControlOption = None,
    beta: options.BetaOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Train a new version of a model."""
    model_settings = options.parse_settings(
        settings, preset=preset, window=window, lag=lag, control=control, beta=beta
    )
    with sojourn.open(location, create=False) as workspace:
        training = workspace.train(
            task,
            model=model,
            activate=activate,
            as_of=as_of,
            seed=seed,
            device=device,
            settings=model_settings,
        )
    if as_json:
        print_json(asdict(training))
        return
    for task_name, cause in training.skipped.items():
        print_message(f"Skipped {task_name}. {cause}")
    for version in training.models:
        note = f" ({version.note})" if version.note else ""
        reason = f" ({version.inactive_reason})" if version.inactive_reason else ""
        status = (
            "active"
            if version.active
            else f"not active{reason}: run `sojourn models --activate {version.version}` to use it"
        )
        print_message(
            f"Trained {version.task}: {version.model} on {version.visits:,} visits "
            f"before {version.as_of}{note}. Version {version.version} is {status}."
        )
