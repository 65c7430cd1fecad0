"""One run of the gate: plan, execute, report."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from orchestrator.artifacts.folder import Artifacts
from orchestrator.budgets.health import with_base
from orchestrator.budgets.keys import anchored
from orchestrator.files.digests import file_digest
from orchestrator.gate.cache.store import Cache
from orchestrator.gate.life import Gate
from orchestrator.gate.opening import GateOptions, begin, environment_record, open_gate
from orchestrator.gate.queueing import Queue
from orchestrator.machines.executor import Executor
from orchestrator.machines.servers import Cancelled
from orchestrator.model.errors import UsageError
from orchestrator.model.tests import Test
from orchestrator.producers.capture import producer as capture
from orchestrator.producers.capture.recording import Recording
from orchestrator.producers.pipeline.plan import Plan, Selection, make_plan
from orchestrator.producers.pipeline.shards import shard_of
from orchestrator.reports.terminal import Terminal
from orchestrator.results import Results
from orchestrator.spec.pipeline import Pipeline


@dataclass(frozen=True)
class Options(GateOptions):
    selection: Selection = field(default_factory=Selection)
    shard: tuple[int, int] | None = None
    durations: Mapping[str, float] = field(default_factory=dict)
    recordings: Mapping[str, Recording] = field(default_factory=dict)  # of commands, by suite


def execute(
    pipeline: Pipeline, options: Options, artifacts: Artifacts, terminal: Terminal
) -> Results:
    started = time.monotonic()
    for suite, _ in options.selection.pairs(pipeline):
        if options.scheduler and pipeline.file.suites[suite].command:
            raise UsageError(
                f'--scheduler: the suite "{suite}" has a command, which runs only here'
            )
    results = begin(artifacts, options.shard, options.selection.environment)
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


def _produce(plan: Plan, pipeline: Pipeline, options: Options, gate: Gate) -> list[Test]:
    """This shard's tests, with those that its commands turn out to have."""
    tests = shard_of(plan.tests, options.shard, options.durations) if options.shard else plan.tests
    recorder = capture.Recorder(
        pipeline, gate.executor, gate.terminal.announce, lambda: gate.scheduler.cancelled
    )
    tests = [x for test in tests for x in recorder.tests_of(test, options.recordings)]
    before = options.baseline.results if options.baseline else {}
    clean = (before.get(test.without_injection().id) for test in tests)
    return [
        anchored(with_base(x, old), old.measures) if old else x
        for x, old in zip(tests, clean, strict=True)
    ]


def _gather(results: Results, plan: Plan, tests: list[Test], gate: Gate) -> None:
    for test in tests:
        if test.id in gate.results:
            results.results.append(gate.results[test.id])
        elif not test.optional:
            results.results.append(gate.referee.not_run(test))
    baseline = gate.referee.baseline
    results.plan, results.problems = plan.record, list(plan.problems)
    results.notes = [*(baseline.notes if baseline else ()), *plan.unmatched]


def plan_on(executor: Executor, cache: Cache, pipeline: Pipeline, selection: Selection) -> Plan:
    def lister(environment: str, source: str, options: dict[str, Any]) -> list[str]:
        files = [file_digest(pipeline.root / x) for x in options.values() if isinstance(x, str)]
        found = executor.environment(environment)
        if found.import_roots:  # an editable torch may have other items by now
            return executor.list_items(environment, source, options)
        key = [found.fingerprint, source, options, files]
        return cache.remembered(key, partial(executor.list_items, environment, source, options))

    return make_plan(pipeline, selection, lister)
