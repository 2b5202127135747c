from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_frame, validate_output_paths, write_evaluation_output, write_output
from sojourn.recommenders.registry import list_model_names

if TYPE_CHECKING:
    import polars as pl

    from sojourn.evaluation.next_place import Evaluation
    from sojourn.evaluation.splits import SplitOptions


def run_next_place_evaluation(
    location: options.WorkspaceOption,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help=f"A model to compare with the baselines: {', '.join(list_model_names('next'))}. "
            "[default: ranker]",
        ),
    ] = None,
    split: options.SplitOption = "time",
    test_share: options.TestShareOption = 0.1,
    min_place_visits: Annotated[int, typer.Option(help="First exclude places with fewer visits.")] = 1,
    min_user_visits: Annotated[int, typer.Option(help="Then exclude users with fewer visits.")] = 1,
    max_targets: options.MaxTargetsOption = 10_000,
    seed: options.SeedOption = 0,
    preset: options.PresetOption = None,
    settings: options.SettingsOption = None,
    device: options.DeviceOption = None,
    ablations: Annotated[
        bool, typer.Option("--ablations", help="Evaluate SSTP without each component, and each one alone.")
    ] = False,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=A,B,...]",
            help="Evaluate SSTP at several values of dimension, length or category_weight.",
        ),
    ] = None,
    sparsity: Annotated[
        bool, typer.Option("--sparsity", help="Repeat the evaluation with half of the users.")
    ] = False,
    export_split: Annotated[
        Path | None, typer.Option(help="Only write the split to this file, for an external model.")
    ] = None,
    predictions: Annotated[
        Path | None, typer.Option(help="A file of an external model's predictions: visit, place, rank.")
    ] = None,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
) -> None:
    """Evaluate next-place models on held-out visits."""
    validate_output_paths(export_split, output, inputs=[predictions])
    split_options: SplitOptions = {
        "split": split,
        "test_share": test_share,
        "max_targets": max_targets,
        "seed": seed,
    }
    split_options |= {"min_place_visits": min_place_visits, "min_user_visits": min_user_visits}
    sweep_pairs = (text.partition("=") for text in sweep or ())
    sweep_values = {
        name.strip().replace("-", "_"): values.split(",") if values else None
        for name, _, values in sweep_pairs
    }
    with sojourn.open(location, create=False) as workspace:
        if export_split:
            write_output(workspace.split(**split_options), False, export_split)
            return
        evaluation = workspace.evaluate(
            "next",
            models=models,
            predictions=predictions,
            settings=options.parse_settings(settings, preset=preset),
            device=device,
            ablations=ablations,
            sweep=sweep_values,
            sparsity=sparsity,
            **split_options,
        )
    write_evaluation_output(evaluation, as_json, output)
    if not as_json:
        _print_evaluation(evaluation)


def _pivot_metrics(table: pl.DataFrame, targets: str, *metrics: str) -> pl.DataFrame:
    import polars as pl

    rows = table.filter(pl.col("targets") == targets, pl.col("metric").is_in(metrics))
    cells = [
        f"{value:.3f} ({low:.3f} to {high:.3f})" for value, low, high in rows["value", "low", "high"].rows()
    ]
    return rows.with_columns(cell=pl.Series(cells, dtype=pl.String)).pivot(
        "metric", index=["mode", "model"], values="cell"
    )


def _print_evaluation(evaluation: Evaluation) -> None:
    metrics, calibration = evaluation.metrics, evaluation.calibration
    print_frame(evaluation.steps)
    print("\nThe mode is the time that a model receives: the time of the visit (at), an earlier time")
    print("(now), or none (neither).")
    print_frame(
        _pivot_metrics(metrics, "all", "hit@1", "hit@5", "hit@10", "map@10", "mrr"),
        "All targets, with 95% intervals",
    )
    for targets, title in (
        ("repeat", "Places that the user has visited"),
        ("new", "Places that are new to the user"),
    ):
        for count in metrics.filter(targets=targets)["count"].head(1):
            print_frame(
                _pivot_metrics(metrics, targets, "hit@1", "hit@10", "mrr"), f"{title}: {count:,} targets"
            )
    print_frame(_pivot_metrics(evaluation.differences, "all", "hit@1", "hit@10", "mrr"), "Paired differences")
    model = calibration["model"][0]
    print_frame(calibration.filter(model=model).drop("model"), f"Calibration of {model}'s top 10 places")
