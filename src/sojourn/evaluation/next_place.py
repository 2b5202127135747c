"""Replay evaluation of next-place models: each query uses only the visits before its target."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.keywords import validate_keywords
from sojourn.evaluation.metrics import (
    METRIC_NAMES,
    Float64Array,
    UserBootstrap,
    compute_calibration,
    compute_ranking_metrics,
)
from sojourn.evaluation.model_variants import ModelVariant, ParameterSweep, build_model_variants
from sojourn.evaluation.predictions import compute_target_ranks, read_predictions
from sojourn.evaluation.splits import SplitOptions, TrainTestSplit, build_split
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_place.candidates import create_query_buffers
from sojourn.recommenders.next_place.query import TimeMode, resolve_query
from sojourn.recommenders.next_place.ranking import (
    NextPlaceModel,
    RankingConstraints,
    compute_eligibility_mask,
)
from sojourn.recommenders.next_place.replay import build_replay_queries, replay_queries
from sojourn.recommenders.registry import get_model_spec

# A target ranked after this is a miss, which lowers its reciprocal rank by less than 0.01.
MAX_RANK = 100
MAX_CALIBRATION_RANK = 10
EXTERNAL_MODEL_LABEL = "predictions"


@dataclass(frozen=True)
class Evaluation:
    """Metrics of the next-place models, with 95% confidence intervals."""

    steps: pl.DataFrame  # step, rows
    metrics: pl.DataFrame  # model, mode, targets, count, metric, value, low, high
    differences: pl.DataFrame  # Columns as in `metrics`, for the first model minus each other model.
    calibration: pl.DataFrame  # model, mode, offers, count, predicted, observed
    notes: list[str]


class _ModelResult(NamedTuple):
    ranks: Float64Array  # Shape (modes, targets).
    probabilities: Float64Array | None  # Shape (modes, targets, ranks).


@validate_keywords
def evaluate_next_place(
    visit_index: VisitIndex,
    *,
    models: Sequence[str] | None = None,
    predictions: Any = None,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    ablations: bool = False,
    sweep: ParameterSweep | None = None,
    sparsity: bool = False,
    **options: Unpack[SplitOptions],
) -> Evaluation:
    """Evaluate next-place models and the baselines on held-out visits.

    Args:
        models: Names of the models. The default is the ranker. The baselines are always added.
        predictions: File or table of an external model's predictions for the targets of `Workspace.split`.
        settings: Settings of the neural models.
        device: PyTorch device for the neural models.
        ablations: Whether to also evaluate the ablations of `sstp`.
        sweep: Values to evaluate, by `sstp` setting. None selects a setting's default values.
        sparsity: Whether to repeat the evaluation with half of the users.
        **options: Options of the train/test split.

    Returns:
        Ranking metrics, paired differences and calibration.

    Raises:
        InputError: A model name, a setting, an option or `predictions` is invalid.
        TooLittleDataError: The training set or the test set is empty.

    Example:
        >>> workspace.evaluate("next", split="last").metrics
    """
    variants = build_model_variants(models, settings or {}, ablations, sweep or {})
    full_evaluation = _evaluate_variants(visit_index, variants, predictions, device, options)
    if not sparsity:
        return full_evaluation
    half_options: SplitOptions = {**options, "user_share": options.get("user_share", 1) / 2}
    half_evaluation = _evaluate_variants(
        visit_index,
        {f"{label}, half": variant for label, variant in variants.items()},
        None,
        device,
        half_options,
    )
    tables = {
        name: pl.concat([table, vars(half_evaluation)[name]])
        for name, table in vars(full_evaluation).items()
        if name != "notes"
    }
    return Evaluation(**tables, notes=full_evaluation.notes + half_evaluation.notes)


def _evaluate_variants(
    visit_index: VisitIndex,
    variants: dict[str, ModelVariant],
    predictions: Any,
    device: str | None,
    options: SplitOptions,
) -> Evaluation:
    split, seed = build_split(visit_index, **options), options.get("seed", 0)
    results = (
        {}
        if predictions is None
        else {EXTERNAL_MODEL_LABEL: _score_external_predictions(visit_index, split, predictions)}
    )
    fitted_models = {
        label: get_model_spec("next", model)
        .import_model_class()
        .fit(visit_index, split.visit_log[split.training_mask], TrainingConfig(seed, settings, device))
        for label, (model, settings) in variants.items()
    }
    replay_results, is_eligible = _score_models(visit_index, split, fitted_models, seed)
    for external_result in results.values():
        external_result.ranks[~is_eligible] = np.inf
    results |= replay_results

    target_visits = split.visit_log[split.target_indices]
    is_repeat = ~_is_first_occurrence(
        split.visit_log["user"].astype(np.int64) << 32 | split.visit_log["place"]
    )[split.target_indices]
    group_masks = {"all": np.ones(len(target_visits), bool), "repeat": is_repeat, "new": ~is_repeat}
    bootstrap = UserBootstrap(visit_index.user_id_hashes[target_visits["user"]], seed)
    metrics_by_model = {
        name: np.stack(list(map(compute_ranking_metrics, result.ranks))) for name, result in results.items()
    }
    first_label, *other_labels = metrics_by_model
    ineligible_count = int((~is_eligible[TimeMode.NEITHER]).sum())
    steps = [
        *split.step_row_counts,
        ("targets at a place never seen, or not public: counted as misses", ineligible_count),
    ]
    return Evaluation(
        steps=pl.DataFrame(steps, ["step", "rows"], orient="row"),
        metrics=_build_metric_table(metrics_by_model, group_masks, bootstrap),
        differences=_build_metric_table(
            {
                f"{first_label} - {other_label}": metrics_by_model[first_label]
                - metrics_by_model[other_label]
                for other_label in other_labels
            },
            group_masks,
            bootstrap,
        ),
        calibration=pl.concat(_iter_calibration_tables(results)),
        notes=[f"{name}: {model.note}" for name, model in fitted_models.items() if model.note]
        + bootstrap.notes,
    )


def _is_first_occurrence(keys: NDArray[Any]) -> NDArray[np.bool_]:
    is_first = np.zeros(len(keys), bool)
    is_first[np.unique(keys, return_index=True)[1]] = True
    return is_first


def _score_external_predictions(
    visit_index: VisitIndex, split: TrainTestSplit, predictions: Any
) -> _ModelResult:
    """Rank external predictions. The ranks apply to every time mode, because theirs is unknown."""
    place_ids = visit_index.places.to_columns(split.visit_log["place"][split.target_indices])[0]
    targets = pl.DataFrame(
        {"visit": split.compute_visit_ids(visit_index, split.target_indices), "place": place_ids}
    )
    ranks = compute_target_ranks(
        read_predictions(predictions),
        targets,
        split.compute_visit_ids(visit_index, ~split.training_mask),
        MAX_RANK,
    )
    return _ModelResult(np.tile(ranks, (len(TimeMode), 1)), None)


def _score_models(
    visit_index: VisitIndex, split: TrainTestSplit, models: dict[str, NextPlaceModel], seed: int
) -> tuple[dict[str, _ModelResult], NDArray[np.bool_]]:
    """Replay each target in each time mode.

    Returns:
        The results by model label, and a mask of shape (modes, targets) that is true where the target place
        is eligible for recommendation.
    """
    visit_log, target_count = split.visit_log, len(split.target_indices)
    wait_fractions = np.random.default_rng(seed).random(target_count)
    queries = build_replay_queries(
        visit_index,
        visit_log,
        np.tile(split.target_indices, len(TimeMode)),
        np.repeat(list(TimeMode), target_count),
        np.tile(wait_fractions, len(TimeMode)),
    )
    ranks = np.full((len(models), len(queries)), np.inf)
    probabilities = np.full((len(models), len(queries), MAX_CALIBRATION_RANK), np.nan)
    is_eligible = np.zeros(len(queries), bool)
    buffers = create_query_buffers()
    for index_arrays, query_index in replay_queries(visit_index, visit_log, queries, "Scoring"):
        query = resolve_query(index_arrays, queries[query_index]["query"])
        target_place = visit_log["place"][queries[query_index]["visit"]]
        is_eligible[query_index] = compute_eligibility_mask(
            index_arrays, query, RankingConstraints(MAX_RANK)
        )[target_place]
        for model_index, model in enumerate(models.values()):
            place_indices, place_probabilities = model.rank_places(
                index_arrays, query, RankingConstraints(MAX_RANK), buffers
            )
            for position in np.flatnonzero(place_indices == target_place):
                ranks[model_index, query_index] = position + 1
            probabilities[model_index, query_index, : len(place_probabilities)] = place_probabilities[
                :MAX_CALIBRATION_RANK
            ]
    results = {
        name: _ModelResult(
            ranks[model_index].reshape(len(TimeMode), target_count),
            probabilities[model_index].reshape(len(TimeMode), target_count, -1),
        )
        for model_index, name in enumerate(models)
    }
    return results, is_eligible.reshape(len(TimeMode), target_count)


def _build_metric_table(
    metrics_by_model: dict[str, Float64Array],
    group_masks: dict[str, NDArray[np.bool_]],
    bootstrap: UserBootstrap,
) -> pl.DataFrame:
    rows = [
        (name, mode.name.lower(), group, int(group_mask.sum()), metric, *mean)
        for mode in TimeMode
        for name in metrics_by_model
        for group, group_mask in group_masks.items()
        if group_mask.any()
        for metric, mean in zip(
            METRIC_NAMES, bootstrap.estimate_means(metrics_by_model[name][mode], group_mask), strict=True
        )
    ]
    return pl.DataFrame(
        rows, ["model", "mode", "targets", "count", "metric", "value", "low", "high"], orient="row"
    )


def _iter_calibration_tables(results: dict[str, _ModelResult]) -> Iterator[pl.DataFrame]:
    for name, (ranks, probabilities) in results.items():
        if probabilities is not None:
            for mode in TimeMode:
                table = compute_calibration(probabilities[mode], ranks[mode])
                yield table.select(
                    pl.lit(name).alias("model"), pl.lit(mode.name.lower()).alias("mode"), pl.all()
                )
