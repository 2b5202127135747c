"""Replay evaluation of next-category models, by precision and recall at N."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from typing import Any, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.errors import TooLittleDataError
from sojourn.core.keywords import validate_keywords
from sojourn.evaluation.metrics import Float64Array, UserBootstrap
from sojourn.evaluation.plots import plot_lines
from sojourn.evaluation.splits import SplitOptions, TrainTestSplit, build_split
from sojourn.index.index_arrays import NO_CATEGORY, IndexArrays
from sojourn.index.visit_index import VisitIndex
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_category.feedback import (
    IMPRESSION_LOOKBACK_US,
    CategoryImpression,
    compute_acceptance_rates,
)
from sojourn.recommenders.next_category.protocol import NextCategoryModel
from sojourn.recommenders.next_category.recommender import NextCategoryRecommender
from sojourn.recommenders.next_place.candidates import create_query_buffers
from sojourn.recommenders.next_place.query import TimeMode, resolve_query
from sojourn.recommenders.next_place.replay import build_replay_queries, replay_queries
from sojourn.recommenders.registry import list_model_names

RANK_CUTOFFS = np.arange(1, 11)
IMPRESSIONS_PER_VISIT = 3
MAX_WARMUP_VISITS = 100  # Per user, before the user's first target.


@validate_keywords
@dataclass(frozen=True)
class ServicesEvaluation:
    """Metrics of the next-category models."""

    steps: pl.DataFrame  # step, rows
    metrics: pl.DataFrame  # model, n, precision, recall, low, high; low and high bound the recall
    acceptance: pl.DataFrame  # n, gain, low, high: recall that the acceptance term adds to `congenial`
    notes: list[str]

    def plot(self, path: str | PathLike[str]) -> None:
        """Plot precision and recall against the rank cutoff `n`.

        Args:
            path: Output file, with the suffix .png, .svg or .pdf.

        Raises:
            InputError: `path` has another suffix.
        """
        plot_lines(
            self.metrics, path, x="n", ys=["precision", "recall"], title="Next-category metrics at cutoff n"
        )


@validate_keywords
def evaluate_next_category(visit_index: VisitIndex, **options: Unpack[SplitOptions]) -> ServicesEvaluation:
    """Evaluate every next-category model on held-out visits.

    Args:
        **options: Options of the train/test split.

    Returns:
        Precision and recall of each model at rank cutoffs 1 to 10.

    Raises:
        InputError: An option is invalid.
        TooLittleDataError: The training set is empty, or no test visit has a category.

    Example:
        >>> workspace.evaluate("services", max_targets=1000).metrics
    """
    split, seed = build_split(visit_index, require_category=True, **options), options.get("seed", 0)
    models = {
        name: NextCategoryRecommender.fit(
            name, visit_index, split.visit_log[split.training_mask], TrainingConfig(seed)
        ).model
        for name in list_model_names("services")
    }
    if not len(split.target_indices):
        raise TooLittleDataError(
            "No test visit is at a place with a category. Import places with a `category` column."
        )
    ranks = {
        "ranker": _compute_target_ranks(visit_index, split, models["ranker"], TimeMode.NEITHER),
        "ranker, time given": _compute_target_ranks(visit_index, split, models["ranker"], TimeMode.AT),
        "congenial": _compute_ranks_with_acceptance(visit_index, split, models["congenial"]),
        "congenial, no acceptance": _compute_target_ranks(
            visit_index, split, models["congenial"], TimeMode.NEITHER
        ),
    }
    ranks |= {
        name: _compute_target_ranks(visit_index, split, model, TimeMode.NEITHER)
        for name, model in models.items()
        if name not in ranks
    }
    hits = {
        name: (model_ranks[:, None] <= RANK_CUTOFFS).astype(np.float64) for name, model_ranks in ranks.items()
    }
    bootstrap = UserBootstrap(visit_index.user_id_hashes[split.visit_log["user"][split.target_indices]], seed)

    def estimate_by_cutoff(values: Float64Array) -> Iterator[tuple[int, float, float, float]]:
        means = bootstrap.estimate_means(values, np.ones(len(values), bool))
        return ((n, *mean) for n, mean in zip(RANK_CUTOFFS.tolist(), means, strict=True))

    metrics = [
        (name, n, mean / n, mean, *interval)
        for name in hits
        for n, mean, *interval in estimate_by_cutoff(hits[name])
    ]
    gains = list(estimate_by_cutoff(hits["congenial"] - hits["congenial, no acceptance"]))
    return ServicesEvaluation(
        steps=pl.DataFrame(split.step_row_counts, ["step", "rows"], orient="row"),
        metrics=pl.DataFrame(metrics, ["model", "n", "precision", "recall", "low", "high"], orient="row"),
        acceptance=pl.DataFrame(gains, ["n", "gain", "low", "high"], orient="row"),
        notes=[f"{name}: {model.note}" for name, model in models.items() if model.note] + bootstrap.notes,
    )


def _sort_categories(index_arrays: IndexArrays, probabilities: Float64Array) -> NDArray[np.int64]:
    return np.lexsort((index_arrays.category_id_hashes, -probabilities))


def _compute_target_ranks(
    visit_index: VisitIndex, split: TrainTestSplit, model: NextCategoryModel, mode: TimeMode
) -> NDArray[np.int64]:
    queries = build_replay_queries(
        visit_index, split.visit_log, split.target_indices, mode, np.zeros(len(split.target_indices))
    )
    ranks, buffers = np.zeros(len(queries), np.int64), create_query_buffers()
    target_categories = split.visit_log["category"][split.target_indices]
    for index_arrays, query_index in replay_queries(visit_index, split.visit_log, queries, "Scoring"):
        probabilities = model.score_categories(
            index_arrays, resolve_query(index_arrays, queries[query_index]["query"]), buffers, {}
        ).probabilities
        ranks[query_index] = (
            1 + (_sort_categories(index_arrays, probabilities) == target_categories[query_index]).argmax()
        )
    return ranks


def _select_replay_visits(split: TrainTestSplit) -> NDArray[np.int64]:
    """Select the targets and their users' visits from three months earlier on, for acceptance rates."""
    visit_log = split.visit_log
    visits = pl.DataFrame(
        {"user": visit_log["user"].copy(), "time": visit_log["time"].copy()}
    ).with_row_index()
    is_target, is_warmup = pl.col("index").is_in(split.target_indices), pl.col("index") < pl.col("first")
    visits = visits.filter(visit_log["category"] != NO_CATEGORY).with_columns(
        first=pl.col("index").filter(is_target).min().over("user")
    )
    in_window = pl.col("time") > pl.col("time").filter(is_target).min().over("user") - IMPRESSION_LOOKBACK_US
    within_warmup_limit = is_warmup.cum_sum(reverse=True).over("user") <= MAX_WARMUP_VISITS
    return visits.filter(in_window & within_warmup_limit)["index"].cast(pl.Int64).to_numpy().copy()


