"""Take each test from the cache or through its runs and its reduction, to a result."""

from __future__ import annotations

import shutil
import threading
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, TypeVar

from orchestrator.artifacts.publisher import Publisher
from orchestrator.cache.store import Cache, Evidence
from orchestrator.environments.facts import Environment
from orchestrator.environments.variables import redact
from orchestrator.executors.executor import Executor, ReductionOrder
from orchestrator.executors.machine import warm_up_for
from orchestrator.executors.servers import Cancelled
from orchestrator.planning.plan import Test, trial_digest
from orchestrator.results import Result
from orchestrator.run.scheduler import Rank, Scheduler
from orchestrator.shared.errors import InfrastructureError
from orchestrator.shared.protocol import Report, Signature
from orchestrator.spec import tables
from orchestrator.verdicts.outcomes import Referee, Verdict

PREPARING, TESTING, OPTIONAL, REDUCING = range(4)
MOST_GUESSES = 20
T = TypeVar("T")
K = TypeVar("K")


class Progress(Protocol):
    def started(self, activity: str) -> None: ...
    def ended(self, activity: str) -> None: ...
    def finished(self, result: Result) -> None: ...


@dataclass
class PendingTest:
    """One test on its way through the gate."""

    test: Test
    environment: Environment
    key: str | None = None
    evidence: Evidence = field(default_factory=Evidence)
    clean: Report | None = None  # for an injection: the same test without it


