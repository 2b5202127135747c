"""Reading and ranking of an external model's predictions."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from sojourn.core.errors import InputError
from sojourn.evaluation.metrics import Float64Array
from sojourn.io import value_parsing
from sojourn.io.reading import read_raw_table

_SORT_SIGN_BY_COLUMN = {"rank": 1.0, "score": -1.0, "probability": -1.0}


def read_predictions(source: Any) -> pl.DataFrame:
    """Read a file or frame into the columns `visit`, `place` and `order` (best prediction lowest)."""
    if isinstance(source, str | PathLike):
        source = read_raw_table(Path(source))
    try:
        frame = pl.DataFrame(source).rename(str.lower)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"`predictions` is not a table: {error}", field="predictions") from error
    order_column = next((name for name in _SORT_SIGN_BY_COLUMN if name in frame.columns), None)
    if order_column is None or not {"visit", "place"} <= set(frame.columns):
        raise InputError(
            "`predictions` requires the columns visit, place, and one of rank, score or probability, "
            f"got {frame.columns}.",
            field="predictions",
        )
    id_columns = (value_parsing.to_text(frame[name]) for name in ("visit", "place"))
    predictions = pl.DataFrame(
        [
            *id_columns,
            (value_parsing.to_number(frame[order_column]) * _SORT_SIGN_BY_COLUMN[order_column]).alias(
                "order"
            ),
        ]
    )
    if invalid_count := len(predictions) - len(predictions.drop_nulls()):
        raise InputError(
            f"{invalid_count:,} rows of `predictions` have no visit, no place or a non-numeric "
            f"{order_column}. Correct or remove these rows.",
            field="predictions",
        )
    return predictions


def compute_target_ranks(
    predictions: pl.DataFrame, targets: pl.DataFrame, test_visit_ids: list[str], max_rank: int
) -> Float64Array:
    """Compute the rank of each target's place among the predictions for its visit.

    Args:
        predictions: Result of `read_predictions`.
        targets: Table with the columns `visit` and `place`.
        test_visit_ids: Visits that predictions may refer to.
        max_rank: A target ranked after this is a miss.

    Returns:
        One-based ranks; infinity for a miss. Tied predictions all get the worst of their ranks.
    """
    unknown_predictions = predictions.filter(~pl.col("visit").is_in(test_visit_ids))
    if len(unknown_predictions):
        raise InputError(
            f"{len(unknown_predictions):,} rows of `predictions` do not refer to a test visit, such as "
            f"'{unknown_predictions['visit'][0]}'. Use the same data and options as for the exported split.",
            field="predictions",
        )
    distinct_predictions = predictions.group_by("visit", "place").agg(pl.col("order").min())
    ranked_predictions = distinct_predictions.with_columns(
        rank=pl.col("order").rank("max").over("visit")
    ).filter(pl.col("rank") <= max_rank)
    ranked_targets = targets.join(
        ranked_predictions, on=["visit", "place"], how="left", maintain_order="left"
    )
    return np.asarray(ranked_targets["rank"].cast(pl.Float64).fill_null(np.inf))
