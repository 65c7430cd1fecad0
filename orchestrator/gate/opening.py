"""Set a gate up for one run, on this machine or a cluster, and take it down again."""

from __future__ import annotations

import datetime
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from orchestrator.artifacts.folder import Artifacts
from orchestrator.artifacts.publisher import Publisher
from orchestrator.environments.facts import Environment
from orchestrator.gate.cache.store import Cache
from orchestrator.gate.gpus import pools_of
from orchestrator.gate.judging import Judge
from orchestrator.gate.life import Gate
from orchestrator.gate.reductions import Reductions
from orchestrator.gate.scheduler import Scheduler
from orchestrator.gate.verdicts.baseline import Baseline
from orchestrator.gate.verdicts.outcomes import Referee
from orchestrator.machines.executor import Executor
from orchestrator.machines.machine import Machine
from orchestrator.model.errors import UsageError
from orchestrator.reports.terminal import Terminal
from orchestrator.results import EnvironmentRecord, Results, Shard
from orchestrator.spec.pipeline import Pipeline


@dataclass(frozen=True)
class GateOptions:
    jobs: int | None = None
    scheduler: str | None = None  # the address of a Dask cluster
    baseline: Baseline | None = None
    cache: bool = True
    reduce: bool = True
    only_reduces: bool = False  # a failure is expected, and its verified script is the answer
    publisher: Callable[[Pipeline, Artifacts], Publisher] = Publisher


@contextmanager
def open_gate(
    pipeline: Pipeline, options: GateOptions, artifacts: Artifacts, terminal: Terminal
) -> Iterator[Gate]:
    file = pipeline.file
    executor, jobs = executor_for(pipeline, options, terminal)
    limits = {name: backend.jobs for name, backend in file.backends.items() if backend.jobs}
    # In a cluster, "cuda" is another GPU on each worker.
    scheduler = Scheduler(jobs, limits, () if options.scheduler else pools_of(file.backends))
    may_cache = options.cache and not (options.scheduler or options.only_reduces)
    with closing(executor), interruptible(scheduler, executor):
        yield Gate(
            executor,
            scheduler,
            Cache(pipeline, executor.scratch, may_cache),
            Judge(pipeline, executor, scheduler.width, options.only_reduces),
            Referee(file, options.baseline, options.reduce),
            Reductions(file.reduction),
            options.publisher(pipeline, artifacts),
            terminal,
        )


def begin(
    artifacts: Artifacts, shard: tuple[int, int] | None, environment: str | None = None
) -> Results:
    """Replaces the last run's reports by ones that say that this one is unfinished."""
    results = Results(complete=False, results=[], started=_now(), shard=_shard(shard, environment))
    artifacts.clear()
    artifacts.write_reports(results)
    return results


def executor_for(
    pipeline: Pipeline, options: GateOptions, terminal: Terminal
) -> tuple[Executor, int]:
    if options.scheduler is None:
        return Machine(pipeline, terminal.announce), options.jobs or _cores()
    try:
        from orchestrator.machines.cluster import Cluster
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


def _shard(shard: tuple[int, int] | None, environment: str | None) -> Shard | None:
    if shard is None and environment is None:
        return None
    index, count = shard or (1, 1)
    return Shard(index=index, count=count, environment=environment)


def environment_record(found: Environment | str, blocking: bool) -> EnvironmentRecord:
    if isinstance(found, str):
        return EnvironmentRecord(blocking=blocking, error=found)
    facts = {key: getattr(found, key) for key in ("python", "platform", "processor", "packages")}
    return EnvironmentRecord(blocking=blocking, **facts)
