"""Take many tests through the gate at once, each step in the order that answers soonest."""

from __future__ import annotations

import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from orchestrator.environments.facts import Environment
from orchestrator.environments.variables import redact
from orchestrator.gate.life import Gate, Step
from orchestrator.gate.scheduler import Rank
from orchestrator.machines.machine import warm_up_for
from orchestrator.machines.servers import Cancelled
from orchestrator.model.errors import InfrastructureError, RegressError
from orchestrator.model.tests import Test
from orchestrator.spec import tables

# Reductions come last: every verdict is in by then, and they get the cores that are idle.
PREPARING, TESTING, OPTIONAL, REDUCING = range(4)

T = TypeVar("T")
K = TypeVar("K")


class Waiting(NamedTuple):
    test: Test
    life: Iterator[Step]


class Queue:
    def __init__(self, gate: Gate, suites: dict[str, tables.Suite]) -> None:
        self.gate, self.suites, self.history = gate, suites, gate.cache.history()
        self.environments: dict[str, Environment | str] = {}  # or why it could not be built
        self.suite_started: dict[str, float] = {}

    def submit(self, tests: Sequence[Test]) -> None:
        self.gate.judge.expect(tests)
        for name, group in _grouped(tests, lambda test: test.environment).items():
            self._later((PREPARING,), partial(self._prepare, name, group), group)

    def _prepare(self, name: str, tests: list[Test]) -> None:
        gate, to_judge = self.gate, []
        try:
            with gate.doing(f"preparing {name}"):
                self.environments[name] = gate.executor.environment(name)
        except InfrastructureError as error:
            self.environments[name] = str(error)
            raise
        for test in tests:
            if test.broken:
                gate.finish(gate.referee.broken(test, test.broken))
            elif self._advance(waiting := Waiting(test, gate.life_of(test))) is Step.JUDGE:
                to_judge.append(waiting)
        # No server starts for tests that all came from the cache.
        for group in _grouped(to_judge, lambda waiting: warm_up_for(waiting.test)).values():
            self._later((PREPARING,), partial(self._warm_up, group), [x.test for x in group])
            if gate.judge.only_reduces:
                prepare = partial(gate.executor.warm_up, group[0].test, for_scripts=True)
                self._later((PREPARING,), prepare, [])

    def _warm_up(self, group: list[Waiting]) -> None:
        first = group[0].test
        # Which server a captured call needs shows only as it is judged.
        if first.trial.case.kind.is_listed:
            with self.gate.doing(f"warming up {first.backend}"):
                self.gate.executor.warm_up(first)
        for number, waiting in enumerate(group):
            test = waiting.test
            # Last run's failures first, then the slowest; one never seen may be either.
            failed, seconds = self.history.get(test.id, (False, float("inf")))
            rank = (OPTIONAL, number) if test.optional else (TESTING, not failed, -seconds)
            self._later(rank, partial(self._judge_if_due, waiting), [test], test.backend)

    def _judge_if_due(self, waiting: Waiting) -> None:
        test, now = waiting.test, time.monotonic()
        if test.optional:
            spent = now - self.suite_started.setdefault(test.suite, now)
            if spent > (self.suites[test.suite].seconds or 0):
                return
        self._advance(waiting)

    def _advance(self, waiting: Waiting) -> Step | None:
        """Up to the next step that must wait, which is queued if it is a reduction."""
        if (step := next(waiting.life, None)) is Step.REDUCE:
            test = waiting.test
            self._later((REDUCING,), partial(self._advance, waiting), [test], test.backend)
        return step

    def _later(
        self, rank: Rank, work: Callable[[], object], tests: list[Test], backend: str | None = None
    ) -> None:
        def guarded() -> None:
            if fault := fault_in(work):
                for test in tests:
                    if not (test.optional and len(tests) > 1):
                        self.gate.finish(self.gate.referee.broken(test, fault))

        self.gate.scheduler.submit(rank, guarded, backend)


def fault_in(work: Callable[[], object]) -> str | None:
    """Whatever goes wrong in `work`, for an error of its tests. It must never be a pass."""
    try:
        work()
    except Cancelled:
        pass
    except (RegressError, OSError) as error:
        return redact(str(error))
    except Exception as error:
        return redact(f"regress itself broke: {error!r}\n{traceback.format_exc()}")
    return None


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
