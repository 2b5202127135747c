from pathlib import Path
from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.activity_source import ActivitySource
from sojourn.cli.forecast_options import ForecastOptionGroup
from sojourn.cli.option_groups import expand_option_groups
from sojourn.cli.output import print_message, validate_output_paths, write_output


@expand_option_groups
def run_forecast(
    source: ActivitySource,
    forecast_options: ForecastOptionGroup,
    model: Annotated[str, typer.Option(help="The model: auto, boosted, stgwnn, seasonal or last.")] = "auto",
    save: Annotated[Path | None, typer.Option(help="Save the forecaster to this .safetensors file.")] = None,
    load: Annotated[Path | None, typer.Option(help="Load a saved forecaster instead of fitting one.")] = None,
    seed: options.SeedOption = 0,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
) -> None:
    """Forecast the activity of each area, place, category or topic, with 90% intervals."""
    from sojourn.io.writing import validate_output_file

    validate_output_paths(output, inputs=forecast_options.list_input_paths(source))
    if save is not None:
        validate_output_file(save, [".safetensors"])
    if load is not None and (
        save
        or model != "auto"
        or forecast_options != ForecastOptionGroup(covariates=forecast_options.covariates)
    ):
        raise sojourn.InputError(
            "A loaded forecaster is already fitted. Pass no fitting option except --covariates with --load."
        )
    forecaster = None if load is None else sojourn.load_forecaster(load)
    source.is_geospatial_output(output)  # Rejects an unusable format before the fitting starts.
    series = source.load_series()
    if forecaster is None:
        edges = forecast_options.load_edges(source, source.until)
        forecaster = sojourn.fit_forecaster(
            series, edges=edges, model=model, seed=seed, **forecast_options.build_fit_arguments(source)
        )
    elif unknown_nodes := set(series["node"].unique()) - set(forecaster.setup.nodes):
        print_message(
            f"Skipped {len(unknown_nodes):,} nodes that the forecaster was not fitted on: "
            f"'{min(unknown_nodes)}', ..."
        )
    print_message(forecaster)
    if save is not None:
        forecaster.save(save)
        print_message(f"Saved the forecaster to {save}.")
    forecasts = forecaster.predict(series, covariates=forecast_options.load_covariates(source))
    write_output(source.add_node_coordinates(forecasts, output), as_json, output)
