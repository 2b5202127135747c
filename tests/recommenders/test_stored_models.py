"""Storage, erasure and concurrent queries, for every registered model."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from counts import SHORT_BUDGET
from support import NEXT_PLACE_MODELS, build_visits, execute_sql, read_stored_bytes

import sojourn
from sojourn.core.artifacts import (
    FORMAT_VERSION,
    decode_artifact,
    encode_text,
    from_json_array,
    to_json_array,
)
from sojourn.index.vocabulary import compute_id_hashes
from sojourn.recommenders.migration import migrate_model_artifact
from sojourn.recommenders.next_place.ranker import INSUFFICIENT_DATA_NOTE
from sojourn.recommenders.pins.recommender import DEFAULT_RULE_NOTE
from sojourn.recommenders.registry import TASK_NAMES, list_model_names
from sojourn.storage import models
from sojourn.storage.database import Database
from sojourn.timeseries.forecast.model_file import _compute_checksum, read_model_file

ALL_MODELS = [(task, name) for task in TASK_NAMES for name in list_model_names(task)]
QUERY_METHODS = {"next": "next_places", "services": "next_services", "pins": "pins"}
ERASED_IDS = {"user": "2", "place": "home-2"}
# The array names of each model in format 1, with the content of JSON arrays. Never regenerate this file.
FORMAT_1_NAMES = json.loads((Path(__file__).parents[1] / "storage/format_1/stored_names.json").read_text())


def read_artifacts(directory):
    with closing(Database(directory, create=False)) as database, database.begin_read() as connection:
        return {
            (version.task, version.model): models.read_artifact(connection, version.version)
            for version in models.list_versions(connection)
        }


def activate_model(workspace, task, model_name):
    """Activate the model, and return the method that queries it."""
    workspace.activate(next(v.version for v in workspace.models() if (v.task, v.model) == (task, model_name)))
    return getattr(workspace, QUERY_METHODS[task])


@pytest.fixture(scope="module")
def original_directory(trained_template_directory, tmp_path_factory):
    directory = shutil.copytree(trained_template_directory, tmp_path_factory.mktemp("original") / "city")
    with sojourn.open(directory) as workspace, pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("sojourn.recommenders.next_category.ranker.MIN_SCORER_TRAINING_VISITS", 200)
        for task, model_name in ALL_MODELS:
            if task != "next" or model_name not in NEXT_PLACE_MODELS:
                assert workspace.train(task, model=model_name).models[0].note is None
    return directory


@pytest.fixture(scope="module")
def erased_directory(original_directory, tmp_path_factory):
    """A copy from which a process without PyTorch has erased one user."""
    directory = shutil.copytree(original_directory, tmp_path_factory.mktemp("erased") / "city")
    script = """
import sys
sys.modules["torch"] = None
import sojourn
with sojourn.open(sys.argv[1]) as workspace:
    workspace.forget(sys.argv[2])
