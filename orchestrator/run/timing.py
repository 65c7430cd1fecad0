"""Give a race the machine to itself."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager

from orchestrator.environments.facts import Environment
from orchestrator.executors.executor import Attempt, Executor, Finding, ReductionOrder, Wrapper
from orchestrator.planning.plan import Test
from orchestrator.run.gpus import Turns


class Quiet(Wrapper):
    """An executor that does nothing else while it times a test, or reduces a slowdown."""

    def __init__(self, executor: Executor) -> None:
        super().__init__(executor)
        self.turns = Turns()

    def environment(self, name: str) -> Environment:
        with self.turns.together():
            return self.executor.environment(name)

    def warm_up(self, test: Test) -> None:
        with self.turns.together():
            self.executor.warm_up(test)

    def attempt(self, test: Test, expect_failure: bool = False) -> Attempt:
        with self._turn(test):
            return self.executor.attempt(test, expect_failure)

    def reduce(self, test: Test, order: ReductionOrder, width: Callable[[], int]) -> Finding:
        with self._turn(test):
            return self.executor.reduce(test, order, width)

    def _turn(self, test: Test) -> AbstractContextManager[None]:
        return self.turns.alone() if test.trial.race else self.turns.together()
