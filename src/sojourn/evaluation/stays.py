"""Evaluation of stay detectors against labelled stops."""

from datetime import timedelta
from typing import Any, Unpack

import polars as pl

from sojourn.core import progress
from sojourn.core.durations import parse_duration
from sojourn.core.errors import TooLittleDataError
from sojourn.core.keywords import validate_keywords
from sojourn.core.tables import FIXES, STOPS
from sojourn.io.options import ReadOptions
from sojourn.io.table_validation import validate_frame
from sojourn.mobility.detection import detect_stays

LSP_K_VALUES = (5, 10, 15, 20, 25, 30)

# The paper's LSP-K is CSP and LSP with a radius of K metres and a duration of K seconds.
_DETECTOR_VARIANTS: dict[str, dict[str, Any]] = {
    **{method: {"method": method} for method in ("robust", "sliding", "csp", "speed")},
    "csp without lsp": {"method": "csp", "refine": False},
    **{
        f"lsp-{k}": {"method": "csp", "radius_m": k, "min_duration": timedelta(seconds=k)}
        for k in LSP_K_VALUES
    },
}


@validate_keywords
def evaluate_stays(
    fixes: Any,
    stops: Any,
    *,
    min_duration: timedelta | str = timedelta(minutes=5),
    **options: Unpack[ReadOptions],
) -> pl.DataFrame:
    """Evaluate each stay detection method on the users who have both fixes and labelled stops.

    A stay matches a stop if their time intervals have an intersection over union above 0.5.

    Args:
        fixes: Table of fixes.
        stops: Table of labelled stops, with the columns `user`, `start` and `end`.
        min_duration: Minimum duration of the stops that recall counts. Precision counts all stops.
        **options: Options for reading both tables.

    Returns:
        One row per method, with the columns `method`, `stays`, `precision`, `recall` and `f1`.

    Raises:
        InputError: A table or an option is invalid.
        TooLittleDataError: No user has both fixes and a stop of at least `min_duration`.

    Example:
        >>> city = sojourn.simulate_city(people=0, phones=2)
        >>> sojourn.evaluate_stays(city.fixes, city.stops)
    """
    min_duration = parse_duration(min_duration, "min_duration", allow_zero=True)
    fixes, stops = validate_frame(fixes, FIXES, options)[0], validate_frame(stops, STOPS, options)[0].unique()
    fixes = fixes.join(stops, on="user", how="semi", maintain_order="left")
    stops = stops.join(fixes, on="user", how="semi").with_columns(
        is_long=pl.col("end") - pl.col("start") >= min_duration
    )
    if not stops["is_long"].any():
        raise TooLittleDataError(
            f"No user has both fixes and a labelled stop of at least `min_duration` ({min_duration}). "
            "Check that the user ids match, or reduce `min_duration`."
        )
    rows = []
    with (
        progress.track_step("Scoring detectors", len(_DETECTOR_VARIANTS)) as advance,
        progress.show_progress(progress.discard_progress),
    ):
        for name, parameters in _DETECTOR_VARIANTS.items():
            rows.append(
                {"method": name} | _compute_detection_metrics(detect_stays(fixes, **parameters), stops)
            )
            advance(1)
    return pl.DataFrame(rows)


def _compute_detection_metrics(stays: pl.DataFrame, stops: pl.DataFrame) -> dict[str, float]:
    # A stay that covers more than half of a stop contains its midpoint, so each stop has one candidate.
    stops_by_midpoint = stops.with_columns(
        midpoint=pl.col("start") + (pl.col("end") - pl.col("start")) / 2
    ).sort("midpoint")
    detected_stays = stays.select("user", stay_start="start", stay_end="end").sort("stay_start")
    pairs = stops_by_midpoint.join_asof(
        detected_stays, left_on="midpoint", right_on="stay_start", by="user", check_sortedness=False
    )
    starts, ends = ("start", "stay_start"), ("end", "stay_end")
    overlap = pl.min_horizontal(ends) - pl.max_horizontal(starts)
    matches = pairs.drop_nulls("stay_start").filter(
        overlap * 2 > pl.max_horizontal(ends) - pl.min_horizontal(starts)
    )
    precision = matches.n_unique(["user", "stay_start"]) / max(len(stays), 1)
    recall = int(matches["is_long"].sum()) / int(stops["is_long"].sum())
    f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return {"stays": len(stays), "precision": precision, "recall": recall, "f1": f1}
