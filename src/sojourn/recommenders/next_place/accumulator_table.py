"""Fixed-size hash tables in which one query accumulates its statistics."""

from collections.abc import MutableSequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from sojourn.core.jit import jit_helper

MAX_RECORDS = 4096  # Exceeds the sum of the limits of all sources that one query reads.
SLOT_COUNT = 2 * MAX_RECORDS


class KeyedRecord(Protocol):
    id: int


class AccumulatorTable[Record: KeyedRecord](NamedTuple):
    """A hash table of records by `id`. Record 0 stays zero and represents every absent key."""

    slots: NDArray[np.int16]  # The last element is the number of records in use.
    records: MutableSequence[Record]  # A structured array.


def create_accumulator_table(record_dtype: np.dtype[Any]) -> AccumulatorTable[Any]:
    return AccumulatorTable(
        np.zeros(SLOT_COUNT + 1, np.int16), cast(Any, np.zeros(MAX_RECORDS, record_dtype))
    )


@jit_helper
def clear_table(table: AccumulatorTable[Any]) -> None:
    for slot in range(len(table.slots)):
        table.slots[slot] = 0


@jit_helper
def _find_slot(slots: NDArray[np.int16], records: MutableSequence[Any], key: int) -> int:
    slot = (key * 0x9E3779B1 >> 13) & (SLOT_COUNT - 1)
    while slots[slot] and records[slots[slot]].id != key:
        slot = (slot + 1) & (SLOT_COUNT - 1)
    return slot


@jit_helper
def get_record[Record: KeyedRecord](table: AccumulatorTable[Record], key: int) -> Record:
    """Return the record of `key`, or the shared zero record. The caller must not modify it."""
    return table.records[int(table.slots[_find_slot(table.slots, table.records, key)])]


@jit_helper
def get_or_insert_record[Record: KeyedRecord](table: AccumulatorTable[Record], key: int) -> Record:
    """Return the writable record of `key`, inserting a zero record if it is absent."""
    slots, records = table
    slot = _find_slot(slots, records, key)
    if not slots[slot]:
        slots[SLOT_COUNT] += 1
        slots[slot] = slots[SLOT_COUNT]
        records[slots[slot]] = records[0]
        records[slots[slot]].id = key
    return records[int(slots[slot])]


@jit_helper
def get_records[Record: KeyedRecord](table: AccumulatorTable[Record]) -> MutableSequence[Record]:
    return table.records[1 : 1 + table.slots[SLOT_COUNT]]
