"""One hunt: prepare, run its threads until the time is up, and report."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.artifacts.folder import Artifacts
from orchestrator.environments.variables import redact
from orchestrator.gate.life import Gate
from orchestrator.gate.opening import GateOptions, begin, environment_record, open_gate
from orchestrator.gate.queueing import fault_in
from orchestrator.machines.servers import Cancelled
from orchestrator.model.bug_ids import digest
from orchestrator.model.errors import InfrastructureError, RegressError
from orchestrator.model.tests import trial_digest
from orchestrator.producers.hunt import summary
from orchestrator.producers.hunt.checkpoints import Checkpoints
from orchestrator.producers.hunt.clock import Clock
from orchestrator.producers.hunt.corpus import CorpusFile
from orchestrator.producers.hunt.engine import Engine
from orchestrator.producers.hunt.findings import Findings, HuntReductions
from orchestrator.producers.hunt.state import State
from orchestrator.producers.hunt.target import Target
from orchestrator.producers.pipeline.plan import Selection
from orchestrator.reports.terminal import HEARTBEAT_SECONDS, Terminal
from orchestrator.results import Coverage, PlanRecord, Result, Results
from orchestrator.spec.pipeline import Pipeline


@dataclass(frozen=True)
class HuntOptions:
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


def hunt(
    pipeline: Pipeline, order: HuntOptions, artifacts: Artifacts, terminal: Terminal
) -> Results:
    selection = Selection(backends=[order.backend])
    selection.pairs(pipeline)
    options = GateOptions(order.jobs, order.scheduler, cache=False)
    results = begin(artifacts, order.shard)
    with open_gate(pipeline, options, artifacts, terminal) as gate:
        Hunt(pipeline, order, gate).run(results)
        artifacts.write_reports(results)
    return results


@dataclass
class Hunt:
    pipeline: Pipeline
    order: HuntOptions
    gate: Gate

    def __post_init__(self) -> None:
        self.target = Target(self.pipeline, self.order.backend)
        self.executor, self.scheduler = self.gate.executor, self.gate.scheduler
        folder = self.order.corpus or self.pipeline.state / "corpus"
        self.corpus_file = CorpusFile(folder / f"{self.order.backend}.json")
        self.clock = Clock(60 * self.order.minutes)
        self.engine: Engine | None = None
        self.checkpoints: Checkpoints | None = None
        self.faults: list[Result] = []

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
                self._run_threads()
        except InfrastructureError as error:
            results.environments.setdefault(name, environment_record(str(error), blocking))
            self._broke(str(error))
        results.results = self.faults[:1]
        results.complete, results.seconds = not self.scheduler.cancelled, self.clock.elapsed
        if self.checkpoints:
            self.checkpoints.conclude(results)

    def _prepare(self, results: Results) -> None:
        name, order = self.target.environment, self.order
        environment = self.executor.environment(name)
        blocking = self.pipeline.file.environments[name].blocking
        results.environments[name] = environment_record(environment, blocking)
        # An install is not part of the minutes.
        self.clock = Clock(60 * order.minutes)
        self.gate.terminal.announce(
            f"hunting {order.backend} for {order.minutes:g} minutes with --seed {order.seed}"
        )
        remembered = self.corpus_file.load()
        setup = digest([environment.fingerprint, trial_digest(self.target.trial)])
        state = State(
            self.target, self.executor, remembered.for_setup(setup), self.clock, order.stream
        )
        self.gate.reductions = HuntReductions(self.pipeline.file.reduction, state)
        findings = Findings(state, environment, self.gate)
        self.executor.warm_up(self.target.named("*"))
        self.clock.ready = self.clock.elapsed
        self.engine = Engine(state, findings, order.programs)
        self.checkpoints = Checkpoints(
            self.engine,
            self.corpus_file,
            self.gate.publisher,
            results,
            order.seed,
            order.stream,
            blocking,
        )
        state.checkpoint = self.checkpoints.save

    def _run_threads(self) -> None:
        for _ in range(self.scheduler.jobs):
            self.scheduler.submit((), self._work, self.order.backend)
        self.scheduler.run(self._tick)

    def _work(self) -> None:
        def work() -> None:
            assert self.engine
            while not (self.faults or self.scheduler.cancelled) and self.engine.step():
                pass

        if fault := fault_in(work):
            self._broke(fault)

    def _tick(self) -> None:
        assert self.engine and self.checkpoints
        if self.checkpoints.is_due and not self.faults:
            try:
                with self.engine.state.lock:
                    self.checkpoints.save()
            except RegressError as error:
                self._broke(str(error))
        if self.clock.is_over(self.engine.is_red):
            self.executor.interrupt()
        if time.monotonic() - self.gate.terminal.last_line > HEARTBEAT_SECONDS:
            self.gate.terminal.announce(summary.progress(self.engine))

    def _broke(self, text: str) -> None:
        self.faults.append(self.gate.referee.broken(self.target.named("*"), redact(text)))
        self.gate.terminal.finished(self.faults[-1])
