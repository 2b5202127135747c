import os
import shutil

import pytest
from hypothesis import HealthCheck, settings
from postgres import PG_CTL, run_postgres
from support import FAST_TRAINING_SETTINGS, NEXT_PLACE_MODELS

import sojourn

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres_server():
    if not PG_CTL and not os.environ.get("CI"):
        pytest.skip("PostgreSQL is not installed")
    with run_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def simulated_city():
    return sojourn.simulate_city(people=40, venues=300)


@pytest.fixture(scope="session")
def trained_template_directory(simulated_city, tmp_path_factory):
    """Build a read-only template with one version per next-place model, in order. The ranker is active."""
    directory = tmp_path_factory.mktemp("trained") / "city"
    with sojourn.open(directory) as workspace:
        workspace.add(simulated_city)
        for model in NEXT_PLACE_MODELS:
            training = workspace.train("next", model=model, settings=FAST_TRAINING_SETTINGS.get(model))
            assert training.models[0].note is None
    return directory


@pytest.fixture
def workspace_directory(trained_template_directory, tmp_path):
    return shutil.copytree(trained_template_directory, tmp_path / "city")


@pytest.fixture
def trained_workspace(workspace_directory):
    with sojourn.open(workspace_directory) as workspace:
        yield workspace


@pytest.fixture
def empty_workspace(tmp_path):
    with sojourn.open(tmp_path / "empty") as workspace:
        yield workspace