"""
    subprocess.run([sys.executable, "-c", script, directory, ERASED_IDS["user"]], check=True)
    return directory


@pytest.fixture(scope="module")
def original_artifacts(original_directory):
    return read_artifacts(original_directory)


@pytest.fixture(scope="module")
def erased_artifacts(erased_directory):
    return read_artifacts(erased_directory)


@pytest.fixture(scope="module")
def erased_workspace(erased_directory):
    with sojourn.open(erased_directory) as workspace:
        yield workspace


@pytest.mark.parametrize(("task", "model_name"), ALL_MODELS)
def test_erasure_leaves_no_id_or_row_and_the_model_recommends(
    task, model_name, original_artifacts, erased_artifacts, erased_workspace
):
    original, erased = original_artifacts[task, model_name], erased_artifacts[task, model_name]
    id_hashes = {entity: compute_id_hashes([name]) for entity, name in ERASED_IDS.items()}
    assert erased.arrays.keys() == original.arrays.keys()
    for name, (values, entity, _) in erased.arrays.items():
        assert not any(id_hash.tobytes() in values.tobytes() for id_hash in id_hashes.values()), name
        if entity:
            original_ids, remaining_ids = original.get_row_ids(name), erased.get_row_ids(name)
            original_values = original.arrays[name].values
            assert len(original_values) - len(values) == len(original_ids) - len(remaining_ids), name
            if entity == "user":
                assert set(original_ids) - set(remaining_ids) == set(id_hashes["user"]), name
            if task == "next":  # The other tasks also renumber or recount the remaining rows.
                remaining_rows = original_values[-len(original_ids) :][np.isin(original_ids, remaining_ids)]
                np.testing.assert_array_equal(values[-len(remaining_ids) :], remaining_rows)
    assert len(activate_model(erased_workspace, task, model_name)("1"))


@pytest.mark.parametrize(("task", "model_name"), ALL_MODELS)
def test_concurrent_results_equal_serial_results(task, model_name, erased_workspace):
    query, users = activate_model(erased_workspace, task, model_name), ["1", "3", "4", "5"] * 3
    with ThreadPoolExecutor(2) as pool:
        results = [table.rows() for table in pool.map(query, users)]
    assert results == [query(user).rows() for user in users]


def test_erasure_deletes_an_artifact_of_a_later_format(empty_workspace, tmp_path):
    for user in ("ana", "ben"):
        empty_workspace.add_visits(build_visits(user, ["cafe", "park"], category="Bar"))
    empty_workspace.train("services", model="cosine")
    artifact = read_artifacts(tmp_path / "empty")["services", "cosine"]
    with (
        closing(Database(tmp_path / "empty", create=False)) as database,
        database.begin_write() as connection,
    ):
        models.write_artifact(connection, 1, artifact._replace(format_version=FORMAT_VERSION + 1))
    empty_workspace.forget("ana")
    assert execute_sql(tmp_path / "empty", "SELECT name FROM files WHERE name LIKE 'model/%'") == []
    assert compute_id_hashes(["ana"]).tobytes() not in read_stored_bytes(tmp_path / "empty")


def build_format_1_arrays(key):
    entry = FORMAT_1_NAMES[key]
    arrays = dict.fromkeys(entry["arrays"].split(), np.zeros(1))
    return arrays | {name: to_json_array(value) for name, value in entry["json"].items()}


def list_keys(value, path=""):
    if not isinstance(value, dict):
        return {path}
    return {path}.union(*(list_keys(child, f"{path}.{key}") for key, child in value.items()))


def describe_names(artifact):
    shapes = {
        name: from_json_array(values)
        for name, values in artifact.get_values().items()
        if name.endswith("/shape")
    }
    return {
        "arrays": {name: (array.row_entity, array.is_id_array) for name, array in artifact.arrays.items()},
        "metadata": list_keys(artifact.metadata | shapes),
        "features": {key: names for key, names in artifact.metadata.items() if key.endswith("feature_names")},
    }


@pytest.mark.parametrize(
    ("task", "model_name"), [key.split() for key in FORMAT_1_NAMES if key.split()[0] in TASK_NAMES]
)
def test_format_1_migrates_to_the_current_stored_names(task, model_name, original_artifacts):
    """If this fails after a rename, add the rename to the package's `renames.py`."""
    artifact = decode_artifact(build_format_1_arrays(f"{task} {model_name}"))
    migrated = migrate_model_artifact(artifact, task, model_name, training_day=0)
    assert describe_names(migrated) == describe_names(original_artifacts[task, model_name])


@pytest.mark.parametrize("model_name", ["boosted", "stgwnn"])
def test_a_format_1_forecaster_migrates_to_the_current_stored_names(model_name, tmp_path):
    arrays = build_format_1_arrays(f"forecast {model_name}")
    safetensors.numpy.save_file(arrays | {"sha256": encode_text(_compute_checksum(arrays))}, tmp_path / "old")
    series = {
        "node": ["a"] * 80 + ["b"] * 80,
        "time": [*range(80)] * 2,
        "value": [step % 5 for step in range(160)],
    }
    sojourn.fit_forecaster(series, 2, model=model_name, budget=SHORT_BUDGET).save(tmp_path / "new")
    assert describe_names(read_model_file(tmp_path / "old")) == describe_names(
        read_model_file(tmp_path / "new")
    )


def test_the_notes_that_mark_stored_fallback_models_are_unchanged():
    assert INSUFFICIENT_DATA_NOTE == "simple model: too little data to train"
    assert DEFAULT_RULE_NOTE == "decay rule with default parameters: too little history to fit"
