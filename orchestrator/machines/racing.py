"""Keep a race's rival at hand, on the same machine and in its own environment."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from orchestrator.model.errors import InfrastructureError
from orchestrator.model.evidence import Attempt
from orchestrator.model.requests import RIVAL_SOCKET, RIVAL_STOP
from orchestrator.model.tests import Test
from orchestrator.model.trials import Job

NO_TIME_LIMIT = 24 * 3600  # it is told when to go


@contextmanager
def with_rival(test: Test, scratch: Path, attempt: Callable[[Test], Attempt]) -> Iterator[Test]:
    """The test, with a process in its rival's environment that forks a rival for every round."""
    race = test.trial.race
    if not (race and race.rival):
        yield test
        return
    folder = Path(tempfile.mkdtemp(dir=scratch))
    racing = test.with_trial(race=replace(race, rival_folder=str(folder)))
    server = replace(racing, environment=race.rival.environment).with_trial(
        job=Job.SERVE_RIVAL, backend=race.rival.backend, timeout=NO_TIME_LIMIT, memory=None
    )
    with ThreadPoolExecutor(1) as thread:
        serving = thread.submit(attempt, server)
        try:
            while not (folder / RIVAL_SOCKET).exists():
                if wait([serving], timeout=0.02).done:
                    failure = serving.result().failure
                    said = failure.message if failure else "it ended at once"
                    raise InfrastructureError(f"{race.rival.name} cannot be timed: {said}")
            yield racing
        finally:
            (folder / RIVAL_STOP).touch()
    shutil.rmtree(folder, ignore_errors=True)
