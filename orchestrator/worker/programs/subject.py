"""What the search needs from a kind of case. PyTorch is one kind, and Relax another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from orchestrator.model.reports import Failure
from orchestrator.model.reproducers import Node
from orchestrator.model.trials import Backend, Trial
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.programs.privacy import Privacy
from orchestrator.worker.programs.program import Flow, Program


class Subject(ABC):
    """As it stands, a case that has no graph and no source to cut, and gets only its script."""

    def __init__(self) -> None:
        self.operators: int | None = None  # in the case, once a program of it was made
        self.notes: list[str] = []
        self.privacy = Privacy()

    @abstractmethod
    def write_reproducer(
        self, program: Program | None, failure: Failure, folder: Path
    ) -> list[str]:
        """Writes repro.py and all that it needs, and returns the files that hold the user's data.

        For a program, the folder has what `trial` wrote.
        """

    def programs(self) -> Iterator[Program]:
        """Whole graphs of the case that may show the bug, the likeliest first."""
        return iter(())

    def flow(self, program: Program) -> Flow | None:
        """Every value, as torch tensors. None if the program is invalid."""
        return None

    def refitted(self, program: Program) -> Program | None:
        """The program with its arguments fitted to its leaves' shapes. None if it is invalid."""
        return None

    def trial(self, program: Program, folder: Path) -> Trial:
        """Writes the program as a case into the folder, and returns the trial that runs it."""
        raise TypeError("this case has no programs")

    def blame(self, shows: Callable[[Backend], bool | None]) -> str | None:
        """The first stage at fault in a failure at run time."""
        return None

    def quicker_backend(self) -> Backend | None:
        """One that is likely to have the same bug, and on which probes cost less."""
        return None

    def shorter_backends(self) -> list[Backend]:
        """With fewer stages that may still show the failure, the shortest first."""
        return []

    def kernel(self) -> Any:
        """For a kernel that fails as it is. Its input is then cut down, and nothing else."""
        return None

    def whole_code(self) -> CodeSubject | None:
        return None

    def needing_code(self, program: Program, folder: Path) -> Any:
        """What `around` takes, which must pickle. None if the graph needs none of the code."""
        return None

    def around(self, graph: Any) -> CodeSubject | None:
        """A reduced graph with the settings and operators that the case's code puts around it."""
        return None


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

    def start(self) -> Code:
        """Raises CannotInline, as `write_reproducer` may."""

    def flow(self, code: Code) -> EagerRun | None:
        """None if the code is invalid."""

    def recorded(self, code: Code) -> dict[int, str]:
        """For the number of an expression, a plain one that gives its value or one like it."""

    def trace(self, code: Code, failure: Failure) -> Trace | None: ...

    def trial(self, code: Code, folder: Path) -> Trial: ...

    def write_reproducer(self, code: Code, failure: Failure, folder: Path) -> list[str]: ...
