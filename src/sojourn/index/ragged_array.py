"""A ragged array: many growable rows that share one buffer."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import jit_kernel

SPAN_DTYPE = np.dtype([("start", "i8"), ("length", "i4"), ("capacity", "i4")])


class SpanRecord(Protocol):
    """The location of one row in `RaggedArray.entries`."""

    start: int
    length: int
    capacity: int


def ensure_capacity(array: NDArray[Any], size: int) -> NDArray[Any]:
    """Return `array` if it has at least `size` rows, otherwise a zero-padded copy at least 25% longer."""
    if len(array) >= size:
        return array
    resized_array = np.zeros((max(size, len(array) * 5 // 4), *array.shape[1:]), array.dtype)
    resized_array[: len(array)] = array
    return resized_array


@jit_kernel
def _copy_words(
    source: NDArray[np.uint32],
    spans: NDArray[Any],
    target: NDArray[np.uint32],
    target_spans: NDArray[Any],
    words_per_entry: int,
) -> None:
    for row in range(len(spans)):
        source_words = source[spans[row].start * words_per_entry :]
        target_words = target[target_spans[row].start * words_per_entry :]
        for index in range(spans[row].length * words_per_entry):
            target_words[index] = source_words[index]


def _copy_spans(
    source: NDArray[Any], spans: NDArray[Any], target: NDArray[Any], target_spans: NDArray[Any]
) -> None:
    """Copy rows to `target_spans` as 32-bit words, so that one kernel serves every entry dtype."""
    _copy_words(source.view(np.uint32), spans, target.view(np.uint32), target_spans, source.itemsize // 4)


def _expand_spans(starts: NDArray[Any], lengths: NDArray[Any]) -> NDArray[np.int64]:
    """Concatenate `range(start, start + length)` for each span."""
    positions: NDArray[np.int64] = np.repeat(starts - _compute_offsets(lengths), lengths) + np.arange(
        lengths.sum()
    )
    return positions


def _compute_offsets(lengths: NDArray[Any]) -> NDArray[np.int64]:
    starts: NDArray[np.int64] = np.cumsum(lengths, dtype=np.int64) - lengths
    return starts


@dataclass
class RaggedArray:
    """Rows of variable length. Kernels cannot resize an array, so callers reserve capacity first."""

    spans: NDArray[Any]
    entries: NDArray[Any]
    allocated_count: int

    @classmethod
    def create_empty(cls, entry_dtype: np.dtype[Any]) -> Self:
        return cls(np.zeros(0, SPAN_DTYPE), np.zeros(0, entry_dtype), 0)

    def __getitem__(self, row: int) -> NDArray[Any]:
        start, length, _ = self.spans[row].item()
        return self.entries[start : start + length]

    def compute_row_indices(self) -> NDArray[np.int64]:
        """Compute the row of each entry. The array must come from `pack_rows` without padding."""
        return np.repeat(np.arange(len(self.spans)), self.spans["length"])

    def reserve_capacity(self, rows: NDArray[Any]) -> None:
        """Reserve one entry per occurrence in `rows`. A row that exceeds its capacity is relocated."""
        rows, added_counts = np.unique(rows, return_counts=True)
        spans = self.spans[rows]
        is_full = spans["length"] + added_counts > spans["capacity"]
        if not is_full.any():
            return
        old_spans, new_spans = spans[is_full], spans[is_full]
        new_spans["capacity"] = old_spans["length"] + np.maximum(
            added_counts[is_full], old_spans["length"] // 2
        )
        new_spans["start"] = self.allocated_count + _compute_offsets(new_spans["capacity"])
        self.allocated_count += int(new_spans["capacity"].sum())
        self.entries = ensure_capacity(self.entries, self.allocated_count)
        _copy_spans(self.entries, old_spans, self.entries, new_spans)
        self.spans[rows[is_full]] = new_spans

    def append_entries(self, rows: NDArray[Any], entries: NDArray[Any]) -> None:
        """Append each of `entries` to the corresponding element of `rows`, in order."""
        self.reserve_capacity(rows)
        unique_rows, counts = np.unique(rows, return_counts=True)
        ends = self.spans["start"][unique_rows] + self.spans["length"][unique_rows]
        self.entries[_expand_spans(ends, counts)] = entries[np.argsort(rows, kind="stable")]
        self.spans["length"][unique_rows] += counts

    def pack_rows(self, rows: Any = slice(None), *, padding_ratio: float = 0) -> Self:
        """Copy `rows` without removed entries, padding each by the fraction `padding_ratio` of its length."""
        old_spans = self.spans[rows]
        spans = old_spans.copy()
        spans["capacity"] = np.ceil(old_spans["length"] * (1 + padding_ratio))
        spans["start"] = _compute_offsets(spans["capacity"])
        entries = np.zeros(spans["capacity"].sum(), self.entries.dtype)
        _copy_spans(self.entries, old_spans, entries, spans)
        return type(self)(spans, entries, len(entries))
