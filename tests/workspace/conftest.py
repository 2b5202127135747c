import shutil

import pytest

import sojourn


@pytest.fixture(scope="session")
def all_tasks_template(tmp_path_factory):
    """A workspace with check-ins, fixes, feedback and a model for each task. Tests use copies of it."""
    directory = tmp_path_factory.mktemp("all_tasks") / "workspace"
    with sojourn.open(directory) as workspace:
        workspace.add(sojourn.simulate_city(people=12, phones=1, days=20, venues=80))
        workspace.train("next")
        workspace.train("services", model="congenial")
        workspace.train("pins", model="decay")
        workspace.give_feedback("1", workspace.next_services("1")["category"][0], accepted=True)
    return directory


@pytest.fixture
def all_tasks_directory(all_tasks_template, tmp_path):
    return shutil.copytree(all_tasks_template, tmp_path / "workspace")


@pytest.fixture
def workspace(all_tasks_directory):
    with sojourn.open(all_tasks_directory) as workspace:
        yield workspace
