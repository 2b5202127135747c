import shutil

import pytest
from serving import start_server

import sojourn


@pytest.fixture(scope="package")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template") / "city"
    with sojourn.open(directory) as workspace:
        workspace.add(sojourn.simulate_city(people=25, phones=2, days=21, venues=150))
        workspace.train()
    return directory


@pytest.fixture(scope="module")
def workspace_directory(template_directory, tmp_path_factory):
    """Copy the workspace once per module. A module's tests share it, so each writes its own user ids."""
    return shutil.copytree(template_directory, tmp_path_factory.mktemp("server") / "city")


@pytest.fixture(scope="module")
def server(workspace_directory):
    with start_server(workspace_directory) as running_server:
        yield running_server


@pytest.fixture(scope="module")
def workspace(workspace_directory, server):
    with sojourn.open(workspace_directory) as open_workspace:
        yield open_workspace


@pytest.fixture
def operator(server):
    with server.create_client() as client:
        yield client
