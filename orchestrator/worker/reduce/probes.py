"""Ask whether candidates show the bug, each in a child of its own and several at once."""

from __future__ import annotations

import itertools
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path

from orchestrator.model.reports import Failure, Report, Signature
from orchestrator.model.reproducers import INTERMITTENT_TRIES
from orchestrator.model.requests import BUILDS, WIDTH, Reduce, RunTrial
from orchestrator.model.trials import Backend, Trial
from orchestrator.worker import devices, trial
from orchestrator.worker.compilers.checks import only_the_broken_check
from orchestrator.worker.journal import Journal, current_stage, read_report
from orchestrator.worker.processes.children import Child, pause
from orchestrator.worker.processes.interpreters import start_afresh

MOST_WIDTH = 8
MOST_OTHER_FAILURES = 5
FIRST_PATIENCE = {"run": 2.0}  # seconds in a stage before a probe counts as hanging there
USUAL_PATIENCE = 20.0

Question = tuple[str, Callable[[Path], Trial]]  # a key, and how to write the case into a folder


class OutOfTime(Exception):
    pass


@dataclass
class Answer:
    report: Report
    shows: bool
    folder: Path | None = None  # with the case's files, if it shows the bug


@dataclass
class Pending:
    index: int
    key: str
    write: Callable[[Path], Trial]
    tries: int = 0
    child: Child | None = None
    folder: Path = field(default_factory=Path)


