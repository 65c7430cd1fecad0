"""A subject that has no graph to search. Its reproducer runs the case as it is."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

from orchestrator.protocol import Backend, Trial
from orchestrator.worker.reduce.program import Flow, Program


class WholeSubject:
    """A subclass adds `write_reproducer`."""

    def __init__(self) -> None:
        self.operators: int | None = None
        self.notes: list[str] = []

    def programs(self) -> Iterator[Program]:
        return iter(())

    def flow(self, program: Program) -> Flow | None:
        return None

    def refitted(self, program: Program) -> Program | None:
        return None

    def trial(self, program: Program, folder: Path) -> Trial:
        raise TypeError("this case has no programs")

    def blame(self, shows: Callable[[Backend], bool | None]) -> str | None:
        return None
