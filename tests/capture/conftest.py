import shutil

import pytest
from support import Project

from capture.recorded import PROGRAMS


@pytest.fixture
def programs(project):
    shutil.copytree(PROGRAMS, project.root, dirs_exist_ok=True)
    return project


@pytest.fixture(scope="module")
def shared_programs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    shutil.copytree(PROGRAMS, project.root, dirs_exist_ok=True)
    return project
