"""One hunt: prepare, run its lanes until the time is up, and report."""

from __future__ import annotations

import json
import time
import traceback
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator.artifacts.folder import Artifacts
from orchestrator.artifacts.publisher import Publisher
from orchestrator.environments.variables import redact
from orchestrator.executors.executor import Executor
from orchestrator.executors.servers import Cancelled
from orchestrator.files.folders import make_ignored_folder
from orchestrator.hunt import corpus, summary
from orchestrator.hunt.clock import Clock
from orchestrator.hunt.engine import Engine
from orchestrator.hunt.findings import Findings
from orchestrator.hunt.state import State
from orchestrator.hunt.target import Target
from orchestrator.planning.plan import Selection, trial_digest
from orchestrator.reports.terminal import HEARTBEAT_SECONDS, Terminal
from orchestrator.results import Coverage, PlanRecord, Result, Results, digest
from orchestrator.run import execute
from orchestrator.run.gpus import pools_of
from orchestrator.run.scheduler import Scheduler
from orchestrator.shared.errors import InfrastructureError
from orchestrator.spec.pipeline import Pipeline
from orchestrator.verdicts.outcomes import Referee

LOG = "hunt.json"


@dataclass(frozen=True)
class Order:
    backend: str
    minutes: float
    seed: int
    corpus: Path | None = None  # the folder
    programs: int | None = None
    jobs: int | None = None
    shard: tuple[int, int] | None = None
    scheduler: str | None = None

    @property
    def stream(self) -> str:
        """Each shard draws other programs."""
        return f"{self.seed}.{self.shard[0]}" if self.shard else str(self.seed)


def hunt(pipeline: Pipeline, order: Order, artifacts: Artifacts, terminal: Terminal) -> Results:
    selection = Selection(backends=[order.backend])
    selection.pairs(pipeline)
    options = execute.Options(selection, order.jobs, order.shard, scheduler=order.scheduler)
    results = execute.begin(options, artifacts)
    executor, jobs = execute.executor_for(pipeline, options, terminal)
    limits = {name: x.jobs for name, x in pipeline.file.backends.items() if x.jobs}
    scheduler = Scheduler(jobs, limits, () if order.scheduler else pools_of(pipeline.file.backends))
    run = Hunt(pipeline, order, executor, scheduler, Publisher(pipeline, artifacts), terminal)
    with closing(executor), execute.interruptible(scheduler, executor):
        run.run(results)
        artifacts.write_reports(results)
    return results


@dataclass
class Hunt:
    pipeline: Pipeline
    order: Order
    executor: Executor
    scheduler: Scheduler
    publisher: Publisher
    terminal: Terminal

    def __post_init__(self) -> None:
        self.target = Target(self.pipeline, self.order.backend)
        self.referee = Referee(self.pipeline.file, {}, reduce=True)
        self.folder = self.order.corpus or self.pipeline.state / "corpus"
        self.path = self.folder / f"{self.order.backend}.json"
        self.clock = Clock(60 * self.order.minutes)
        self.engine: Engine | None = None
        self.faults: list[Result] = []
        self.lanes = 0

    def run(self, results: Results) -> None:
        name = self.target.environment
        blocking = self.pipeline.file.environments[name].blocking
        results.plan = PlanRecord(
            digest=digest([self.pipeline.file.model_dump(), "hunt", self.order.backend]),
            environments={name: Coverage.of([])},
            not_blocking=[] if blocking else [name],
        )
        try:
            with suppress(Cancelled):
                self._prepare(results)
                self._run_lanes()
        except InfrastructureError as error:
            results.environments.setdefault(name, execute.environment_record(str(error), blocking))
            self._broke(str(error))
        results.results, results.bugs = self.faults[:1], self.publisher.bugs
        results.complete, results.seconds = not self.scheduler.cancelled, self.clock.elapsed
        if self.engine:
            summary.conclude(self.engine, results, self.order.stream, blocking)
            self._remember(self.engine, results)

    def _prepare(self, results: Results) -> None:
        name, order = self.target.environment, self.order
        environment = self.executor.environment(name)
        blocking = self.pipeline.file.environments[name].blocking
        results.environments[name] = execute.environment_record(environment, blocking)
        # An install is not part of the minutes.
        self.clock = Clock(60 * order.minutes)
        self.terminal.announce(
            f"hunting {order.backend} for {order.minutes:g} minutes with --seed {order.seed}"
        )
        remembered, note = corpus.load(self.path)
        results.notes += filter(None, [note])
        setup = digest([environment.fingerprint, trial_digest(self.target.trial)])
        state = State(
            self.target, self.executor, remembered.for_setup(setup), self.clock, order.stream
        )
        width = partial(self.scheduler.width, order.backend)
        findings = Findings(state, environment, self.referee, self.publisher, self.terminal, width)
        self.executor.warm_up(self.target.named("*"))
        self.clock.ready = self.clock.elapsed
        self.engine = Engine(state, findings, order.programs)

    def _run_lanes(self) -> None:
        for _ in range(self.scheduler.jobs):
            self.scheduler.submit((), self._lane, self.order.backend)
        self.scheduler.run(self._tick)

    def _lane(self) -> None:
        """Whatever goes wrong here is an error, and never a pass."""
        assert self.engine
        try:
            while not (self.faults or self.scheduler.cancelled) and self.engine.step():
                pass
        except Cancelled:
            pass
        except (InfrastructureError, OSError) as error:
            self._broke(str(error))
        except Exception as error:
            self._broke(f"regress itself broke: {error!r}\n{traceback.format_exc()}")

    def _tick(self) -> None:
        assert self.engine
        if self.clock.is_over(self.engine.is_red):
            self.executor.interrupt()
        if time.monotonic() - self.terminal.last_line > HEARTBEAT_SECONDS:
            self.terminal.announce(summary.progress(self.engine))

    def _broke(self, text: str) -> None:
        self.faults.append(self.referee.broken(self.target.named("*"), redact(text)))
        self.terminal.finished(self.faults[-1])

    def _remember(self, engine: Engine, results: Results) -> None:
        state = engine.state
        with self.publisher.artifacts.writing(LOG) as path:
            path.write_text(json.dumps(summary.log(engine, self.order.seed)), encoding="utf-8")
        # Those that had their replay go last, so that the next hunt starts with the others.
        waiting = {bug.cause: bug for bug in state.corpus.bugs}
        seen = [bug for bug in state.repeats.bugs if bug.cause not in waiting]
        state.corpus.bugs, state.corpus.suspects = [*waiting.values(), *seen], state.suspects
        try:
            make_ignored_folder(self.folder)
            corpus.save(state.corpus, self.path)
        except OSError as error:
            results.notes.append(f"the corpus {self.path} cannot be written: {error.strerror}")
