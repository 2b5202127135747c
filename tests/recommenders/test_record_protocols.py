"""Kernels read structured records, which mypy knows only through their protocols."""

from typing import get_type_hints

import numpy as np
import pytest
from numpy.typing import NDArray

from sojourn.core import geo, top_k
from sojourn.index import index_arrays, ragged_array
from sojourn.recommenders.next_category import explanations as category_explanations
from sojourn.recommenders.next_category import features as category_features
from sojourn.recommenders.next_place import explanations, query, replay, statistics_records
from sojourn.recommenders.pins import daily_interactions, window_statistics

MODULES = [
    top_k,
    index_arrays,
    ragged_array,
    query,
    replay,
    statistics_records,
    explanations,
    category_explanations,
    category_features,
    daily_interactions,
    window_statistics,
]
PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float}
DTYPES = [
    pytest.param(module, name, id=f"{module.__name__}.{name}")
    for module in MODULES
    for name in vars(module)
    if name.endswith("_DTYPE")
    and (module, name) not in {(replay, "QUERY_DTYPE"), (category_features, "TOP_K_ENTRY_DTYPE")}
]


def assert_fields_match(protocol, dtype):
    field_types = get_type_hints(protocol)
    assert set(field_types) == set(dtype.names)
    for name, field_type in field_types.items():
        if dtype[name].names:
            assert_fields_match(field_type, dtype[name])
        elif dtype[name].shape:
            assert field_type == NDArray[dtype[name].base.type], name
        else:
            assert field_type is PYTHON_TYPES[dtype[name].kind], name


@pytest.mark.parametrize(("module", "dtype_name"), DTYPES)
def test_each_dtype_has_a_protocol_with_the_same_fields(module, dtype_name):
    protocol_name = dtype_name.removesuffix("_DTYPE").title().replace("_", "") + "Record"
    assert_fields_match(getattr(module, protocol_name), getattr(module, dtype_name))


def test_the_position_protocol_has_the_position_fields():
    assert_fields_match(index_arrays.PositionRecord, np.dtype(geo.POSITION_FIELDS))
