"""One call at one level, from the state before it to the verdict and the cases of a failure."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from orchestrator.model import recording
from orchestrator.model.recording import Level, Subject, Verdict, WrittenCase
from orchestrator.worker.portable.placement import cpu_by_default
from orchestrator.worker.recording import twins
from orchestrator.worker.recording.backward import Pass
from orchestrator.worker.recording.eager import Eager
from orchestrator.worker.recording.judging import Judging, Seen
from orchestrator.worker.recording.origins import Unsavable
from orchestrator.worker.recording.sandbox import CannotRunEager
from orchestrator.worker.recording.session import MOST_WORKING, Session

PATIENCE = 2  # seconds that a verdict on the values waits for a backward pass
FAILED = "failed"  # marks a subject, whose later calls then need no judging
BEGUN = "a backward pass has begun"
UNFINISHED = "the program's backward pass raised an error"

CaseWriter = Callable[[Path], WrittenCase]


@dataclass
class Returned:
    """The first message to a twin. Those that follow are of backward passes."""

    subject: Subject
    graphs: tuple[int, ...]
    seen: Seen | None  # None if the program was interrupted


@dataclass
class Hearing:
    session: Session
    level: Level
    call: int
    eager: Callable[[], Eager]
    subject: Callable[[], Subject]  # for a call that never returns
    writers: Callable[[Eager, Verdict], Sequence[CaseWriter]]
    graphs: tuple[int, ...] = ()
    function_twin: Path | None = None  # whose pass makes this hearing needless

    def live_as_twin(self, mailbox: twins.Mailbox) -> None:
        mailbox.wait(lambda: mailbox.messages or mailbox.is_closed)
        with self.session.guarded(lambda: self._returned(mailbox.messages).subject):
            if self._is_needless(mailbox):
                return
            eager, heard = self.eager(), -1
            while not (mailbox.is_closed and heard == len(mailbox.messages)):
                mailbox.wait(lambda: mailbox.is_closed, PATIENCE)
                is_under_way = mailbox.messages[-1:] == [BEGUN] and not mailbox.is_closed
                if heard < len(mailbox.messages) and not is_under_way:
                    heard = len(mailbox.messages)
                    with self._turn():
                        if self._has_failed(self._returned(mailbox.messages).subject):
                            mailbox.has_passed = True  # so that its graphs' twins end too
                            return
                        verdict = self.decide(eager, mailbox.messages, mailbox.is_program_gone)
                    mailbox.has_passed = verdict.is_whole_pass
                    if not mailbox.has_passed:
                        return

    def decide(self, eager: Eager, messages: list[Any], is_gone: bool = False) -> Verdict:
        returned, session, started = self._returned(messages), self.session, time.monotonic()
        subject = returned.subject
        verdict = Verdict(subject, self.call, self.level, returned.graphs)
        if returned.seen is None:
            verdict.never_returned = is_gone and not messages
            verdict.report.skipped = recording.INTERRUPTED
        else:
            passes = [x for x in messages if isinstance(x, Pass)]
            if messages[-1] == BEGUN:
                passes.append(Pass(obstacle=UNFINISHED))
            try:
                Judging(
                    replace(returned.seen, passes=passes),
                    eager,
                    session.rules_of(subject),
                    verdict,
                    lambda way: session.mark(subject, f"{way.name}{returned.graphs[-1:]}").exists(),
                    lambda way: session.mark(subject, f"{way.name}{returned.graphs[-1:]}").touch(),
                ).judge()
            except CannotRunEager as reason:
                verdict.report.skipped = str(reason)
        verdict.report.seconds = time.monotonic() - started
        session.file(verdict)  # at once, since writing a case takes time and may go wrong
        if verdict.report.failure:
            session.mark(subject, FAILED).touch()
            session.mark(subject, f"{FAILED}-{self.level}").touch()
        if self._wants_cases(verdict):
            self._write_cases(eager, verdict)
            session.file(verdict)
        return verdict

    def _has_failed(self, subject: Subject) -> bool:
        """A graph is still judged after its function has failed, for the sake of its case."""
        return self.session.mark(
            subject, f"{FAILED}-graph" if self.function_twin else FAILED
        ).exists()

    def _returned(self, messages: list[Any]) -> Returned:
        return messages[0] if messages else Returned(self.subject(), self.graphs, None)

    def _is_needless(self, mailbox: twins.Mailbox) -> bool:
        if (other := self.function_twin) is None:
            return False
        # The function may be a whole training loop, whose end is not worth waiting for.
        mailbox.wait(lambda: (other / "0").exists() or not recording.is_alive(other), 2 * PATIENCE)
        if (other / "0").exists():
            mailbox.wait(lambda: not recording.is_alive(other))
        return twins.outcome_of(other)[0]

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Eager takes memory, so few twins of a process run it at a time."""
        name = f"turn-{self.session.pid}-{os.getpid() // 2 % MOST_WORKING}"
        with (self.session.folder / recording.COUNTS / name).open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _wants_cases(self, verdict: Verdict) -> bool:
        report = verdict.report
        if report.failure or verdict.never_returned:
            purpose = "failure"
        # Where eager could not run, the graph may act on the world, and must not run as a case.
        elif self.level == "graph" and verdict.doubt and not report.skipped:
            purpose = f"doubt-{verdict.backward}"
        else:
            return False
        return self.session.is_first_to(verdict.subject, f"{self.level}{self.graphs}-{purpose}")

    def _write_cases(self, eager: Eager, verdict: Verdict) -> None:
        for write in self.writers(eager, verdict):
            folder = self.session.new_case_folder()
            try:
                with eager.context():
                    verdict.cases.append(replace(write(folder), raises=verdict.eager_raises))
            except Unsavable as reason:
                verdict.obstacles.append(str(reason))
            except Exception as error:
                verdict.obstacles.append(f"{type(error).__name__}: {error!s:.300}")


class InProcess:
    """Stands in for a twin where there can be none. It judges only within a call that is judged."""

    def __init__(self, hearing: Hearing, of_function: InProcess | None = None) -> None:
        self.hearing, self.messages, self.of_function = hearing, list[Any](), of_function
        self.eager: Eager | None = hearing.eager()
        self.closed_at: float | None = None
        self.has_passed = False

    @property
    def is_behind(self) -> bool:
        return self.eager is not None

    def send(self, message: object) -> None:
        if self.eager:
            self.messages.append(message)

    def close(self) -> None:
        self.closed_at = self.closed_at or time.monotonic()

    def catch_up(self) -> None:
        if not (self.closed_at and (eager := self.eager)):
            return
        hearing, messages, self.eager, self.messages = self.hearing, self.messages, None, []
        del self.hearing  # which holds the program's objects
        if len(messages) > 1 or not (self.of_function and self.of_function.has_passed):
            with hearing.session.guarded(hearing.subject), cpu_by_default():
                self.has_passed = hearing.decide(eager, messages).is_whole_pass
            if torch.cuda.is_initialized():
                torch.cuda.empty_cache()  # NCCL, cuBLAS and CUDA graphs cannot use what it holds

    def cost(self) -> float | None:
        """Its time is a part of the call's."""
        return None if self.eager else 0.0
