"""All that the threads of a hunt share. Each holds its lock, except while it waits for a worker."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from orchestrator.machines.executor import Executor
from orchestrator.model.evidence import Attempt
from orchestrator.model.tests import Test
from orchestrator.producers.hunt.clock import Clock
from orchestrator.producers.hunt.corpus import Bug, Corpus, Suspect
from orchestrator.producers.hunt.repeats import REPEAT, Repeats
from orchestrator.producers.hunt.sampler import Sampler
from orchestrator.producers.hunt.support import Support
from orchestrator.producers.hunt.target import Target

T = TypeVar("T")


class Skipped(Exception):
    """The backend cannot run here, which says nothing about the program that was tried."""


class State:
    def __init__(
        self, target: Target, executor: Executor, corpus: Corpus, clock: Clock, seed: str
    ) -> None:
        self.target, self.executor, self.corpus, self.clock = target, executor, corpus, clock
        self.support, self.repeats = Support(corpus), Repeats()
        self.sampler = Sampler(seed, target.exports, self.support, self.repeats)
        self.suspects = list(corpus.suspects)  # those that wait
        self.unfinished: list[Suspect] = []  # those that a thread works on, or was stopped at
        self.set_aside: list[Suspect] = []  # those that look like a known bug
        self.broken_variants: set[str] = set()
        self.checkpoint: Callable[[], None] = lambda: None
        self.counts: Counter[str] = Counter()  # of cases, by what became of them
        self.refusals: Counter[str] = Counter()  # by message
        self.lock = threading.Lock()

    def attempt(self, test: Test) -> Attempt:
        attempt = self.unlocked(lambda: self.executor.attempt(test))
        if attempt.report.skipped and not attempt.report.failure:
            raise Skipped(attempt.report.skipped)
        return attempt

    @contextmanager
    def examining(self, suspect: Suspect) -> Iterator[None]:
        """If the block ends by an exception or a kill, the suspect is left for the next hunt."""
        self.unfinished.append(suspect)
        yield
        self.unfinished.remove(suspect)

    def is_repeat(self, suspect: Suspect) -> bool:
        return self.repeats.novelty(suspect) < REPEAT

    def unexamined(self) -> list[Suspect]:
        suspects = dict.fromkeys((*self.unfinished, *self.suspects))
        return [suspect for suspect in suspects if not self.is_repeat(suspect)]

    def forget(self, bug: Bug) -> None:
        """A bug that no longer shows explains nothing, so what was set aside is weighed again."""
        self.counts["gone"] += 1
        self.repeats.forget(bug)
        self.counts["repeats"] -= len(self.set_aside)
        self.suspects += self.set_aside
        self.set_aside = []

    def to_remember(self) -> Corpus:
        # The bugs that had their replay go last, so that the next hunt starts with the others.
        waiting = {bug.cause: bug for bug in self.corpus.bugs}
        seen = [bug for bug in self.repeats.bugs if bug.cause not in waiting]
        return replace(self.corpus, bugs=[*waiting.values(), *seen], suspects=self.unexamined())

    def unlocked(self, work: Callable[[], T]) -> T:
        self.lock.release()
        try:
            return work()
        finally:
            self.lock.acquire()

    def refused(self, features: frozenset[str], message: str) -> None:
        self.support.refused(features, message)
        self.refusals[message] += 1
