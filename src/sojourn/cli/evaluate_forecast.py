from functools import partial
from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.activity_source import ActivitySource
from sojourn.cli.forecast_options import ForecastOptionGroup
from sojourn.cli.option_groups import expand_option_groups
from sojourn.cli.output import (
    print_dataclass_json,
    print_frame,
    print_message,
    validate_output_paths,
    write_output,
)

MAX_PRINTED_STEPS = 8


@expand_option_groups
def run_forecast_evaluation(
    source: ActivitySource,
    forecast_options: ForecastOptionGroup,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model", metavar="MODEL", help="A model to compare with the baselines. [default: auto]"
        ),
    ] = None,
    ablations: Annotated[
        bool, typer.Option("--ablations", help="Evaluate stgwnn with and without each of its 4 components.")
    ] = False,
    test_share: Annotated[float, typer.Option(help="The share of the latest steps to test on.")] = 0.2,
    seed: options.SeedOption = 0,
    seeds: Annotated[
        int, typer.Option(min=1, help="The number of seeds over which to test the differences.")
    ] = 1,
    plot: options.PlotOption = None,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
) -> None:
    """Evaluate forecasts on the latest steps of a series, per step ahead."""
    import polars as pl

    from sojourn.evaluation.plots import validate_plot_path
    from sojourn.timeseries.forecast.registry import ABLATION_NAMES

    validate_output_paths(output, inputs=forecast_options.list_input_paths(source))
    validate_plot_path(plot)
    evaluation = sojourn.evaluate_forecast(
        source.load_series(),
        models=[*(["stgwnn", *ABLATION_NAMES] * ablations), *(models or ())] or ["auto"],
        edges=partial(forecast_options.load_edges, source),
        test_share=test_share,
        seeds=range(seed, seed + seeds),
        **forecast_options.build_fit_arguments(source),
    )
    for note in evaluation.notes:
        print_message(note)
    if plot:
        evaluation.plot(plot)
        print_message(f"Wrote the plot to {plot}.")
    if output:
        write_output(evaluation.steps, False, output)
    if as_json:
        return print_dataclass_json(evaluation)
    metric_names = ["mae", "rmse", "mape", "coverage"]
    stride = -(-forecast_options.horizon // MAX_PRINTED_STEPS)
    printed_steps = evaluation.steps.filter((pl.col("step") % stride == 0) | (pl.col("step") == 1))
    print_frame(evaluation.summary.select("model", *metric_names))
    print_frame(evaluation.summary.drop(metric_names), "Prediction of surges above the seasonal baseline")
    print_frame(printed_steps.select("model", "step", *metric_names), "By steps ahead")
    if seeds > 1:
        print_frame(evaluation.differences, f"Differences from the first model, over {seeds} seeds")
    return None
