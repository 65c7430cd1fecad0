"""Share each GPU among the tests of all backends that name it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from orchestrator.executors.executor import Attempt, Executor, Finding, ReductionOrder, Wrapper
from orchestrator.planning.plan import Test
from orchestrator.run.scheduler import Pool
from orchestrator.shared.device_names import OUT_OF_MEMORY, gpu_of
from orchestrator.spec.tables import Backend

JOBS_PER_GPU = 4  # each holds a CUDA context, and compiling keeps it off the GPU most of the time


def pools_of(backends: Mapping[str, Backend]) -> list[Pool]:
    """A backend's own `jobs` may raise the limit of its GPU."""
    users: dict[str, dict[str, int]] = {}
    for name, backend in backends.items():
        if gpu := gpu_of(backend.device):
            users.setdefault(gpu, {})[name] = backend.jobs or 0
    return [Pool(frozenset(jobs), max(JOBS_PER_GPU, *jobs.values())) for jobs in users.values()]


class Turns:
    """Many may use a GPU together, or one alone. Nobody new gets on while one waits for that."""

    def __init__(self) -> None:
        self.door, self.changed, self.users = threading.Lock(), threading.Condition(), 0

    @contextmanager
    def together(self) -> Iterator[None]:
        with self.door, self.changed:
            self.users += 1
        try:
            yield
        finally:
            with self.changed:
                self.users -= 1
                self.changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self.door:
            with self.changed:
                self.changed.wait_for(lambda: not self.users)
            yield


class SharingGpus(Wrapper):
    """An executor on which a test that ran out of GPU memory runs again, with the GPU to itself."""

    def __init__(self, executor: Executor) -> None:
        super().__init__(executor)
        self.turns: dict[str, Turns] = {}

    def attempt(self, test: Test, expect_failure: bool = False) -> Attempt:
        with self._turns(test).together():
            attempt = self.executor.attempt(test, expect_failure)
        failure = attempt.report.failure
        if failure and failure.message.startswith(OUT_OF_MEMORY):
            with self._turns(test).alone():
                return self.executor.attempt(test, expect_failure)
        return attempt

    def reduce(self, test: Test, order: ReductionOrder, width: Callable[[], int]) -> Finding:
        with self._turns(test).together():
            return self.executor.reduce(test, order, width)

    def _turns(self, test: Test) -> Turns:
        gpu = gpu_of(test.trial.backend.device)
        return self.turns.setdefault(gpu, Turns()) if gpu else Turns()
