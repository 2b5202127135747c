"""Which model versions become active."""

import json

import pytest
from support import build_visits, execute_sql, run_sojourn

import sojourn


def get_active_versions(workspace):
    return [model.version for model in workspace.models() if model.active]


def test_a_fallback_replaces_a_trained_model_only_on_request(trained_workspace, workspace_directory):
    output = run_sojourn("train", "next", "-w", workspace_directory, "--as-of", "2025-01-08").stderr
    assert "not active (it is a fallback, and version 1 is a trained model)" in " ".join(output.split())
    assert get_active_versions(trained_workspace) == [1]
    (forced,) = trained_workspace.train("next", as_of="2025-01-08", activate=True).models
    assert (forced.active, forced.inactive_reason) == (True, None)
    assert trained_workspace.roll_back().version == 1


def test_a_fallback_on_current_data_does_not_replace_a_trained_model(trained_workspace, simulated_city):
    trained_workspace.delete_visits(simulated_city.visits.sort("time").head(-500))
    (fallback,) = trained_workspace.train("next").models
    assert "fallback" in fallback.inactive_reason
    assert get_active_versions(trained_workspace) == [1]


def test_a_backdated_model_does_not_replace_one_trained_on_more_recent_data(empty_workspace, simulated_city):
    def train_model(as_of):
        return empty_workspace.train("next", model="frequent", as_of=as_of).models[0]

    empty_workspace.add(simulated_city)
    assert [train_model(as_of).active for as_of in ("2025-02-01", "2025-02-01", "2025-03-01", None)] == [
        True
    ] * 4
    assert train_model("2025-03-31").active
    backdated = train_model("2025-03-30")
    assert backdated.inactive_reason == "as_of=2025-03-30, and version 5 was trained on more recent data"
    assert get_active_versions(empty_workspace) == [5]
    assert empty_workspace.activate(backdated.version).inactive_reason is None


def test_a_model_stored_without_as_of_counts_as_trained_on_all_data(empty_workspace, tmp_path):
    empty_workspace.add_visits(build_visits("a", ["cafe"] * 20))
    empty_workspace.train("next")
    execute_sql(
        tmp_path / "empty", "UPDATE models SET details = :text", text=json.dumps({"visits": 20, "note": None})
    )
    assert empty_workspace.models()[0].as_of is None
    execute_sql(tmp_path / "empty", "UPDATE models SET model = 'frequent'")
    assert not empty_workspace.train("next", model="frequent", as_of="2025-04-02").models[0].active
    assert empty_workspace.train("next", model="frequent").models[0].active


@pytest.mark.parametrize("operation", [lambda workspace: workspace.activate(1), sojourn.Workspace.roll_back])
def test_a_version_that_cannot_load_is_not_activated(trained_workspace, monkeypatch, operation):
    trained_workspace.activate(2)
    monkeypatch.setattr("sojourn.recommenders.next_place.ranker.FEATURE_NAMES", ["renamed"])
    with pytest.raises(sojourn.WorkspaceError, match=r"version 1 cannot be loaded.*other features"):
        operation(trained_workspace)
    assert get_active_versions(trained_workspace) == [2]
    assert len(trained_workspace.next_places("1")) == 10
