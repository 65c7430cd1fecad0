"""A lock that many may hold together, or one alone."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    """Nobody new gets in while one waits to be alone."""

    def __init__(self) -> None:
        self.door, self.changed, self.users = threading.Lock(), threading.Condition(), 0

    @contextmanager
    def together(self) -> Iterator[None]:
        with self.door, self.changed:
            self.users += 1
        try:
            yield
        finally:
            with self.changed:
                self.users -= 1
                self.changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self.door:
            with self.changed:
                self.changed.wait_for(lambda: not self.users)
            yield
