import shutil
from pathlib import Path

import pytest
from support import Project

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def programs(project):
    shutil.copytree(PROGRAMS, project.root, dirs_exist_ok=True)
    return project


@pytest.fixture(scope="module")
def shared_programs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    shutil.copytree(PROGRAMS, project.root, dirs_exist_ok=True)
    return project
