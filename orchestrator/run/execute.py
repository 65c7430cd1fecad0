"""One run of the gate: plan, execute, report."""

from __future__ import annotations

import datetime
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from orchestrator.artifacts.folder import Artifacts
from orchestrator.artifacts.publisher import Publisher
from orchestrator.budgets.keys import anchored
from orchestrator.cache.store import Cache
from orchestrator.capture import producer as capture
from orchestrator.capture.command import Recording
from orchestrator.environments.facts import Environment
from orchestrator.executors.executor import Executor
from orchestrator.executors.machine import Machine
from orchestrator.executors.servers import Cancelled
from orchestrator.files.digests import file_digest
from orchestrator.planning.plan import Plan, Selection, make_plan
from orchestrator.planning.shards import shard_of
from orchestrator.reports.terminal import Terminal
from orchestrator.results import EnvironmentRecord, Results, Shard
from orchestrator.run.gate import Gate
from orchestrator.run.gpus import pools_of
from orchestrator.run.judging import Judge
from orchestrator.run.queueing import Queue
from orchestrator.run.reductions import Reductions
from orchestrator.run.scheduler import Scheduler
from orchestrator.shared.errors import UsageError
from orchestrator.shared.tests import Test
from orchestrator.spec.pipeline import Pipeline
from orchestrator.verdicts.baseline import Baseline
from orchestrator.verdicts.outcomes import Referee


@dataclass(frozen=True)
class Options:
    selection: Selection = field(default_factory=Selection)
    jobs: int | None = None
    shard: tuple[int, int] | None = None
    baseline: Baseline | None = None
    durations: Mapping[str, float] = field(default_factory=dict)
    scheduler: str | None = None
    cache: bool = True
    reduce: bool = True
    recordings: Mapping[str, Recording] = field(default_factory=dict)  # of commands, by suite
    publisher: Callable[[Pipeline, Artifacts], Publisher] = Publisher


def execute(
    pipeline: Pipeline, options: Options, artifacts: Artifacts, terminal: Terminal
) -> Results:
    started = time.monotonic()
    options.selection.pairs(pipeline)
    results = begin(options, artifacts)
    with open_gate(pipeline, options, artifacts, terminal) as gate:
        queue = Queue(gate, pipeline.file.suites)
        with suppress(Cancelled):
            plan = plan_on(gate.executor, gate.cache, pipeline, options.selection)
            tests = _produce(plan, pipeline, options, gate)
            queue.submit(tests)
            with terminal.running(sum(not test.optional for test in tests), gate.scheduler.jobs):
                gate.scheduler.run(terminal.tick)
            _gather(results, plan, tests, gate)
            capture.conclude(results, tests, pipeline)
        results.complete = not gate.scheduler.cancelled
        results.seconds, results.bugs = round(time.monotonic() - started, 3), gate.publisher.bugs
        results.environments = {
            name: environment_record(found, pipeline.file.environments[name].blocking)
            for name, found in sorted(queue.environments.items())
        }
        artifacts.write_reports(results)
        gate.cache.close(results.results)
    return results


@contextmanager
def open_gate(
    pipeline: Pipeline, options: Options, artifacts: Artifacts, terminal: Terminal
) -> Iterator[Gate]:
    file = pipeline.file
    executor, jobs = executor_for(pipeline, options, terminal)
    limits = {name: backend.jobs for name, backend in file.backends.items() if backend.jobs}
    # In a cluster, "cuda" is another GPU on each worker.
    scheduler = Scheduler(jobs, limits, () if options.scheduler else pools_of(file.backends))
    with closing(executor), interruptible(scheduler, executor):
        yield Gate(
            executor,
            scheduler,
            Cache(pipeline, executor.scratch, options.cache and not options.scheduler),
            Judge(pipeline, executor, scheduler.width),
            Referee(file, options.baseline, options.reduce),
            Reductions(file.reduction),
            options.publisher(pipeline, artifacts),
            terminal,
        )


