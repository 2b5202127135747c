from collections import Counter

import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sojourn.recommenders.next_place import accumulator_table


@numba.njit
def count_keys(table, keys):
    accumulator_table.clear_table(table)
    for key in keys:
        accumulator_table.get_or_insert_record(table, key).count += 1
    return accumulator_table.get_records(table), accumulator_table.get_record(table, -5).count


@given(st.lists(st.integers(0, 30).map(lambda key: key * 2**26) | st.integers(0, 2**31 - 1), max_size=300))
def test_counts_equal_those_of_a_counter(keys):
    table = accumulator_table.create_accumulator_table(np.dtype([("id", "i8"), ("count", "i8")]))
    records, absent_key_count = count_keys(table, np.array(keys, np.int64))
    assert dict(records.tolist()) == Counter(keys)
    assert absent_key_count == 0
