"""The one life of a test, whoever produced it: judge, confirm, reduce, blame and bundle."""

from __future__ import annotations

import enum
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from orchestrator.artifacts.publisher import Publisher
from orchestrator.budgets.keys import stated_keys
from orchestrator.gate.cache.store import Cache
from orchestrator.gate.head_start import HeadStart, Width
from orchestrator.gate.judging import Judge, SecondRun
from orchestrator.gate.reductions import Reductions
from orchestrator.gate.scheduler import Scheduler
from orchestrator.gate.verdicts.outcomes import Referee, Verdict
from orchestrator.machines.executor import Executor
from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.errors import InfrastructureError
from orchestrator.model.evidence import Attempt, Evidence, Finding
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
        is_brought, evidence = bool(evidence), evidence or self.cache.load(key)
        with closing(HeadStart(partial(self.scheduler.width, test.backend))) as ahead:
            again = partial(self._second_run, test, None if is_brought else ahead)
            if evidence is None:
                yield Step.JUDGE
                with self.doing(test.id):
                    evidence = self.judge.first_run(test, key is not None, again)
            verdict = self._confirm(test, evidence, again)
            self.cache.store(key, evidence)
            if self._lacks_script(verdict, evidence):
                if verdict.reduce and not (is_brought or test.injection):
                    self.terminal.awaits_reduction(verdict.result)
                yield Step.REDUCE
                self._reduce_and_blame(test, evidence, verdict.reduce, ahead)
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

    def _confirm(self, test: Test, evidence: Evidence, again: SecondRun) -> Verdict:
        if evidence.cached:
            self.judge.remember(test, evidence)
        if not (verdict := self._verdict(test, evidence)).rerun:
            return verdict
        with self.doing(test.id):
            evidence.attempts.append(again(evidence.attempts[0]))
        return self._verdict(test, evidence)

    def _second_run(self, test: Test, ahead: HeadStart | None, first: Attempt) -> Attempt:
        confirm, so_far = partial(self.judge.second_run, test, first), Evidence([first])
        # A timing needs the machine to itself, and a user's compiler may keep state between runs.
        may_share = test.trial.backend.compiler in BUILT_IN and not stated_keys(test)
        has_core = ahead and not ahead.is_dropped and ahead.width() > 1
        if not (ahead and has_core and may_share and test.is_planned):
            return confirm()
        if not self._verdict(test, so_far).reduce:
            return confirm()
        return ahead.beside(confirm, first, partial(self._reduce, test, so_far, True))

    def _lacks_script(self, verdict: Verdict, evidence: Evidence) -> bool:
        gets_zip = evidence.failure and self.publisher.wants_bundle(verdict.result, evidence)
        return evidence.finding is None and bool(verdict.reduce or gets_zip)

    def _reduce_and_blame(
        self, test: Test, evidence: Evidence, search: bool, ahead: HeadStart
    ) -> None:
        try:
            if ahead.finding and search:
                evidence.finding = ahead.finding.result()
            else:
                evidence.finding = self._reduce(test, evidence, search, ahead.width)
        except InfrastructureError as error:
            # The failure stands, and its zip has the log. A planted bug stays red as not reduced.
            evidence.attempts[0].report.notes.append(str(error))

    def _reduce(self, test: Test, evidence: Evidence, search: bool, width: Width) -> Finding:
        """One request, since the culprit is sought among the files that the reduction leaves."""
        order = self.reductions.order(test, evidence, search)
        shown = replace(test, trial=evidence.attempts[0].shown_by or test.trial)
        with self.doing(f"reducing {test.id}"):
            finding = shown.reduce(order, partial(self.executor.reduce, width=width))
        self.reductions.learn(test, order, finding)
        return finding

    def _verdict(self, test: Test, evidence: Evidence) -> Verdict:
        verdict = self.referee.decide(test, self.executor.environment(test.environment), evidence)
        # A run that is cut short reports each test as far as it got.
        self.results[test.id] = verdict.result
        return verdict
