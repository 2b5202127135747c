"""Each task's evaluation by name."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from sojourn.core.keywords import get_keyword_names
from sojourn.evaluation.next_category import evaluate_next_category
from sojourn.evaluation.next_place import evaluate_next_place
from sojourn.evaluation.pins import evaluate_pins
from sojourn.recommenders.pins.labels import LabelConfig
from sojourn.recommenders.registry import TASK_NAMES

EVALUATORS_BY_TASK: dict[str, Callable[..., Any]] = dict(
    zip(TASK_NAMES, (evaluate_next_place, evaluate_next_category, evaluate_pins), strict=True)
)


def get_option_names() -> list[str]:
    """List the options of all tasks. Each evaluation's first parameter, `visit_index`, is not an option."""
    names = [name for evaluate in EVALUATORS_BY_TASK.values() for name in get_keyword_names(evaluate)[1:]]
    return [*names, *(setting.name for setting in fields(LabelConfig))]
