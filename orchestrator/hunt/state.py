"""All that the lanes of a hunt share. They hold its lock, except while a worker works for them."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from orchestrator.executors.executor import Attempt, Executor
from orchestrator.hunt.clock import Clock
from orchestrator.hunt.corpus import Corpus, Suspect
from orchestrator.hunt.repeats import Repeats
from orchestrator.hunt.supply import Supply, shares_for
from orchestrator.hunt.support import Support
from orchestrator.hunt.target import Target
from orchestrator.planning.plan import Test

T = TypeVar("T")


class State:
    def __init__(
        self, target: Target, executor: Executor, corpus: Corpus, clock: Clock, seed: str
    ) -> None:
        self.target, self.executor, self.corpus, self.clock = target, executor, corpus, clock
        self.support, self.repeats = Support(corpus), Repeats()
        self.supply = Supply(seed, shares_for(target.exports), corpus, self.support, self.repeats)
        self.suspects: list[Suspect] = []
        self.counts: Counter[str] = Counter()  # of cases, by what became of them
        self.refusals: Counter[str] = Counter()  # by message
        self.lock = threading.Lock()

    def attempt(self, test: Test, expect_failure: bool = False) -> Attempt:
        return self.unlocked(lambda: self.executor.attempt(test, expect_failure))

    def unlocked(self, work: Callable[[], T]) -> T:
        self.lock.release()
        try:
            return work()
        finally:
            self.lock.acquire()

    def refused(self, features: frozenset[str], message: str) -> None:
        self.support.refused(features, message)
        self.refusals[message] += 1