def _compute_ranks_with_acceptance(
    visit_index: VisitIndex, split: TrainTestSplit, model: NextCategoryModel
) -> NDArray[np.int64]:
    """Compute target ranks with simulated feedback.

    The top `IMPRESSIONS_PER_VISIT` categories are shown before each visit. An impression is accepted if the
    visit has its category.
    """
    visit_log, visit_indices, buffers = split.visit_log, _select_replay_visits(split), create_query_buffers()
    queries = build_replay_queries(
        visit_index, visit_log, visit_indices, TimeMode.NEITHER, np.zeros(len(visit_indices))
    )
    ranks = np.zeros(len(visit_log), np.int64)
    impressions_by_user: defaultdict[int, list[CategoryImpression]] = defaultdict(list)
    for index_arrays, query_index in replay_queries(
        visit_index, visit_log, queries, "Scoring with acceptance"
    ):
        visit: Any = visit_log[visit_indices[query_index]]
        impressions, time = impressions_by_user[visit["user"]], int(visit["time"])
        scores = model.score_categories(
            index_arrays,
            resolve_query(index_arrays, queries[query_index]["query"]),
            buffers,
            compute_acceptance_rates(impressions, visit_log[:0], time),
        )
        order = _sort_categories(index_arrays, scores.probabilities)
        ranks[visit_indices[query_index]] = 1 + (order == visit["category"]).argmax()
        for category in order[:IMPRESSIONS_PER_VISIT].tolist():
            if source_users := scores.category_grades and scores.category_grades.get_source_users(category):
                impressions.append(
                    CategoryImpression(
                        time, time, category, source_users, bool(category == visit["category"])
                    )
                )
    return ranks[split.target_indices]
