"""The command line. Commands import the engine only when they run."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Callable

import typer

from sojourn.cli import (
    activity,
    associations,
    backup,
    demo,
    evaluate_forecast,
    evaluate_next,
    evaluate_pins,
    evaluate_services,
    evaluate_stays,
    export,
    forecast,
    forget,
    imports,
    info,
    keys,
    models,
    next_places,
    pins,
    retention,
    serve,
    services,
    stays,
    train,
    users,
    visits,
)
from sojourn.cli.command import Command
from sojourn.core.progress import show_progress

GC_THRESHOLD = 200_000

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "import": imports.import_files,
    "stays": stays.show_stays,
    "visits": visits.list_visits,
    "correct": visits.correct_visit,
    "train": train.train_models,
    "next": next_places.recommend_next_places,
    "services": services.recommend_next_categories,
    "feedback": services.record_feedback,
    "congenial": services.list_similar_users,
    "pins": pins.recommend_pins,
    "profile": pins.show_profile,
    "activity": activity.count_activity,
    "forecast": forecast.run_forecast,
    "associations": associations.show_associations,
    "models": models.manage_models,
    "export": export.export_table,
    "backup": backup.back_up_workspace,
    "forget": forget.erase_user,
    "retention": retention.manage_retention,
    "info": info.show_info,
    "users": users.list_users,
    "serve": serve.run_serve_command,
    "keys": keys.manage_keys,
}
_EVALUATE_COMMANDS: dict[str, Callable[..., None]] = {
    "next": evaluate_next.run_next_place_evaluation,
    "stays": evaluate_stays.run_stay_evaluation,
    "services": evaluate_services.run_next_category_evaluation,
    "pins": evaluate_pins.run_pin_evaluation,
    "forecast": evaluate_forecast.run_forecast_evaluation,
}

app = typer.Typer(
    help="Detect stays, recommend places and forecast activity from GPS traces and check-ins.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, which contain users' locations.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
evaluate_app = typer.Typer(
    help="Evaluate models on your own data. No model is stored or activated.", no_args_is_help=True
)
app.add_typer(evaluate_app, name="evaluate")
for group, commands in ((app, _COMMANDS), (evaluate_app, _EVALUATE_COMMANDS)):
    for name, function in commands.items():
        group.command(name, cls=Command)(function)


def main() -> None:
    # Imports and rows create many objects but few cycles. Collection would take 20% of a short command.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    logging.getLogger("sojourn").addHandler(logging.NullHandler())  # Commands print their own reports.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with show_progress():
        app()
