"""The one life of a test, whoever produced it: judge, confirm, reduce, blame and bundle."""

from __future__ import annotations

import enum
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from orchestrator.artifacts.publisher import Publisher
from orchestrator.gate.cache.store import Cache
from orchestrator.gate.judging import Judge
from orchestrator.gate.reductions import Reductions
from orchestrator.gate.scheduler import Scheduler
from orchestrator.gate.verdicts.outcomes import Referee, Verdict
from orchestrator.machines.executor import Executor
from orchestrator.model.errors import InfrastructureError
from orchestrator.model.evidence import Evidence
from orchestrator.model.tests import Test
from orchestrator.reports.terminal import Terminal
from orchestrator.results import Result

Bundle = Callable[[Test, Result, Evidence], Result | None]  # None leaves the result out


class Step(enum.Enum):
    """Work that takes a core. A test waits for its turn before each."""

    JUDGE = enum.auto()
    REDUCE = enum.auto()


@dataclass
class Gate:
    executor: Executor
    scheduler: Scheduler
    cache: Cache
    judge: Judge
    referee: Referee
    reductions: Reductions
    publisher: Publisher
    terminal: Terminal
    results: dict[str, Result] = field(default_factory=dict)

    def life_of(
        self, test: Test, evidence: Evidence | None = None, bundle: Bundle | None = None
    ) -> Iterator[Step]:
        """A producer may bring the `evidence` of a first run, and have its own say in `bundle`."""
        key = self.cache.key(test, self.executor.environment(test.environment))
        evidence = evidence or self.cache.load(key)
        if evidence is None:
            yield Step.JUDGE
            evidence = self._judge(test, for_cache=key is not None)
        verdict = self._confirm(test, evidence)
        self.cache.store(key, evidence)
        if self._lacks_script(verdict, evidence):
            yield Step.REDUCE
            self._reduce_and_blame(test, evidence, search=verdict.reduce)
            self.cache.store(key, evidence)
        result = self._verdict(test, evidence).result
        if published := (bundle or self.bundle)(test, result, evidence):
            self.finish(published)
        for folder in evidence.folders:
            shutil.rmtree(folder, ignore_errors=True)

    def bundle(self, test: Test, result: Result, evidence: Evidence) -> Result:
        environment = self.executor.environment(test.environment)
        return self.publisher.publish(test, result, evidence, environment)

    def finish(self, result: Result) -> None:
        self.results[result.id] = result
        self.terminal.finished(result)

    @contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        self.terminal.started(activity)
        try:
            yield
        finally:
            self.terminal.ended(activity)

    def _judge(self, test: Test, for_cache: bool) -> Evidence:
        with self.doing(test.id):
            return self.judge.first_run(test, for_cache)

    def _confirm(self, test: Test, evidence: Evidence) -> Verdict:
        if evidence.cached:
            self.judge.remember(test, evidence)
        if not (verdict := self._verdict(test, evidence)).rerun:
            return verdict
        with self.doing(test.id):
            evidence.attempts.append(self.judge.second_run(test, evidence.attempts[0]))
        return self._verdict(test, evidence)

    def _lacks_script(self, verdict: Verdict, evidence: Evidence) -> bool:
        gets_zip = evidence.failure and self.publisher.wants_bundle(verdict.result, evidence)
        return evidence.finding is None and bool(verdict.reduce or gets_zip)

    def _reduce_and_blame(self, test: Test, evidence: Evidence, search: bool) -> None:
        """One request, since the culprit is sought among the files that the reduction leaves."""
        order = self.reductions.order(test, evidence, search)
        shown = replace(test, trial=evidence.attempts[0].shown_by or test.trial)
        run = partial(self.executor.reduce, width=partial(self.scheduler.width, test.backend))
        try:
            with self.doing(f"reducing {test.id}"):
                evidence.finding = shown.reduce(order, run)
        except InfrastructureError as error:
            # The failure stands, and its zip has the log. A planted bug stays red as not reduced.
            evidence.attempts[0].report.notes.append(str(error))
        else:
            self.reductions.learn(test, order, evidence.finding)

    def _verdict(self, test: Test, evidence: Evidence) -> Verdict:
        verdict = self.referee.decide(test, self.executor.environment(test.environment), evidence)
        # A run that is cut short reports each test as far as it got.
        self.results[test.id] = verdict.result
        return verdict
