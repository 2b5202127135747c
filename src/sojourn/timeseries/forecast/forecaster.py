"""The fitted forecaster, with prediction, saving and loading."""

import io
import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from sojourn.core.artifacts import ModelArtifact, NamedArrays, add_prefix, declare_rows, select_by_prefix
from sojourn.core.errors import InputError
from sojourn.core.keywords import validate_keywords
from sojourn.timeseries.activity.frequency import Frequency, IntArray
from sojourn.timeseries.activity.series_matrix import FloatArray, SeriesMatrix, build_series_matrix
from sojourn.timeseries.forecast.covariates import CovariateEncoder, build_covariate_table, parse_series_times
from sojourn.timeseries.forecast.inputs import (
    LOOKBACK_STEPS,
    ForecastConfig,
    ForecastInputs,
    build_forecast_inputs,
)
from sojourn.timeseries.forecast.intervals import IntervalModel
from sojourn.timeseries.forecast.model import ForecastModel
from sojourn.timeseries.forecast.model_file import read_model_file, write_model_file
from sojourn.timeseries.forecast.registry import restore_model


def combine_forecasts(
    config: ForecastConfig, weighted_forecasts: Iterable[tuple[float, FloatArray]]
) -> FloatArray:
    total = np.sum(
        [np.float32(weight) * forecasts for weight, forecasts in weighted_forecasts], axis=0, dtype=np.float32
    )
    return np.asarray(total.clip(0) if config.is_non_negative else total)


