"""A pool of threads that takes tasks by rank, and keeps each backend within its own limit."""

from __future__ import annotations

import heapq
import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

Rank = tuple[float, ...]
Task = tuple[Rank, int, Callable[[], None]]


class Pool(NamedTuple):
    """Backends that share one limit, as those on one GPU do."""

    backends: frozenset[str]
    jobs: int


class Scheduler:
    """A task may submit further ones. The lowest rank goes first."""

    def __init__(self, jobs: int, limits: Mapping[str, int], pools: Sequence[Pool] = ()) -> None:
        self.jobs, self.limits, self.pools = jobs, limits, pools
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
        if backend in self.limits:
            return 1
        with self.changed:
            shares = [(self.jobs, self.running.total()), *self._pool_loads(backend)]
        return max(1, min(jobs // max(1, running) for jobs, running in shares))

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

    def _pool_loads(self, backend: str | None) -> list[tuple[int, int]]:
        """The limit and the running tasks of each pool that the backend is in."""
        mine = (pool for pool in self.pools if backend in pool.backends)
        return [(pool.jobs, sum(self.running[x] for x in pool.backends)) for pool in mine]

    def _has_room(self, backend: str | None) -> bool:
        own = self.limits.get(backend or "", self.jobs), self.running[backend]
        return all(running < jobs for jobs, running in (own, *self._pool_loads(backend)))

    def _take(self) -> tuple[str | None, Callable[[], None]] | None:
        with self.changed:
            while not self.cancelled:
                ready = [x for x, queue in self.queues.items() if queue and self._has_room(x)]
                if ready:
                    backend = min(ready, key=lambda backend: self.queues[backend][0][:2])
                    self.running[backend] += 1
                    return backend, heapq.heappop(self.queues[backend])[2]
                if not self.running.total():
                    break
                self.changed.wait()
            return None
