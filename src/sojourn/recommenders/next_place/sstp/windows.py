"""Windows of a user's visits as padded tensors, with the query time that follows each visit."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sojourn.core.local_time import HOUR_US, MINUTE_US, MINUTES_PER_WEEK
from sojourn.recommenders.next_place.query import TimeMode
from sojourn.recommenders.next_place.replay import TIME_MODE_PROBABILITIES

MAX_CONTEXT_VISITS = 250  # The number of visits before a window that the repeat head can point at.

# The encoders read the tokens `start:stop`, and the repeat head reads `context_start:stop`.
WINDOW_DTYPE = np.dtype([("user", "i8"), ("context_start", "i8"), ("start", "i8"), ("stop", "i8")])


class VisitTensors(NamedTuple):
    """Visit attributes, by window and step."""

    valid_mask: Tensor  # False for padding. Within the window, padding only follows valid steps.
    place_id_hash: Tensor
    place: Tensor
    category: Tensor
    minute: Tensor
    visit_count_bucket: Tensor
    point: Tensor
    hours: Tensor  # Relative to an arbitrary origin per window.
    gap_hours: Tensor  # Since the previous visit.

    def select_last_steps(self, step_count: int) -> VisitTensors:
        return VisitTensors(*(column[:, -step_count:] for column in self))


class QueryTensors(NamedTuple):
    """The query that follows each visit, by window and step."""

    mode: Tensor
    elapsed_hours: Tensor
    minute: Tensor


class Batch(NamedTuple):
    user: Tensor
    context_visits: VisitTensors  # The last steps are the window.
    queries: QueryTensors

    @property
    def window(self) -> VisitTensors:
        return self.context_visits.select_last_steps(self.queries.mode.shape[1])


def compute_step_indices(windows: NDArray[Any]) -> NDArray[np.int64]:
    """Compute the token index of each step. Padding repeats the last index."""
    steps: NDArray[np.int64] = windows["start"][:, None] + np.arange(
        (windows["stop"] - windows["start"]).max()
    )
    np.minimum(steps, windows["stop"][:, None] - 1, out=steps)
    return steps


def build_batch(
    tokens: NDArray[Any],
    windows: NDArray[Any],
    modes: Any,
    elapsed_us: Any,
    minutes: Any,
    device: torch.device,
) -> Batch:
    """Build the tensors of `windows`. `modes`, `elapsed_us` and `minutes` are by window and step."""
    context_start, start, stop = (windows[name][:, None] for name in ("context_start", "start", "stop"))
    indices = start + np.arange(-min(MAX_CONTEXT_VISITS, (start - context_start).max()), modes.shape[1])
    visits = tokens.take(np.clip(indices, context_start, stop - 1))
    hours = (visits["time"] - tokens["time"][stop - 1]) / HOUR_US
    gaps = (visits["time"] - tokens["time"][np.clip(indices - 1, context_start, stop - 1)]) / HOUR_US

    def to_tensor(values: NDArray[Any]) -> Tensor:
        return torch.from_numpy(values.astype("f4" if values.dtype.kind == "f" else values.dtype)).to(device)

    valid_mask = (indices >= context_start) & (indices < stop)
    columns = (valid_mask, *(visits[name] for name in VisitTensors._fields[1:-2]), hours, gaps)
    queries = QueryTensors(*map(to_tensor, (modes, elapsed_us / HOUR_US, minutes)))
    return Batch(to_tensor(windows["user"]), VisitTensors(*map(to_tensor, columns)), queries)


def sample_query_times(
    tokens: NDArray[Any], steps: NDArray[np.int64], rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Sample the mode, elapsed microseconds and week minute of a query before each next visit."""
    modes = rng.choice(
        np.array(list(TIME_MODE_PROBABILITIES)), steps.shape, p=list(TIME_MODE_PROBABILITIES.values())
    )
    gap_fraction = np.where(modes == TimeMode.NOW, rng.random(steps.shape), modes == TimeMode.AT)
    elapsed_us = (gap_fraction * (tokens["time"][steps + 1] - tokens["time"][steps])).astype(np.int64)
    return modes, elapsed_us, (tokens["minute"][steps] + elapsed_us // MINUTE_US) % MINUTES_PER_WEEK
