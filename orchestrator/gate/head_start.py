"""A reduction that begins on idle cores while its failure is still being confirmed."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from orchestrator.machines.servers import Cancelled
from orchestrator.model.evidence import Attempt, Finding

Width = Callable[[], int]


class HeadStart:
    def __init__(self, width: Width) -> None:
        self.width, self.pool = width, ThreadPoolExecutor(1)
        self.finding: Future[Finding] | None = None
        self.is_confirming = self.is_dropped = False

    def beside(
        self, confirm: Callable[[], Attempt], first: Attempt, reduce: Callable[[Width], Finding]
    ) -> Attempt:
        """Returns the second run. The reduction goes on only if that fails as the first did."""
        self.is_confirming = True
        self.finding = self.pool.submit(reduce, self._spare_width)
        second, self.is_confirming = confirm(), False
        if first.failure and second.failure and first.failure.signature == second.failure.signature:
            return second
        self.close()
        # The two may have met in a file or a port of the case's, which must not sway its verdict.
        return confirm() if second.failure else second

    def close(self) -> None:
        self.is_dropped, self.finding = True, None
        self.pool.shutdown()

    def _spare_width(self) -> int:
        if self.is_dropped:
            raise Cancelled
        return max(1, self.width() - self.is_confirming)