def _produce(plan: Plan, pipeline: Pipeline, options: Options, gate: Gate) -> list[Test]:
    """This shard's tests, with those that its commands turn out to have."""
    tests = shard_of(plan.tests, options.shard, options.durations) if options.shard else plan.tests
    recorder = capture.Recorder(
        pipeline, gate.executor, gate.terminal.announce, lambda: gate.scheduler.cancelled
    )
    tests = [x for test in tests for x in recorder.tests_of(test, options.recordings)]
    before = options.baseline.results if options.baseline else {}
    clean = (before.get(test.without_injection().id) for test in tests)
    return [anchored(x, old.measures) if old else x for x, old in zip(tests, clean, strict=True)]


def _gather(results: Results, plan: Plan, tests: list[Test], gate: Gate) -> None:
    for test in tests:
        if test.id in gate.results:
            results.results.append(gate.results[test.id])
        elif not test.optional:
            results.results.append(gate.referee.not_run(test))
    baseline = gate.referee.baseline
    results.plan, results.problems = plan.record, list(plan.problems)
    results.notes = [*(baseline.notes if baseline else ()), *plan.unmatched]


def begin(options: Options, artifacts: Artifacts) -> Results:
    """Replaces the last run's reports by ones that say that this one is unfinished."""
    results = Results(complete=False, results=[], started=_now(), shard=_shard(options))
    artifacts.clear()
    artifacts.write_reports(results)
    return results


def plan_on(executor: Executor, cache: Cache, pipeline: Pipeline, selection: Selection) -> Plan:
    def lister(environment: str, source: str, options: dict[str, Any]) -> list[str]:
        files = [file_digest(pipeline.root / x) for x in options.values() if isinstance(x, str)]
        found = executor.environment(environment)
        if found.import_roots:  # an editable torch may have other items by now
            return executor.list_items(environment, source, options)
        key = [found.fingerprint, source, options, files]
        return cache.remembered(key, partial(executor.list_items, environment, source, options))

    return make_plan(pipeline, selection, lister)


def executor_for(pipeline: Pipeline, options: Options, terminal: Terminal) -> tuple[Executor, int]:
    if options.scheduler is None:
        return Machine(pipeline, terminal.announce), options.jobs or _cores()
    for suite, _ in options.selection.pairs(pipeline):
        if pipeline.file.suites[suite].command:
            raise UsageError(
                f'--scheduler: the suite "{suite}" has a command, which runs only here'
            )
    try:
        from orchestrator.executors.cluster import Cluster
    except ModuleNotFoundError as error:
        raise UsageError(f'--scheduler needs the extra "dask": {error}') from None
    cluster = Cluster(pipeline, options.scheduler, terminal.announce)
    return cluster, options.jobs or cluster.threads()


@contextmanager
def interruptible(scheduler: Scheduler, executor: Executor) -> Iterator[None]:
    def stop() -> None:
        scheduler.cancel()
        executor.interrupt()

    def handle(*_: object) -> None:
        # The interrupted code may hold a lock that stopping needs.
        scheduler.cancelled = True
        threading.Thread(target=stop, daemon=True).start()

    before: dict[int, Callable | int | None] = {}
    if threading.current_thread() is threading.main_thread():
        before = {n: signal.signal(n, handle) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


def _shard(options: Options) -> Shard | None:
    environment = options.selection.environment
    if options.shard is None and environment is None:
        return None
    index, count = options.shard or (1, 1)
    return Shard(index=index, count=count, environment=environment)


def environment_record(found: Environment | str, blocking: bool) -> EnvironmentRecord:
    if isinstance(found, str):
        return EnvironmentRecord(blocking=blocking, error=found)
    facts = {key: getattr(found, key) for key in ("python", "platform", "processor", "packages")}
    return EnvironmentRecord(blocking=blocking, **facts)
