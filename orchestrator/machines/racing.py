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
from orchestrator.model.requests import STAND, STAND_DOWN
from orchestrator.model.tests import Test
from orchestrator.model.trials import Race

LONGEST_STAND = 24 * 3600  # it is told when to go


@contextmanager
def with_stand(test: Test, scratch: Path, attempt: Callable[[Test], Attempt]) -> Iterator[Test]:
    """The test, with a stand in the rival's server that forks a contestant for every round."""
    race = test.trial.race
    if not (race and race.rival):
        yield test
        return
    folder = Path(tempfile.mkdtemp(dir=scratch))
    waiting = replace(test.trial, backend=race.rival.backend, timeout=LONGEST_STAND, memory=None)
    waiting = replace(waiting, race=Race((), race.patience, stand=str(folder)))
    stand = replace(test, environment=race.rival.environment, trial=waiting)
    with ThreadPoolExecutor(1) as thread:
        standing = thread.submit(attempt, stand)
        try:
            while not (folder / STAND).exists():
                if wait([standing], timeout=0.02).done:
                    failure = standing.result().report.failure
                    said = failure.message if failure else "it ended at once"
                    raise InfrastructureError(f"{race.rival.name} cannot be timed: {said}")
            yield replace(test, trial=replace(test.trial, race=replace(race, stand=str(folder))))
        finally:
            (folder / STAND_DOWN).touch()
    shutil.rmtree(folder, ignore_errors=True)
