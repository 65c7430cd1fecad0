"""A pool of threads that takes tasks by rank, and keeps each backend within its own limit."""

from __future__ import annotations

import heapq
import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

Rank = tuple[float, ...]
Task = tuple[Rank, int, Callable[[], None]]


class Scheduler:
    """A task may submit further ones. The lowest rank goes first."""

    def __init__(self, jobs: int, limits: Mapping[str, int]) -> None:
        self.jobs, self.limits = jobs, limits
        self.changed = threading.Condition()
        self.queues: dict[str | None, list[Task]] = defaultdict(list)
        self.running: Counter[str | None] = Counter()
        self.order = itertools.count()
        self.cancelled = False
        self.error: BaseException | None = None

    def submit(self, rank: Rank, work: Callable[[], None], backend: str | None = None) -> None:
        with self.changed:
            heapq.heappush(self.queues[backend], (rank, next(self.order), work))
            self.changed.notify_all()

    def width(self, backend: str) -> int:
        """How many processes a running task may keep busy: its own, and its share of the idle."""
        return 1 if backend in self.limits else max(1, self.jobs // max(1, self.running.total()))

    def run(self, tick: Callable[[], None]) -> None:
        """Returns when no task is left. Calls `tick` meanwhile, on the calling thread."""
        threads = [threading.Thread(target=self._work, daemon=True) for _ in range(self.jobs)]
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(0.1)
                tick()
        if self.error:
            raise self.error

    def cancel(self) -> None:
        with self.changed:
            self.cancelled = True
            self.changed.notify_all()

    def _work(self) -> None:
        while taken := self._take():
            backend, work = taken
            try:
                work()
            except BaseException as error:
                self.error = self.error or error
                self.cancel()
            with self.changed:
                self.running[backend] -= 1
                self.changed.notify_all()

    def _take(self) -> tuple[str | None, Callable[[], None]] | None:
        with self.changed:
            while not self.cancelled:
                ready = [
                    backend
                    for backend, queue in self.queues.items()
                    if queue and self.running[backend] < self.limits.get(backend or "", self.jobs)
                ]
                if ready:
                    backend = min(ready, key=lambda backend: self.queues[backend][0][:2])
                    self.running[backend] += 1
                    return backend, heapq.heappop(self.queues[backend])[2]
                if not self.running.total():
                    break
                self.changed.wait()
            return None
