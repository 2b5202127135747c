"""Line plots of evaluation results."""

from os import PathLike
from pathlib import Path

import polars as pl

from sojourn.io.writing import open_atomic_file, validate_output_file

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
MAX_MARKED_POINTS = 30


def validate_plot_path(path: Path | None) -> None:
    if path is not None:
        validate_output_file(path, PLOT_SUFFIXES)


def plot_lines(table: pl.DataFrame, path: str | PathLike[str], *, x: str, ys: list[str], title: str) -> None:
    """Write a figure with one subplot per column in `ys` and one line per value of the column `model`."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    path = Path(path)
    validate_plot_path(path)
    figure = Figure(figsize=(max(4.6 * len(ys), 6.4), 4.4), layout="constrained")
    figure.suptitle(title)
    for axes, y in zip(figure.subplots(1, len(ys), squeeze=False)[0], ys, strict=True):
        for (model,), model_rows in table.group_by("model", maintain_order=True):
            marker = "o" if len(model_rows) <= MAX_MARKED_POINTS else ""
            axes.plot(
                model_rows[x].to_numpy(), model_rows[y].to_numpy(), label=model, marker=marker, markersize=4
            )
        axes.set(xlabel=x, ylabel=y)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=table[x].dtype.is_integer()))
        axes.grid(alpha=0.3)
    axes.legend()
    with open_atomic_file(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=130)
