"""A test: what every producer makes, and what the gate takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

from orchestrator.model.bug_ids import digest
from orchestrator.model.evidence import Attempt, Finding, ReductionOrder
from orchestrator.model.trials import Trial

COMMAND = "command"  # the case that stands for a suite's command itself


@dataclass(frozen=True)
class Test:
    __test__ = False  # pytest must not take it for a class of tests
    is_planned: ClassVar[bool] = True  # a merge looks for it in the plan

    suite: str
    case: str
    backend: str
    environment: str
    trial: Trial
    injection: str | None = None
    optional: bool = False  # runs only while its suite's time budget lasts
    broken: str | None = None  # why it cannot run. A source that was not listed has one such test

    @property
    def id(self) -> str:
        plain = f"{self.suite}/{self.case}@{self.backend}"
        return f"{plain}+{self.injection}" if self.injection else plain

    def with_trial(self, **changes: Any) -> Test:
        return replace(self, trial=replace(self.trial, **changes))

    def without_injection(self) -> Test:
        return replace(self.with_trial(fault=None), injection=None)

    def attempt(self, run: Callable[[Test], Attempt]) -> Attempt:
        """`run` takes one trial to a worker. A producer's own kind of test may need several."""
        return run(self)

    def reduce(
        self, order: ReductionOrder, run: Callable[[Test, ReductionOrder], Finding]
    ) -> Finding:
        return run(self, order)


def trial_digest(trial: Trial) -> str:
    return digest(asdict(trial))
