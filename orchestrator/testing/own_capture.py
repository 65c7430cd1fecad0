"""Capture in this very process, with its verdicts handed over a stretch at a time."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.machines.machine import Machine
from orchestrator.model import recording as files
from orchestrator.model.evidence import Attempt
from orchestrator.model.recording import Settings, Subject, Verdict
from orchestrator.model.reports import Failure, Report, Signature
from orchestrator.model.tests import Test
from orchestrator.model.trials import Trial
from orchestrator.producers.capture.command import STARTUP
from orchestrator.producers.capture.judging import Judgement, Judging
from orchestrator.producers.capture.recording import Calls, Recording
from orchestrator.testing.settings import ENVIRONMENT, SUITE, pipeline_of, trial_of

KEYS = {"compiler": "inductor"}


class CallsSoFar(dict[Subject, Calls]):
    """A subject that was handed over may be called again, as in a teardown."""

    def __missing__(self, subject: Subject) -> Calls:
        return self.setdefault(subject, Calls(subject.function, subject.function, [subject]))


class AsSeen(Judging):
    """A failure is told as the program showed it, and no case of it is compiled again."""

    def _pursued(self, failed: list[Verdict], seen: Attempt) -> Judgement:
        return Judgement(seen)

    def _plainest(self, found: Judgement) -> Judgement:
        return found


class OwnCapture:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="regress-"))
        self.recording = Recording(self.folder / "calls", Settings(), calls=CallsSoFar())
        self.pid = os.getpid()
        self.machine: Machine | None = None
        os.environ[files.FOLDER_VARIABLE] = str(self.recording.folder)
        self._start_recorder()

    @contextmanager
    def with_children(self) -> Iterator[None]:
        """Each Python that is started in here is captured too."""
        before = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = ours = os.pathsep.join(filter(None, [str(STARTUP), before]))
        try:
            yield
        finally:
            if os.environ.get("PYTHONPATH") == ours:
                del os.environ["PYTHONPATH"]
                os.environ.update({"PYTHONPATH": before} if before is not None else {})

    def reports(self) -> dict[str, Report]:
        """Of all calls since it was last asked, by what was compiled."""
        recording = self.recording
        self._finish_calls()
        recording.wait_for_twins()
        self._finish_calls()
        (recording.folder / files.ENDED).unlink()
        calls, recording.calls = list(recording.calls.values()), CallsSoFar()
        found = {x.name: self._report_of(x) for x in calls}
        if fault := recording.fault:
            found["regress"] = Report(Failure(Signature("infrastructure", None, fault), fault))
            recording.fault = None
            for twin in (recording.folder / files.TWINS).iterdir():
                shutil.rmtree(twin, ignore_errors=True)
        return found

    def close(self) -> None:
        if os.getpid() == self.pid:
            self._finish_calls()
            if self.machine:
                self.machine.close()
            os.environ.pop(files.FOLDER_VARIABLE, None)
            shutil.rmtree(self.folder, ignore_errors=True)

    def _start_recorder(self) -> None:
        """As a captured command's start does, so that torch is imported only when the tests do."""
        spec = importlib.util.spec_from_file_location("regress_start", STARTUP / "sitecustomize.py")
        assert spec and spec.loader
        sys.modules[spec.name] = start = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(start)
        for name, interceptor in start.WATCHED.items():
            if name in sys.modules:
                start.hook(interceptor, sys.modules[name])

    def _finish_calls(self) -> None:
        session: Any = sys.modules.get(f"{files.ALIAS}.worker.recording.session")
        if session:
            session.current().finish()

    def _report_of(self, calls: Calls) -> Report:
        return AsSeen(calls, self.recording, self._trial, self._run, {}).judge().attempt.report

    @cached_property
    def _trial(self) -> Trial:
        return trial_of(KEYS)

    def _run(self, trial: Trial) -> Attempt:
        """A graph that no call settled is judged as a case, on a server."""
        self.machine = self.machine or Machine(pipeline_of(KEYS, self.folder, None), lambda _: None)
        return self.machine.attempt(Test(SUITE, "", KEYS["compiler"], ENVIRONMENT, trial))
