"""Evaluation of pin models at a past cutoff day, against the users' actual return visits."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from os import PathLike
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core import progress
from sojourn.core.errors import InputError, TooLittleDataError
from sojourn.core.keywords import validate_keywords
from sojourn.core.local_time import EPOCH_DATE
from sojourn.evaluation.metrics import PROBABILITY_BIN_EDGES
from sojourn.evaluation.plots import plot_lines
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.learning.binary_classification import (
    Float64Array,
    compute_f_beta,
    compute_precision_recall_curve,
    compute_sigmoid,
)
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.pins.daily_interactions import (
    DailyInteractions,
    PinCandidates,
    encode_pairs,
    get_active_users,
    resolve_cutoff_day,
)
from sojourn.recommenders.pins.labels import LabelConfig, find_active_day_range
from sojourn.recommenders.pins.recommender import PinRecommender
from sojourn.recommenders.pins.window_statistics import (
    ACTIVITY_GROUP_LABELS,
    compute_group_boundaries,
    compute_window_statistics,
    count_active_days,
)
from sojourn.recommenders.registry import list_model_names

CHURN_DAYS = 28
FLICKER_DAYS = 7
MAX_CHURN_PAIRS = 50_000
CURVE_POINT_COUNT = 200
SHORT_HISTORY_SETTINGS = {"window": 21, "lag": 7, "control": 14}
SHORT_HISTORY_NOTE = (
    "The history is short, so the window is {window} days, the lag {lag} and the control period {control}."
).format_map(SHORT_HISTORY_SETTINGS)


@validate_keywords
@dataclass(frozen=True)
class PinsEvaluation:
    """Metrics of the pin models at one cutoff day."""

    cut_off: date
    # group, model, candidates, returned, pins, precision, recall, f_beta, average_precision
    metrics: pl.DataFrame
    churn: pl.DataFrame  # model, damped, pins, daily_churn, daily_flicker
    calibration: pl.DataFrame  # model, probability, count, predicted, observed
    curves: pl.DataFrame  # model, recall, precision
    notes: list[str]

    def plot(self, path: str | PathLike[str]) -> None:
        """Plot the precision-recall curve of each model.

        Args:
            path: Output file, with the suffix .png, .svg or .pdf.

        Raises:
            InputError: `path` has another suffix.
        """
        plot_lines(self.curves, path, x="recall", ys=["precision"], title=f"Pins on {self.cut_off}")


def evaluate_pins(
    visit_index: VisitIndex, *, as_of: date | str | None = None, seed: int = 0, **settings: Any
) -> PinsEvaluation:
    """Evaluate every pin model against the return visits after a cutoff day.

    Args:
        as_of: Cutoff day. The default is the latest day with a complete control period.
        seed: Random seed for training.
        **settings: `window`, `lag` and `control` in days, and `beta` of the F-score. If the history is too
            short for the default periods and neither a period nor `as_of` is given, shorter ones are used.

    Returns:
        Classification metrics, churn, calibration and precision-recall curves.

    Raises:
        InputError: A setting is invalid, or the control period of `as_of` ends after the data.
        TooLittleDataError: The history is too short, or contains no return visit in the control period.

    Example:
        >>> workspace.evaluate("pins", window=21, lag=7, control=14).metrics
    """
    interactions = DailyInteractions.from_visit_index(visit_index, get_active_users(visit_index))
    if as_of is not None:
        data_end_day = (
            find_active_day_range(interactions, int(np.iinfo(np.int32).max))[1]
            if len(interactions.pairs)
            else 0
        )
        return _evaluate_at_cutoff(
            interactions, data_end_day, resolve_cutoff_day(visit_index, as_of), seed, settings
        )
    data_end_day = find_active_day_range(interactions, resolve_cutoff_day(visit_index, None))[1]
    try:
        return _evaluate_at_cutoff(interactions, data_end_day, None, seed, settings)
    except TooLittleDataError:
        if settings.keys() - {"beta"}:
            raise
    evaluation = _evaluate_at_cutoff(
        interactions, data_end_day, None, seed, settings | SHORT_HISTORY_SETTINGS
    )
    evaluation.notes.append(SHORT_HISTORY_NOTE)
    return evaluation


def _evaluate_at_cutoff(
    interactions: DailyInteractions,
    data_end_day: int,
    requested_day: int | None,
    seed: int,
    settings: dict[str, Any],
) -> PinsEvaluation:
    """Evaluate at `requested_day`, or else at the latest day whose control period ends by `data_end_day`."""
    label_config = LabelConfig.from_settings(settings)
    max_cutoff_day = data_end_day - label_config.lag - label_config.control
    cutoff_day = max_cutoff_day if requested_day is None else requested_day
    if cutoff_day > max_cutoff_day and interactions.count_events_before(max_cutoff_day):
        raise InputError(
            f"`as_of` is {EPOCH_DATE + timedelta(cutoff_day)}, but the control period is complete only for a "
            f"cutoff up to {EPOCH_DATE + timedelta(max_cutoff_day)}. Use that date or an earlier one.",
            field="as_of",
        )
    candidates = interactions.select_candidates(cutoff_day, label_config.window)
    labels = label_config.compute_labels(interactions, candidates.pairs, cutoff_day)
    if cutoff_day > max_cutoff_day or not labels.any():
        raise TooLittleDataError(
            f"Evaluating pins requires over {label_config.lag + label_config.control} days of history, "
            f"with a return visit in the last {label_config.control} days. "
            "Add visits, or reduce `lag` or `control`."
        )
    recommenders = {
        name: PinRecommender.fit(name, interactions, cutoff_day, TrainingConfig(seed, settings))
        for name in list_model_names("pins")
    }
    predictions = {
        name: recommender.classify_candidates(interactions, candidates, damped=True)
        for name, recommender in recommenders.items()
    }
    metrics = [
        {"group": group, "model": name}
        | _compute_metrics(labels[mask], log_odds[mask], is_pinned[mask], label_config.beta)
        for group, mask in _build_group_masks(interactions, candidates, label_config).items()
        for name, (log_odds, is_pinned) in predictions.items()
        if labels[mask].any()
    ]
    calibration_rows = [
        row
        for name, (log_odds, _) in predictions.items()
        for row in _iter_calibration_rows(name, labels, compute_sigmoid(log_odds))
    ]
    return PinsEvaluation(
        cut_off=EPOCH_DATE + timedelta(cutoff_day),
        metrics=pl.DataFrame(metrics),
        churn=pl.DataFrame(
            list(
                _measure_churn(recommenders, next(interactions.iter_partitions(MAX_CHURN_PAIRS)), cutoff_day)
            )
        ),
        calibration=pl.DataFrame(
            calibration_rows, ["model", "probability", "count", "predicted", "observed"], orient="row"
        ),
        curves=pl.concat(
            _build_curve_table(name, labels, log_odds) for name, (log_odds, _) in predictions.items()
        ),
        notes=[
            f"{name}: {recommender.note}" for name, recommender in recommenders.items() if recommender.note
        ],
    )


def _build_group_masks(
    interactions: DailyInteractions, candidates: PinCandidates, label_config: LabelConfig
) -> dict[str, NDArray[np.bool_]]:
    active_day_counts = count_active_days(candidates, interactions.user_activity, label_config.window)
    group_indices = np.searchsorted(
        compute_group_boundaries(candidates, active_day_counts), active_day_counts
    )
    return {
        "all": np.ones(len(active_day_counts), bool),
        **{name: group_indices == group for group, name in enumerate(ACTIVITY_GROUP_LABELS)},
        "places with over 2 days": compute_window_statistics(
            candidates, interactions.days, label_config.window
        )["day_count"]
        > 2,
    }


def _compute_metrics(
    labels: NDArray[np.bool_], log_odds: Float64Array, is_pinned: NDArray[np.bool_], beta: float
) -> dict[str, Any]:
    hit_count, pin_count, return_count = (int(mask.sum()) for mask in (labels & is_pinned, is_pinned, labels))
    precision, recall = hit_count / max(pin_count, 1), hit_count / return_count
    return {
        "candidates": len(log_odds),
        "returned": return_count,
        "pins": pin_count,
        "precision": precision,
        "recall": recall,
    } | {
        "f_beta": float(compute_f_beta(precision, recall, beta)),
        "average_precision": compute_precision_recall_curve(labels, log_odds).average_precision,
    }


def _iter_calibration_rows(
    name: str, labels: NDArray[np.bool_], probabilities: Float64Array
) -> Iterator[tuple[Any, ...]]:
    bin_indices = np.searchsorted(PROBABILITY_BIN_EDGES, probabilities)
    for bin_index in np.unique(bin_indices).tolist():
        bin_label, mask = (
            f"{PROBABILITY_BIN_EDGES[bin_index - 1]:g} to {PROBABILITY_BIN_EDGES[bin_index]:g}",
            bin_indices == bin_index,
        )
        yield name, bin_label, int(mask.sum()), probabilities[mask].mean(), labels[mask].mean()


def _build_curve_table(name: str, labels: NDArray[np.bool_], log_odds: Float64Array) -> pl.DataFrame:
    _, precision, recall = compute_precision_recall_curve(labels, log_odds)
    point_indices = np.unique(np.searchsorted(recall, np.linspace(0, 1, CURVE_POINT_COUNT + 1)[1:]))
    return pl.DataFrame(
        {"model": name, "recall": recall[point_indices], "precision": precision[point_indices]}
    )


def _measure_churn(
    recommenders: dict[str, PinRecommender], interactions: DailyInteractions, cutoff_day: int
) -> Iterator[dict[str, Any]]:
    """Measure daily pin changes from `cutoff_day` on. A flicker is a change reverted in `FLICKER_DAYS`."""
    pair_keys = encode_pairs(interactions.pairs["user"], interactions.pairs["place"])
    with progress.track_step("Measuring churn", 2 * len(recommenders)) as advance:
        for name, recommender in recommenders.items():
            for damped in (False, True):
                daily_pin_masks = []
                for day in range(
                    cutoff_day,
                    cutoff_day
                    + min(CHURN_DAYS, recommender.label_config.lag + recommender.label_config.control)
                    + 1,
                ):
                    candidates = interactions.select_candidates(day, recommender.label_config.window)
                    pins = candidates.pairs[
                        recommender.classify_candidates(interactions, candidates, damped=damped)[1]
                    ]
                    daily_pin_masks.append(np.isin(pair_keys, encode_pairs(pins["user"], pins["place"])))
                changed_pairs, change_days = np.nonzero(np.diff(daily_pin_masks, axis=0).T)
                flicker_count = int(
                    np.sum((np.diff(changed_pairs) == 0) & (np.diff(change_days) <= FLICKER_DAYS))
                )
                pin_days = max(int(np.sum(daily_pin_masks[1:])), 1)
                rates = {
                    "daily_churn": len(changed_pairs) / pin_days,
                    "daily_flicker": flicker_count / pin_days,
                }
                yield {
                    "model": name,
                    "damped": damped,
                    "pins": round(pin_days / (len(daily_pin_masks) - 1)),
                } | rates
                advance(1)