class Prober:
    def __init__(self, request: Reduce, signature: Signature, deadline: float) -> None:
        self.request, self.signature, self.deadline = request, signature, deadline
        self.scratch = Path(request.scratch)
        self.real_answers: dict[str, Answer] = {}
        self.answers = self.real_answers
        self.others: dict[Signature, Failure] = {}
        self.stand_in: Backend | None = None  # takes the place of each probe's own backend
        self.intermittent = request.intermittent
        self.has_rejected = False  # a candidate that passed, on a backend that has the bug
        self.count = 0
        self.is_tainted = False  # as this process was when it last forked
        self.prefix = ""  # of its folders
        self.folders = itertools.count()
        self.slowest: float | None = None  # of the probes that got through the hanging stage

    def first_showing(
        self,
        questions: Iterable[Question | None],
        is_enough: Callable[[Answer], bool] = attrgetter("shows"),
    ) -> tuple[int, Answer] | None:
        """The first in order, however many run at once, so that a reduction can be repeated."""
        # Lazily, since making a candidate runs it in eager, and most are never needed.
        waiting = ((i, question) for i, question in enumerate(questions) if question)
        queue: list[Pending] = []
        try:
            while True:
                while queue and (answer := self.answers.get(queue[0].key)):
                    if is_enough(answer):
                        return queue[0].index, answer
                    queue.pop(0)
                is_settled = any(
                    is_enough(self.answers[x.key]) for x in queue if x.key in self.answers
                )
                if not is_settled and self._has_room(queue) and (taken := next(waiting, None)):
                    queue.append(pending := Pending(taken[0], *taken[1]))
                    if pending.key not in {*self.answers, *(x.key for x in queue[:-1])}:
                        self._start(pending)
                elif queue:
                    self._wait([pending for pending in queue if pending.child])
                else:
                    return None
        finally:
            for pending in (pending for pending in queue if pending.child):
                assert pending.child
                pending.child.kill()
                shutil.rmtree(pending.folder, ignore_errors=True)

    def ask_all(self, questions: Sequence[Question]) -> list[Answer]:
        """Side by side, as far as there are cores."""
        self.first_showing(questions, is_enough=lambda answer: False)
        return [self.answers[key] for key, _ in questions]

    def ask(self, key: str, write: Callable[[Path], Trial]) -> Answer:
        self.first_showing([(key, write)])
        return self.answers[key]

    def use(self, stand_in: Backend | None) -> None:
        """What was learnt on one backend says nothing of another."""
        self.stand_in, self.answers = stand_in, {} if stand_in else self.real_answers

    def expect_misses(self) -> None:
        """From now on a candidate gets several tries, so those that passed once are asked again."""
        self.intermittent = True
        for key in [key for key, x in self.answers.items() if not x.report.failure]:
            del self.answers[key]

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        before, self.deadline = self.deadline, deadline
        try:
            yield
        finally:
            self.deadline = before

    def notes(self) -> list[str]:
        others = list(self.others.values())[:MOST_OTHER_FAILURES]
        return [f"met on the way, and not followed: {x.kind}: {x.message:.300}" for x in others]

    def keep_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def wanted(self, report: Report) -> bool:
        return report.failure is not None and report.failure.signature == self.signature

    def examine(self, probe: Trial, folder: Path) -> None:
        """In the probe's own process, as is `launch`."""
        probe = replace(probe, backend=only_the_broken_check(probe.backend, self.signature))
        self.launch(trial.probe_request(probe, folder))

    def launch(self, request: RunTrial) -> None:
        # A fork of a process that has used the GPU cannot use it.
        if request.trial.backend.isolation == "fresh" or self.is_tainted:
            start_afresh(request)
        journal = Journal(Path(request.scratch))
        if request.diagnostics == "never":
            trial.run_probe(request.trial, journal)
        else:
            trial.run_request(request, journal)

    def _has_room(self, queue: list[Pending]) -> bool:
        return sum(bool(pending.child) for pending in queue) < self.width()

    def width(self) -> int:
        """The host rewrites the file as cores come free, so it may be met half written."""
        with suppress(OSError, ValueError):
            return min(MOST_WIDTH, int((self.scratch / WIDTH).read_text()))
        return 1

    def _start(self, pending: Pending) -> None:
        self.keep_time()
        pending.folder = folder = self.scratch / "probes" / f"{self.prefix}{next(self.folders)}"
        (folder / "case").mkdir(parents=True)
        self.is_tainted = devices.is_tainted()

        def work() -> None:
            probe = pending.write(folder / "case")
            probe = replace(probe, backend=self.stand_in or probe.backend)
            # The first in order may be the only one, and is the one that all others wait for.
            cores = 1 if pending.index else self.width()
            self.examine(probe.on_cores(cores, str(self.scratch.with_name(BUILDS))), folder)

        self.count += 1
        pending.tries += 1
        pending.child = Child(work, self.request.trial.timeout, self.request.trial.memory)

    def _wait(self, running: list[Pending]) -> None:
        self.keep_time()
        pause([pending.child for pending in running if pending.child])
        for pending in running:
            assert pending.child
            ended = pending.child.poll() or (self._hangs(pending) and pending.child.kill("time"))
            if ended:
                pending.child = None
                self._conclude(pending, read_report(pending.folder, ended, self.request.trial))

    def _hangs(self, pending: Pending) -> bool:
        """Waiting out the test's whole time limit would leave a budget room for one probe."""
        if self.signature.kind != "timeout":
            return False
        stage, since, _ = current_stage(pending.folder)
        patience = FIRST_PATIENCE.get(stage or "", USUAL_PATIENCE)
        if self.slowest is not None:
            patience = 1 + 5 * self.slowest
        return stage == self.signature.stage and time.monotonic() - since > patience

    def _conclude(self, pending: Pending, report: Report) -> None:
        failure, shows = report.failure, self.wanted(report)
        if not shows and self.signature.stage in report.stage_seconds:
            self.slowest = max(self.slowest or 0, report.stage_seconds[self.signature.stage or ""])
        is_real = not (shows or self.stand_in)
        if failure and is_real and failure.kind != "parse" and failure.reducible:
            self.others.setdefault(failure.signature, failure)
        if not shows:
            shutil.rmtree(pending.folder, ignore_errors=True)
        has_bug = not self.stand_in or any(answer.shows for answer in self.answers.values())
        self.has_rejected |= has_bug and not failure
        if self.intermittent and not failure and pending.tries < INTERMITTENT_TRIES:
            self._start(pending)
        else:
            self.answers[pending.key] = Answer(report, shows, pending.folder / "case")
