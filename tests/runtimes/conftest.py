import os
import sys
from unittest import mock

import pytest

from orchestrator.model.built_in import BUILT_IN, TELEMETRY_OFF
from orchestrator.model.trials import Backend, CaseRef, Stage, Trial

os.environ.update(TELEMETRY_OFF)


@pytest.fixture(scope="session")
def _quick_exports():
    from orchestrator.worker.compilers.onnxruntime import private

    private.remember_repeated_work()


@pytest.fixture
def judged(tmp_path, monkeypatch, _quick_exports):
    """One test in this very process: a case's text and a built-in compiler in, a report out."""
    from orchestrator.worker import trial
    from orchestrator.worker.journal import Journal

    def judged(text, compiler, stages=None, backend=None, **settings):
        (tmp_path / "subject.py").write_text(text)
        stages = (
            Stage(x) if isinstance(x, str) else x for x in stages or BUILT_IN[compiler].stages
        )
        backend = Backend(compiler, tuple(stages), **backend or {})
        test = Trial(str(tmp_path), CaseRef("python", "subject.py"), backend, **settings)
        folder = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        folder.mkdir()
        return trial.run_probe(test, Journal(folder))

    monkeypatch.chdir(tmp_path)
    with mock.patch.object(sys, "dont_write_bytecode", True):
        yield judged