@dataclass
class Gate:
    file: tables.PipelineFile
    executor: Executor
    scheduler: Scheduler
    cache: Cache
    referee: Referee
    publisher: Publisher
    progress: Progress

    def __post_init__(self) -> None:
        self.results: dict[str, Result] = {}
        self.environments: dict[str, Environment | str] = {}
        self.history = self.cache.history()
        self.started_ns: dict[str, int] = {}
        self.clean: dict[str, Report | None] = {}
        self.clean_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.guesses: dict[tuple[str, Signature], Counter[tuple[str, ...]]] = defaultdict(Counter)
        self.suite_started: dict[str, float] = {}
        self.reduction_seconds = 0.0
        self.lock = threading.Lock()  # for the guesses and the seconds

    def submit(self, tests: Sequence[Test]) -> None:
        self.clean = {_clean_key(test): None for test in tests if test.injection}
        for name, group in _grouped(tests, lambda test: test.environment).items():
            self._later((PREPARING,), partial(self._prepare, name, group), group)

    def _prepare(self, name: str, tests: list[Test]) -> None:
        try:
            environment = self._doing(f"preparing {name}", partial(self.executor.environment, name))
            self.environments[name] = environment
        except InfrastructureError as error:
            self.environments[name] = str(error)
            raise
        self.started_ns[name] = time.time_ns()
        waiting = []
        for test in tests:
            pending = PendingTest(test, environment, self.cache.key(test, environment))
            pending.evidence = self.cache.load(pending.key) or pending.evidence
            if test.broken:
                self._finish(self.referee.broken(test, test.broken))
            elif not (pending.evidence.attempts and self._settled(pending)):
                waiting.append(pending)
        for group in _grouped(waiting, lambda pending: warm_up_for(pending.test)).values():
            self._later((PREPARING,), partial(self._warm_up, group), [x.test for x in group])

    def _warm_up(self, pending_tests: list[PendingTest]) -> None:
        first = pending_tests[0].test
        self._doing(f"warming up {first.backend}", lambda: self.executor.warm_up(first))
        for number, pending in enumerate(pending_tests):
            test = pending.test
            # Last run's failures first, then the slowest; one never seen may be either.
            failed, seconds = self.history.get(test.id, (False, float("inf")))
            rank = (OPTIONAL, number) if test.optional else (TESTING, not failed, -seconds)
            self._later(rank, partial(self._examine, pending), [test], test.backend)

    def _examine(self, pending: PendingTest) -> None:
        test, now = pending.test, time.monotonic()
        if test.optional:
            spent = now - self.suite_started.setdefault(test.suite, now)
            if spent > (self.file.suites[test.suite].seconds or 0):
                return
        pending.evidence = Evidence()
        if test.injection:
            self._doing(test.id, partial(self._inject, pending))
        else:
            self._doing(test.id, partial(self._run, pending))
        self._settled(pending)

    def _run(self, pending: PendingTest) -> None:
        test, attempts = pending.test, pending.evidence.attempts
        key = _clean_key(test) if self.clean else ""
        with self.clean_locks[key] if key in self.clean else threading.Lock():
            trial = test.trial.on_cores(self.scheduler.width(test.backend))
            attempts.append(self.executor.attempt(replace(test, trial=trial), expect_failure=False))
            if key in self.clean:
                self.clean[key] = attempts[0].report
        verdict = self._verdict(pending)
        self.results[test.id] = verdict.result
        if verdict.rerun:
            again = replace(
                test.trial, stirred=verdict.result.kind == "compute", accuracy="measured"
            )
            attempts.append(self.executor.attempt(replace(test, trial=again), expect_failure=True))
        self._store(pending)

    def _store(self, pending: PendingTest) -> None:
        # A cache is often shared, so it takes no secret, and matching needs the true words.
        if not any(attempt.unredacted for attempt in pending.evidence.attempts):
            self.cache.store(
                pending.key, pending.evidence, self.started_ns[pending.test.environment]
            )

    def _inject(self, pending: PendingTest) -> None:
        test, key = pending.test, _clean_key(pending.test)
        with self.clean_locks[key]:
            clean = self.clean[key] or self.executor.attempt(test.without_injection(), False).report
            pending.clean = self.clean[key] = clean
        if clean.failure or clean.skipped:
            return
        if test.trial.fault and test.trial.fault.fault == "hang":
            # The clean run tells how long is too long, so a planted hang need not cost minutes.
            timeout = min(test.trial.timeout, 10 + 5 * clean.seconds)
            pending.test = test = replace(
                test, trial=replace(test.trial, timeout=round(timeout, 1))
            )
        pending.evidence.attempts.append(self.executor.attempt(test, expect_failure=True))

    def _settled(self, pending: PendingTest) -> bool:
        """Publishes the test or queues its reduction. False if it must be run first."""
        verdict, evidence = self._verdict(pending), pending.evidence
        if verdict.rerun:
            return False
        if evidence.cached and self.clean and (key := _clean_key(pending.test)) in self.clean:
            self.clean[key] = evidence.attempts[0].report
        self.results[pending.test.id] = result = verdict.result
        failed = bool(evidence.attempts and evidence.attempts[0].report.failure)
        needs_script = failed and self.publisher.wants_bundle(result, evidence)
        if evidence.finding is None and (verdict.reduce or needs_script):
            work = partial(self._reduce, pending, search=verdict.reduce)
            self._later((REDUCING,), work, [pending.test], pending.test.backend)
        else:
            self._publish(pending)
        return True

    def _reduce(self, pending: PendingTest, search: bool) -> None:
        test, evidence, budget = pending.test, pending.evidence, self.file.reduction
        report, said = evidence.attempts[0].report, evidence.attempts[0].reports[0].failure
        assert report.failure and said
        with self.lock:
            guesses = self.guesses[test.backend, said.signature]
            likely = tuple(operators for operators, _ in guesses.most_common(MOST_GUESSES))
        order = ReductionOrder(
            # Probes are held against the true signature. A script quotes only the message.
            replace(report, failure=replace(report.failure, signature=said.signature)),
            max(0, min(budget.seconds, budget.total_seconds - self.reduction_seconds)),
            search=search,
            intermittent=not evidence.attempts[-1].report.failure,
            known_bugs=likely,
        )
        reduce = partial(
            self.executor.reduce, test, order, partial(self.scheduler.width, test.backend)
        )
        try:
            evidence.finding = found = self._doing(f"reducing {test.id}", reduce)
        except InfrastructureError as error:
            # The failure stands, and its zip has the log. An injection stays red as not reduced.
            report.notes.append(str(error))
            self._publish(pending)
            return
        with self.lock:
            self.reduction_seconds += found.record.seconds
            self.reduction_seconds += found.record.blame.seconds if found.record.blame else 0
            if found.record.minimal and found.record.operators:
                guesses[found.record.operators] += 1
        self._store(pending)
        self._publish(pending)

    def _publish(self, pending: PendingTest) -> None:
        result, evidence = self._verdict(pending).result, pending.evidence
        self._finish(self.publisher.publish(pending.test, result, evidence, pending.environment))
        folders = [attempt.folder for attempt in evidence.attempts]
        for folder in filter(
            None, [*folders, evidence.finding.folder if evidence.finding else None]
        ):
            shutil.rmtree(folder, ignore_errors=True)
        pending.evidence = Evidence()

    def _verdict(self, pending: PendingTest) -> Verdict:
        if pending.clean:
            return self.referee.decide_injection(pending.test, pending.clean, pending.evidence)
        return self.referee.decide(pending.test, pending.environment, pending.evidence)

    def _finish(self, result: Result) -> None:
        self.results[result.id] = result
        self.progress.finished(result)

    def _doing(self, activity: str, work: Callable[[], T]) -> T:
        self.progress.started(activity)
        try:
            return work()
        finally:
            self.progress.ended(activity)

    def _later(
        self, rank: Rank, work: Callable[[], None], tests: list[Test], backend: str | None = None
    ) -> None:
        """Whatever goes wrong in `work` is an error of `tests`, and never a pass."""

        def guarded() -> None:
            try:
                return work()
            except Cancelled:
                return None
            except (InfrastructureError, OSError) as error:
                text = str(error)
            except Exception as error:
                text = f"regress itself broke: {error!r}\n{traceback.format_exc()}"
            for test in tests:
                if not (test.optional and len(tests) > 1):
                    self._finish(self.referee.broken(test, redact(text)))
            return None

        self.scheduler.submit(rank, guarded, backend)


def _clean_key(test: Test) -> str:
    return f"{test.environment} {trial_digest(test.without_injection().trial)}"


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
