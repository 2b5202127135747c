"""Every public function and method rejects an unknown keyword with an `InputError`."""

import inspect
import pickle
import re
from pathlib import Path
from typing import TypedDict, Unpack

import pytest

import sojourn
from sojourn.core.keywords import validate_keywords
from sojourn.evaluation.forecast import ForecastEvaluation
from sojourn.evaluation.next_category import ServicesEvaluation
from sojourn.evaluation.pins import PinsEvaluation
from sojourn.execution.partitioned_table import Parts
from sojourn.storage.api_keys import Keys
from sojourn.timeseries.activity.events import Events
from sojourn.workspace.retention import Retention

RETURNED_CLASSES = [Events, Keys, Retention, Parts, ForecastEvaluation, PinsEvaluation, ServicesEvaluation]


def find_public_callables():
    exported = [getattr(sojourn, name) for name in sojourn.__all__ if not name.endswith("Error")]
    for target in exported + RETURNED_CLASSES:
        yield target.__name__, target
        if inspect.isclass(target):
            for name, method in inspect.getmembers(target, inspect.isroutine):
                if not name.startswith("_"):
                    yield f"{target.__name__}.{name}", method


PUBLIC_CALLABLES = dict(find_public_callables())


def test_the_tested_callables_include_all_documented_ones():
    reference = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
    documented = {
        *re.findall(r"(?m)^#+ (\w+\.\w+)$", reference),
        *re.findall(r"(?m)^`sojourn\.(\w+)\(", reference),
    }
    assert len(documented) > 50
    assert documented <= PUBLIC_CALLABLES.keys()


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_an_unknown_keyword_is_named_with_the_closest_parameter(name):
    function = PUBLIC_CALLABLES[name]
    with pytest.raises(sojourn.InputError, match=rf"^{name}\(\) has no parameter 'zzz'") as raised:
        function(zzz=1)
    assert raised.value.field == "zzz"
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self" and parameter.kind not in (
            parameter.VAR_POSITIONAL,
            parameter.VAR_KEYWORD,
        ):
            with pytest.raises(sojourn.InputError, match=f"Did you mean '{parameter.name}'"):
                function(**{f"{parameter.name}x": 1})


@pytest.mark.parametrize(
    ("name", "keyword", "expected"),
    [
        ("read", "time_zone", "timezone"),
        ("detect_stays", "radius", "radius_m"),
        ("detect_movement", "colums", "columns"),
        ("Workspace.next_place_rows", "only_new", "new_only"),
        ("Workspace.pins", "limits", "limit"),
        ("Workspace.activity", "evry", "every"),
        ("Workspace.train", "epoch", "epochs"),
        ("Workspace.train", "windw", "window"),
        ("Workspace.evaluate", "model", "models"),
        ("Workspace.evaluate", "test_size", "test_share"),
        ("Workspace.evaluate", "lags", "lag"),
    ],
)
def test_variadic_options_are_suggested(name, keyword, expected):
    with pytest.raises(sojourn.InputError, match=f"'{keyword}'. Did you mean '{expected}'"):
        PUBLIC_CALLABLES[name](**{keyword: 1})


@pytest.mark.parametrize(("task", "keyword"), [("next", "lag"), ("services", "models"), ("pins", "split")])
def test_an_option_of_another_task_is_rejected(task, keyword, empty_workspace):
    with pytest.raises(sojourn.InputError, match=f"no (parameter|setting) '{keyword}'"):
        empty_workspace.evaluate(task, **{keyword: 1})


def test_a_type_error_inside_the_function_is_not_masked():
    @validate_keywords
    def call_incorrectly(*, count):
        return len([], count=count)

    with pytest.raises(TypeError, match="keyword"):
        call_incorrectly(count=1)


class BaseOptions(TypedDict):
    count: int


class DerivedOptions(BaseOptions, total=False):
    label: str


def test_valid_keywords_and_inherited_options_are_passed_on():
    @validate_keywords
    def get_arguments(first, *, second, **options: Unpack[DerivedOptions]):
        return first, second, options

    assert get_arguments(1, second=2, count=3, label="a") == (1, 2, {"count": 3, "label": "a"})


def test_decorated_objects_can_be_pickled():
    for original in (sojourn.detect_stays, sojourn.Cluster("127.0.0.1:1", wait="1min")):
        assert pickle.loads(pickle.dumps(original)) == original
