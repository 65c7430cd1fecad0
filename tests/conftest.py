import pytest
from support import Project
from warm import WarmProject, close_servers


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For a module whose tests all read one run, since a worker takes seconds to start."""
    return Project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="session")
def _servers():
    yield
    close_servers()


@pytest.fixture
def warm(tmp_path, _servers):
    return WarmProject(tmp_path / "project")


@pytest.fixture(scope="module")
def shared_warm(tmp_path_factory, _servers):
    return WarmProject(tmp_path_factory.mktemp("project"))
