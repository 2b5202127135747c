"""A model is one class and one registry entry."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import build_visits, execute_sql

import sojourn
from sojourn.recommenders.registry import ERASE_ROWS, TASK_SPECS, ModelSpec

CONTRIBUTING = Path(__file__).parents[2] / "CONTRIBUTING.md"


@pytest.fixture
def example_spec(tmp_path, monkeypatch):
    """Register the example model of the contributing guide."""
    section = CONTRIBUTING.read_text().partition("## Adding a model")[2]
    (tmp_path / "visit_count.py").write_text(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    spec = ModelSpec("visit-count", "visit_count:VisitCountModel", ERASE_ROWS)
    monkeypatch.setitem(
        TASK_SPECS, "next", TASK_SPECS["next"]._replace(models=[*TASK_SPECS["next"].models, spec])
    )
    return spec


def test_a_registered_model_is_trained_queried_and_evaluated(example_spec, empty_workspace, simulated_city):
    empty_workspace.add(simulated_city)
    [version] = empty_workspace.train(model="visit-count").models
    assert (version.task, version.model, version.active) == ("next", "visit-count", True)
    visit_counts = dict(simulated_city.visits["place"].value_counts().iter_rows())
    counts = [visit_counts[place] for place in empty_workspace.next_places("1")["place"]]
    assert len(counts) == 10
    assert counts == sorted(counts, reverse=True)
    evaluation = empty_workspace.evaluate("next", models=["visit-count"], max_targets=20)
    assert set(evaluation.metrics["model"]) == {"visit-count", "frequent", "markov", "popular"}
    with pytest.raises(sojourn.InputError, match="no settings"):
        empty_workspace.train(model="visit-count", epochs=1)


def test_erasure_deletes_the_artifact_of_an_unregistered_model(
    example_spec, empty_workspace, tmp_path, caplog
):
    for user in ("ana", "ben"):
        empty_workspace.add_visits(build_visits(user, ["cafe", "park"]))
    empty_workspace.train(model="visit-count")
    empty_workspace.train("next", model="frequent")
    TASK_SPECS["next"].models.remove(example_spec)
    empty_workspace.forget("ana")
    assert execute_sql(tmp_path / "empty", "SELECT name FROM files WHERE name LIKE 'model/%'") == [
        ("model/2",)
    ]
    assert "model version 1 is deleted" in caplog.text
    with pytest.raises(sojourn.WorkspaceError, match="version 1 is damaged or was deleted"):
        empty_workspace.next_places("ben")


def test_listing_the_models_imports_no_numerical_library():
    script = """
import sys
from sojourn.recommenders.registry import TASK_NAMES, list_model_names
print([list_model_names(task)[0] for task in TASK_NAMES], {"numpy", "numba", "polars"} & sys.modules.keys())
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output == "['ranker', 'ranker', 'boosted'] set()\n"
