import subprocess
import sys
from contextlib import contextmanager

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import CENTRE, build_visits, get_recommended_places

import sojourn
from sojourn.recommenders.learning.training_config import TrainingConfig
from sojourn.recommenders.next_place.blend import BlendModel
from sojourn.recommenders.next_place.sstp.model import SstpModel

SMALL_SETTINGS = {"dimension": 6, "length": 20, "epochs": 3}


@pytest.fixture
def workspace(empty_workspace, simulated_city):
    empty_workspace.add_places(simulated_city.places)
    empty_workspace.add_visits(simulated_city.visits.sort("time").head(1200))
    return empty_workspace


def train_and_list_epochs(workspace, interrupt_epoch=None, **options):
    """Train SSTP, and return the epoch numbers from its progress labels."""
    epoch_numbers = []

    @contextmanager
    def track_progress(label, total):
        if label.startswith("Training SSTP"):
            epoch_numbers.append(int(label.split()[3]))
            if epoch_numbers[-1] == interrupt_epoch:
                raise KeyboardInterrupt
        yield lambda amount: None

    with sojourn.show_progress(track_progress):
        workspace.train("next", model="sstp", **SMALL_SETTINGS | options)
    return epoch_numbers


def test_an_interrupted_run_resumes_and_equals_an_uninterrupted_run(workspace):
    assert train_and_list_epochs(workspace) == [1, 2, 3]
    uninterrupted_predictions = workspace.next_places_for_all()
    with pytest.raises(KeyboardInterrupt):
        train_and_list_epochs(workspace, interrupt_epoch=3)
    assert train_and_list_epochs(workspace) == [3]
    assert_frame_equal(workspace.next_places_for_all(), uninterrupted_predictions, check_exact=True)
    assert train_and_list_epochs(workspace, seed=1) == [1, 2, 3]
    assert not workspace.next_places_for_all().equals(uninterrupted_predictions)


def test_training_stops_early_and_keeps_its_best_epoch(workspace):
    epoch_count = len(train_and_list_epochs(workspace, epochs=100, learning_rate=0.1, patience=1))
    early_stopped_predictions = workspace.next_places_for_all()
    assert epoch_count < 100
    train_and_list_epochs(workspace, epochs=epoch_count - 1, learning_rate=0.1, patience=1)
    assert_frame_equal(workspace.next_places_for_all(), early_stopped_predictions, check_exact=True)


def test_the_papers_preset_ignores_the_time_and_still_recommends_a_new_place(workspace):
    train_and_list_epochs(workspace, preset="paper")
    workspace.add_visits(build_visits("1", ["pop-up"] * 12, lat=CENTRE[0], lon=CENTRE[1]))
    assert "pop-up" in get_recommended_places(workspace, "1", k=3)
    results = [
        workspace.next_places("1", at=at)["probability"] for at in ("2025-05-05 08:00", "2025-05-10 22:00")
    ]
    assert results[0].equals(results[1])


def test_blend_weights_are_fitted_on_visits_held_out_from_sstp(workspace, monkeypatch):
    visit_index, training_sizes, query_visit_counts = workspace._runtime.copy_index(), [], []
    fit, compute_probabilities = SstpModel.fit, SstpModel.compute_probabilities
    monkeypatch.setattr(
        SstpModel,
        "fit",
        lambda visit_index, visit_log, config: (
            training_sizes.append(len(visit_log)) or fit(visit_index, visit_log, config)
        ),
    )
    monkeypatch.setattr(
        SstpModel,
        "compute_probabilities",
        lambda self, index_arrays, query: (
            query_visit_counts.append(index_arrays.visit_spans["length"].sum())
            or compute_probabilities(self, index_arrays, query)
        ),
    )
    blend = BlendModel.fit(visit_index, visit_index.get_visit_log(), TrainingConfig(settings=SMALL_SETTINGS))
    assert training_sizes == [1056, 1200]
    assert (
        sum(visit_count >= 1056 for visit_count in query_visit_counts) > 0.9 * len(query_visit_counts) > 100
    )
    assert blend.weights[..., 1].max() > 0.05


def test_ablation_sweep_and_sparsity_evaluations_label_every_variant(workspace):
    options = {"settings": SMALL_SETTINGS | {"epochs": 1}, "max_targets": 5}
    ablation_evaluation = workspace.evaluate("next", ablations=True, sweep={"length": [5]}, **options)
    models = ablation_evaluation.metrics["model"].unique(maintain_order=True)
    assert [name.split()[0] for name in models[:10]] == [
        "sstp",
        "SGSP",
        "SGLP",
        "SLSP",
        "GLSP",
        "OLP",
        "OShP",
        "OGP",
        "OSoP",
        "sstp,",
    ]
    top_1_calibration = ablation_evaluation.calibration.filter(
        pl.col("model").is_in(models[:10].implode()), offers="first place", mode="at"
    )
    assert top_1_calibration["predicted"].n_unique() == 10
    sparsity_evaluation = workspace.evaluate("next", sparsity=True, **options)
    assert {"sstp", "sstp, half", "markov, half"} < set(sparsity_evaluation.metrics["model"])
    assert 400 < sparsity_evaluation.steps.filter(step="of 50% of the users")["rows"].item() < 800


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "big"}, "`preset` must be one of default, paper, not 'big'"),
        ({"dimension": "wide"}, "`dimension` must be a whole number"),
        ({"dropout": 1}, "`dropout` must be from 0 to 0.9"),
        ({"device": "tpu"}, "no device 'tpu'"),
        (
            dict.fromkeys(["long_term", "short_term", "geography", "social"], "off"),
            "at least one of its components",
        ),
    ],
)
def test_invalid_settings_raise_input_error(workspace, options, message):
    with pytest.raises(sojourn.InputError, match=message):
        workspace.train(model="sstp", **options)


def test_without_pytorch_the_error_gives_the_install_command(workspace, tmp_path):
    program = "import sys; sys.modules['torch'] = None; from sojourn.cli import main; main()"
    command = [sys.executable, "-c", program, "train", "-w", tmp_path / "empty", "--model", "sstp"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert (
        result.stderr.splitlines()[-1]
        == "Error: The model 'sstp' needs PyTorch. In Sojourn's directory, run: pip install '.[neural]'"
    )
