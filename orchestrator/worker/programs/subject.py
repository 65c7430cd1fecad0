"""What the search needs from a kind of case. PyTorch is one kind, and Relax another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from orchestrator.shared.protocol import Backend, Failure, Node, Trial
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.programs.privacy import Privacy
from orchestrator.worker.programs.program import Flow, Program


class Subject(Protocol):
    operators: int | None  # in the case, once a program of it was made
    notes: list[str]

    @property
    def privacy(self) -> Privacy: ...

    def programs(self) -> Iterator[Program]:
        """Whole graphs of the case that may show the bug, the likeliest first."""

    def flow(self, program: Program) -> Flow | None:
        """Every value, as torch tensors. None if the program is invalid."""

    def refitted(self, program: Program) -> Program | None:
        """The program with its arguments fitted to its leaves' shapes. None if it is invalid."""

    def trial(self, program: Program, folder: Path) -> Trial:
        """Writes the program as a case into the folder, and returns the trial that runs it."""

    def write_reproducer(
        self, program: Program | None, failure: Failure, folder: Path
    ) -> list[str]:
        """Writes repro.py and all that it needs, and returns the files that hold the user's data.

        For a program, the folder has what `trial` wrote.
        """

    def blame(self, shows: Callable[[Backend], bool | None]) -> str | None:
        """The first stage at fault in a failure at run time."""


@dataclass(frozen=True)
class EagerRun:
    has_nan: bool
    calls: tuple[str | None, ...]  # the inputs of each as an expression, if they can be written


@dataclass(frozen=True)
class Trace:
    """The operators that eager ran in the failing call."""

    nodes: tuple[Node, ...]
    input_elements: int

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(node.label for node in self.nodes if node.role == "operator")


class CodeSubject(Protocol):
    """A case's own Python. It runs only in children, so what it sets or registers never stays."""

    backend: Backend  # that `trial` names

    def flow(self, code: Code) -> EagerRun | None:
        """None if the code is invalid."""

    def recorded(self, code: Code) -> dict[int, str]:
        """For the number of an expression, a plain one that gives its value or one like it."""

    def trace(self, code: Code, failure: Failure) -> Trace | None: ...

    def trial(self, code: Code, folder: Path) -> Trial: ...

    def write_reproducer(self, code: Code, failure: Failure, folder: Path) -> list[str]: ...


class UncutSubject:
    """A case with no graph to search. A subclass adds `write_reproducer`."""

    def __init__(self) -> None:
        self.operators: int | None = None
        self.notes: list[str] = []
        self.privacy = Privacy()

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
