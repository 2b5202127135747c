"""The options that `forecast` and `evaluate forecast` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import sojourn
from sojourn.cli.activity_source import ActivitySource
from sojourn.cli.output import print_message
from sojourn.core.durations import parse_duration

if TYPE_CHECKING:
    import polars as pl


@dataclass
class ForecastOptionGroup:
    horizon: Annotated[int, typer.Option(help="The number of steps to forecast.")] = 6
    edges: Annotated[Path | None, typer.Option(help="A file of edges: source, target, [weight, time].")] = (
        None
    )
    graph: Annotated[
        str | None, typer.Option(help="Build the edges from the events: distance, flow or cooccurrence.")
    ] = None
    graph_interval: Annotated[
        str | None, typer.Option(metavar="1w", help="Build one graph per interval.")
    ] = None
    covariates: Annotated[
        Path | None,
        typer.Option(help="A file of values known in advance, such as holidays: time, [node], others."),
    ] = None
    loss: Annotated[
        str, typer.Option(help="The loss: squared forecasts the mean, and absolute the median.")
    ] = "squared"
    budget: Annotated[str, typer.Option(metavar="2min", help="The approximate training time per model.")] = (
        "2min"
    )
    device: Annotated[str | None, typer.Option(help="The device of stgwnn: cpu or cuda.")] = None

    def list_input_paths(self, source: ActivitySource) -> list[Path | None]:
        return [*(source.files or ()), self.edges, self.covariates]

    def build_fit_arguments(self, source: ActivitySource) -> dict[str, Any]:
        """Build the arguments that `fit_forecaster` and `evaluate_forecast` share."""
        return {
            "horizon": self.horizon,
            "loss": self.loss,
            "covariates": self.load_covariates(source),
            "timezone": source.series_timezone,
            "missing": source.missing,
            "budget": parse_duration(self.budget, "--budget"),
            "device": self.device,
        }

    def load_covariates(self, source: ActivitySource) -> pl.DataFrame | None:
        from sojourn.timeseries.forecast.covariates import read_covariates

        return None if self.covariates is None else read_covariates(self.covariates, source.date_order)

    def load_edges(self, source: ActivitySource, until: Any) -> pl.DataFrame | None:
        builds_graph = self.graph or self.graph_interval
        if self.edges is not None:
            if builds_graph:
                raise sojourn.InputError("Pass --edges or --graph, not both.")
            data = sojourn.read(
                self.edges, table="edges", date_order=source.date_order, encoding=source.encoding
            )
            print_message(data.report)
            return data.edges
        if source.is_series and not builds_graph:
            return None
        graph_kind = self.graph or ("flow" if builds_graph else None)
        return source.events.edges(
            graph_kind, by=source.by, resolution=source.resolution, until=until, interval=self.graph_interval
        )
