from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_frame, validate_output_paths, write_evaluation_output


def run_pin_evaluation(
    location: options.WorkspaceOption,
    as_of: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="The cutoff date. [default: the latest that can be evaluated]"),
    ] = None,
    window: options.WindowOption = None,
    lag: options.LagOption = None,
    control: options.ControlOption = None,
    beta: options.BetaOption = None,
    seed: options.SeedOption = 0,
    plot: options.PlotOption = None,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
) -> None:
    """Evaluate the pin models against the observed return visits."""
    from sojourn.evaluation.plots import validate_plot_path

    validate_output_paths(output)
    validate_plot_path(plot)
    settings = options.parse_settings(None, window=window, lag=lag, control=control, beta=beta)
    with sojourn.open(location, create=False) as workspace:
        evaluation = workspace.evaluate("pins", as_of=as_of, seed=seed, **settings)
    write_evaluation_output(evaluation, as_json, output, plot)
    if as_json:
        return
    print_frame(evaluation.metrics, f"Pins on {evaluation.cut_off}")
    print_frame(evaluation.churn, "Changes per pin and day, after the cutoff")
    print_frame(evaluation.calibration, "Calibration")
