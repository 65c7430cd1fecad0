import sys
from collections import Counter
from unittest import mock

import pytest
from scripts import Scripts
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


@pytest.fixture
def examine(tmp_path):
    """The judge in this very process: a case's text and a function compiler in, a report out."""
    from orchestrator.model.trials import Backend, CaseRef, Trial
    from orchestrator.worker import trial
    from orchestrator.worker.journal import Journal

    def examine(text, compiler, options=None, promises=None, **settings):
        (tmp_path / "subject.py").write_text(text)
        backend = Backend(compiler, options=options or {}, promises=promises or {})
        test = Trial(str(tmp_path), CaseRef("python", "subject.py"), backend, **settings)
        return trial.run_probe(test, Journal(tmp_path))

    with mock.patch.object(sys, "dont_write_bytecode", True):
        yield examine


@pytest.fixture(scope="module")
def scripts():
    return Scripts()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`sampled(N)` keeps every Nth of a test's parameters for each push, and the rest nightly."""
    seen = Counter()
    for item in items:
        if sampled := item.get_closest_marker("sampled"):
            if seen[item.function] % sampled.args[0]:
                item.add_marker("exhaustive")
            seen[item.function] += 1
