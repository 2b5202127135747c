"""Fixtures that run the storage tests on both SQLite and PostgreSQL."""

import itertools

import pytest

import sojourn


@pytest.fixture(params=["sqlite", "postgresql"])
def create_location(request, tmp_path):
    if request.param == "postgresql":
        with request.getfixturevalue("postgres_server").open_database_factory() as create_database:
            yield create_database
    else:
        counter = itertools.count()
        yield lambda: tmp_path / f"workspace-{next(counter)}"


@pytest.fixture
def empty_location(create_location):
    return create_location()


@pytest.fixture
def empty_workspace(empty_location):
    with sojourn.open(empty_location) as workspace:
        yield workspace


@pytest.fixture
def location(trained_template_directory, create_location):
    """Return the location of a copy of the trained workspace."""
    with sojourn.open(trained_template_directory) as workspace:
        workspace.backup(copy := create_location())
    return copy


@pytest.fixture
def trained_workspace(location):
    with sojourn.open(location) as workspace:
        yield workspace
