"""Train/test splits of the visit log, with the row count after each filter."""

from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core.errors import InputError, TooLittleDataError
from sojourn.core.local_time import to_date
from sojourn.core.tables import INSTANT_DTYPE
from sojourn.index.index_arrays import NO_CATEGORY, compute_local_day
from sojourn.index.reference_time import compute_reference
from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import NO_INDEX, compute_id_hashes
from sojourn.recommenders.next_place.replay import find_previous_visits

SPLIT_METHODS = ("time", "last")


class SplitOptions(TypedDict, total=False):
    """Options of the train/test split."""

    split: str  # `time` holds out the latest visits; `last` holds out each user's last visit.
    test_share: float  # Fraction of the visits to hold out in a `time` split.
    user_share: float  # Fraction of the users to keep, sampled at random.
    min_place_visits: int  # Exclude places with fewer visits. Applied before `min_user_visits`.
    min_user_visits: int  # Exclude users with fewer visits.
    max_targets: int  # Maximum number of test visits to score, sampled at random.
    seed: int  # Random seed for sampling and training.


@dataclass
class TrainTestSplit:
    visit_log: NDArray[Any]  # The visits that passed the filters, in time order.
    training_mask: NDArray[np.bool_]
    target_indices: NDArray[np.int64]
    step_row_counts: list[tuple[str, int]]  # Rows remaining after each step.

    def compute_visit_ids(self, visit_index: VisitIndex, selection: Any) -> list[str]:
        """Compute ids that are stable across imports, so that predictions cannot match the wrong visit."""
        user_ids = visit_index.users.ids
        visits = self.visit_log[selection][["user", "time"]].tolist()
        # Simultaneous visits of a user are distinguished by order, since the place would leak the target.
        occurrences = pl.DataFrame({name: self.visit_log[name] for name in ("user", "time")}).select(
            pl.int_range(pl.len()).over("user", "time")
        )
        visit_keys = [
            f"{user_ids[user]}\n{time}\n{occurrence}"
            for (user, time), occurrence in zip(
                visits, occurrences.to_series().to_numpy()[selection].tolist(), strict=True
            )
        ]
        return [f"v{id_hash:016x}" for id_hash in compute_id_hashes(visit_keys).view(np.uint64).tolist()]

    def to_table(self, visit_index: VisitIndex) -> pl.DataFrame:
        is_target = np.zeros(len(self.visit_log), bool)
        is_target[self.target_indices] = True
        place_ids, *place_columns = visit_index.places.to_columns(self.visit_log["place"])
        return pl.DataFrame(
            [
                pl.Series("visit", self.compute_visit_ids(visit_index, slice(None))),
                pl.Series("user", visit_index.users.ids).gather(self.visit_log["user"].copy()),
                place_ids,
                pl.Series("time", self.visit_log["time"].copy()).cast(INSTANT_DTYPE),
                *place_columns,
                pl.Series("split", ["test", "train"]).gather(self.training_mask.astype(np.int32)),
                pl.Series("target", is_target),
            ]
        )


def build_split(
    visit_index: VisitIndex,
    *,
    require_category: bool = False,
    split: str = "time",
    test_share: float = 0.1,
    user_share: float = 1.0,
    min_place_visits: int = 1,
    min_user_visits: int = 1,
    max_targets: int = 10_000,
    seed: int = 0,
) -> TrainTestSplit:
    """Filter and split the visit log. `SplitOptions` documents the options.

    With `require_category`, only visits to places with a category become targets.
    """
    if split not in SPLIT_METHODS:
        raise InputError(f"`split` must be one of {', '.join(SPLIT_METHODS)}, got '{split}'.", field="split")
    if not 0 < test_share < 1:
        raise InputError(f"`test_share` must be between 0 and 1, got {test_share}.", field="test_share")
    for name, value, minimum in (("max_targets", max_targets, 1), ("seed", seed, 0)):
        if value < minimum:
            raise InputError(f"`{name}` must be at least {minimum}, got {value}.", field=name)
    visit_log = visit_index.get_visit_log()
    step_row_counts = [("visits in the workspace", len(visit_log))]
    if split == "time":
        cutoff_day = compute_reference(visit_index, include_views=False).cutoff_day
        if not (
            before_cutoff := compute_local_day(visit_log["time"], visit_log["minute"]) < cutoff_day
        ).all():
            visit_log = visit_log[before_cutoff]
            step_row_counts.append(
                (f"before {to_date(cutoff_day)}, after which only one user has visits", len(visit_log))
            )
    if user_share < 1:
        users = np.unique(visit_index.user_id_hashes[visit_log["user"]])
        sampled_users = np.random.default_rng(seed).permutation(users)[
            : round(max(user_share, 0) * len(users))
        ]
        visit_log = visit_log[np.isin(visit_index.user_id_hashes[visit_log["user"]], sampled_users)]
        step_row_counts.append((f"of {user_share:.0%} of the users", len(visit_log)))
    for column, min_count, label in (
        ("place", min_place_visits, "at places"),
        ("user", min_user_visits, "of users"),
    ):
        if min_count > 1:
            visit_log = visit_log[np.bincount(visit_log[column])[visit_log[column]] >= min_count]
            step_row_counts.append((f"{label} with {min_count} or more visits", len(visit_log)))

    test_mask = (
        _select_latest_visits(visit_log, test_share)
        if split == "time"
        else _select_last_visit_per_user(visit_log)
    )
    step_row_counts += [("for training", int((~test_mask).sum())), ("for testing", int(test_mask.sum()))]
    if test_mask.all() or not test_mask.any():
        summary = "; ".join(f"{row_count:,} {label}" for label, row_count in step_row_counts)
        raise TooLittleDataError(
            f"There are too few visits to evaluate: {summary}. Add visits or relax the filters."
        )
    target_indices = np.flatnonzero(test_mask)
    if require_category:
        target_indices = target_indices[visit_log["category"][target_indices] != NO_CATEGORY]
        step_row_counts.append(("of those, at places with a category", len(target_indices)))
    if len(target_indices) > max_targets:
        target_indices = np.sort(
            np.random.default_rng(seed).choice(target_indices, max_targets, replace=False)
        )
        step_row_counts.append(("of those, sampled as targets", len(target_indices)))
    return TrainTestSplit(visit_log, ~test_mask, target_indices, step_row_counts)


def _select_latest_visits(visit_log: NDArray[Any], test_share: float) -> NDArray[np.bool_]:
    cutoff_time = (
        visit_log["time"][min(int(len(visit_log) * (1 - test_share)), len(visit_log) - 1)]
        if len(visit_log)
        else 0
    )
    test_mask: NDArray[np.bool_] = visit_log["time"] >= cutoff_time
    return test_mask


def _select_last_visit_per_user(visit_log: NDArray[Any]) -> NDArray[np.bool_]:
    """Mask each user's last visit, unless it is the user's only visit."""
    previous_indices = find_previous_visits(visit_log)
    is_last: NDArray[np.bool_] = previous_indices != NO_INDEX
    is_last[previous_indices[previous_indices != NO_INDEX]] = False
    return is_last