@validate_keywords
@dataclass(frozen=True, repr=False)
class Forecaster:
    """A weighted ensemble of fitted models, from `fit_forecaster` or `load_forecaster`.

    It forecasts any series with the nodes and the frequency of the series that it was fitted on.

    Attributes:
        weights: The weight of each selected model in the forecast.
        covariates: The covariates that were passed for fitting, if any.
        backtest: Each model's RMSE on the held-out steps, or its MAE under absolute loss.
        notes: Messages about the input and the training, such as skipped models.
    """

    setup: ForecastConfig
    models: dict[str, ForecastModel]
    weights: dict[str, float]
    intervals: IntervalModel
    covariates: pl.DataFrame | None
    backtest: dict[str, float]
    notes: list[str]

    def __repr__(self) -> str:
        ensemble = " + ".join(f"{weight:.0%} {name}" for name, weight in self.weights.items())
        scores = ", ".join(f"{name} {score:.4g}" for name, score in self.backtest.items())
        metric = "RMSE" if self.setup.loss == "squared" else "MAE"
        return "\n".join([f"Forecasts by {ensemble}. Held-out {metric}: {scores}.", *self.notes])

    def predict(self, series: Any, times: Any = None, *, covariates: Any = None) -> pl.DataFrame:
        """Forecast the steps after `series`.

        Args:
            series: A table of `node`, `time` and `value`. Nodes that were not in training are skipped.
            times: The times to forecast, in increasing order and at most as many as the horizon. The default
                is every step of the horizon.
            covariates: Replaces the covariates that were passed for fitting.

        Returns:
            One row per node and step, with `node`, `time`, `value`, and `low` and `high` of a 90% interval.

        Raises:
            InputError: `series` has no known node or another frequency, `times` is invalid, or `covariates`
                does not match those used for fitting.

        Example:
            >>> forecast = forecaster.predict(series)
        """
        input_matrix = build_series_matrix(series, missing=self.setup.missing, frequency=self.setup.frequency)
        matrix, node_indices = self._align_nodes(input_matrix)
        if times is None:
            forecast_times = matrix.frequency.generate_next_steps(int(matrix.times[-1]), self.setup.horizon)
            time_column = matrix.to_time_column(forecast_times)
        else:
            time_column, forecast_times = self._validate_forecast_times(times, matrix)
        covariate_table = (
            self.covariates if covariates is None else build_covariate_table(covariates, matrix.frequency)
        )
        if covariate_table is not None and not self.setup.covariates.names:
            raise InputError(
                "This forecaster was fitted without covariates. Omit `covariates`, or fit it again.",
                field="covariates",
            )
        inputs = build_forecast_inputs(
            matrix, self.setup, covariate_table, first_step=len(matrix.times), forecast_times=forecast_times
        )
        columns = {
            name: array[0, : len(forecast_times)][:, node_indices].T.ravel().astype(float)
            for name, array in zip(
                ("value", "low", "high"), self.forecast(inputs, np.array([LOOKBACK_STEPS])), strict=True
            )
        }
        nodes = pl.Series(matrix.nodes).gather(np.repeat(node_indices, len(forecast_times)))
        return pl.DataFrame(
            {"node": nodes, "time": pl.concat([time_column] * len(node_indices), rechunk=True), **columns}
        )

    def forecast(
        self, inputs: ForecastInputs, origins: IntArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Forecast from prepared model inputs, as backtests do. For a table, use `predict`.

        Args:
            inputs: The model inputs of a series.
            origins: The index of the first row of each forecast in `inputs`.

        Returns:
            The values, lower bounds and upper bounds, each with the shape (origins, leads, nodes).
        """
        weighted_forecasts = [
            (self.weights[name], model.predict(inputs, origins)) for name, model in self.models.items()
        ]
        values = combine_forecasts(self.setup, weighted_forecasts)
        low, high = self.intervals.predict_bounds(inputs, origins, values)
        return values, low.clip(0) if self.setup.is_non_negative else low, high

    def save(self, path: str | PathLike[str]) -> None:
        """Save the forecaster as one safetensors file, which contains no code.

        Args:
            path: The output file, which is replaced atomically.

        Example:
            >>> forecaster.save("forecaster.safetensors")
        """
        metadata = {
            "config": asdict(self.setup),
            "weights": self.weights,
            "backtest": self.backtest,
            "notes": self.notes,
        }
        arrays: NamedArrays = dict(vars(self.intervals))
        if self.covariates is not None:
            arrays["covariates"] = np.frombuffer(self.covariates.write_ipc(None).getvalue(), np.uint8)
        for name, model in self.models.items():
            arrays |= add_prefix(f"{name}/", model.to_arrays())
        write_model_file(Path(path), ModelArtifact.create(declare_rows(None, arrays), **metadata))

    def _align_nodes(self, input_matrix: SeriesMatrix) -> tuple[SeriesMatrix, IntArray]:
        """Return the series with the columns of training, and the column indices of its own nodes."""
        fitted_nodes = self.setup.nodes
        if input_matrix.nodes == fitted_nodes:
            return input_matrix, np.arange(len(fitted_nodes))
        columns = pl.Series(input_matrix.nodes).cast(pl.Enum(fitted_nodes), strict=False)
        is_known, node_indices = (
            columns.is_not_null().to_numpy(),
            columns.drop_nulls().to_physical().to_numpy(),
        )
        if not is_known.all():
            unknown_nodes = f"{(~is_known).sum():,} nodes, such as '{input_matrix.nodes[is_known.argmin()]}'"
            if not is_known.any():
                raise InputError(
                    f"The forecaster was fitted on no node of `series` ({unknown_nodes}). Fit a new one.",
                    field="series",
                )
            logging.getLogger("sojourn").warning(
                "Skipped %s: the forecaster was fitted without them.", unknown_nodes
            )
        values = np.full(
            (len(input_matrix.times), len(fitted_nodes)),
            np.nan if self.setup.missing == "gap" else 0,
            np.float32,
        )
        values[:, node_indices] = input_matrix.values[:, is_known]
        return replace(input_matrix, nodes=fitted_nodes, values=values), node_indices.astype(np.int64)

    def _validate_forecast_times(self, times: Any, matrix: SeriesMatrix) -> tuple[pl.Series, IntArray]:
        try:
            timestamps = parse_series_times(pl.Series("time", times), matrix.frequency, "steps to forecast")
        except (TypeError, pl.exceptions.PolarsError) as error:
            raise InputError(
                f"`times` must be a list of times: {str(error).splitlines()[0]}", field="times"
            ) from error
        if not 1 <= len(timestamps) <= self.setup.horizon:
            raise InputError(
                f"`times` must have 1 to {self.setup.horizon} entries (the horizon), not {len(timestamps)}.",
                field="times",
            )
        forecast_times = timestamps.fill_null(matrix.times[-1]).to_numpy()
        if (np.diff(forecast_times, prepend=matrix.times[-1]) <= 0).any():
            raise InputError(
                "`times` must be strictly increasing, and later than the last time of `series`: "
                f"{matrix.to_time_column(matrix.times)[-1]}.",
                field="times",
            )
        return matrix.to_time_column(forecast_times), forecast_times


@validate_keywords
def load_forecaster(path: str | PathLike[str]) -> Forecaster:
    """Load a forecaster. Loading runs no code from the file.

    Args:
        path: A file that `Forecaster.save` wrote.

    Returns:
        The fitted forecaster.

    Raises:
        InputError: The file is unreadable, is corrupt, or has a newer format.

    Example:
        >>> forecaster = sojourn.load_forecaster("forecaster.safetensors")
    """
    artifact = read_model_file(Path(path))
    metadata, arrays = artifact.metadata, artifact.get_values()
    config_fields = metadata["config"]
    frequency = Frequency(
        **config_fields["frequency"] | {"closed": tuple(config_fields["frequency"]["closed"])}
    )
    config = ForecastConfig(
        **config_fields
        | {"frequency": frequency, "covariates": CovariateEncoder(**config_fields["covariates"])}
    )
    models = {
        name: restore_model(name, config, select_by_prefix(f"{name}/", arrays))
        for name in metadata["weights"]
    }
    covariate_table = (
        pl.read_ipc(io.BytesIO(arrays["covariates"].tobytes())) if "covariates" in arrays else None
    )
    intervals = IntervalModel(arrays["coefficients"], arrays["class_boundaries"], arrays["bounds"])
    return Forecaster(
        config,
        models,
        metadata["weights"],
        intervals,
        covariate_table,
        metadata["backtest"],
        metadata["notes"],
    )
