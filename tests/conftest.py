import pytest
from support import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For a module whose tests all read one run, since a worker takes seconds to start."""
    return Project(tmp_path_factory.mktemp("project"))
