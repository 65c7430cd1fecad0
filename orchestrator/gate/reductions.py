"""Share the time for reductions, and let each start from what the earlier ones found."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from dataclasses import replace

from orchestrator.model.evidence import Evidence, Finding, ReductionOrder
from orchestrator.model.reports import Signature
from orchestrator.model.tests import Test
from orchestrator.spec import tables

MOST_GUESSES = 20


class Reductions:
    def __init__(self, budget: tables.Reduction) -> None:
        self.budget, self.seconds_spent = budget, 0.0
        self.guesses: dict[tuple[str, Signature], Counter[tuple[str, ...]]] = defaultdict(Counter)
        self.lock = threading.Lock()

    def order(self, test: Test, evidence: Evidence, search: bool) -> ReductionOrder:
        report, said = evidence.attempts[0].report, evidence.attempts[0].reports[0].failure
        assert report.failure and said
        with self.lock:
            likely = self.guesses[test.backend, said.signature].most_common(MOST_GUESSES)
        return ReductionOrder(
            # Probes are held against the true signature. A script quotes only the redacted message.
            replace(report, failure=replace(report.failure, signature=said.signature)),
            max(0, min(self.budget.seconds, self.budget.total_seconds - self.seconds_spent)),
            search=search,
            intermittent=not evidence.attempts[-1].failure,
            known_bugs=tuple(operators for operators, _ in likely),
        )

    def learn(self, test: Test, order: ReductionOrder, found: Finding) -> None:
        record, failure = found.record, order.report.failure
        assert failure
        with self.lock:
            self.seconds_spent += record.seconds + (record.blame.seconds if record.blame else 0)
            if record.minimal and record.operators:
                self.guesses[test.backend, failure.signature][record.operators] += 1
