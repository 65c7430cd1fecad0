"""The race's end of the line to a contestant."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from multiprocessing.connection import Client, Connection, Pipe
from pathlib import Path
from typing import Any

from orchestrator.model.requests import RIVAL_SOCKET
from orchestrator.worker.measuring.contestant import Entry, compete
from orchestrator.worker.processes.children import Child, pause


class DroppedOut(Exception):
    def __init__(self, side: Side, how: str) -> None:
        super().__init__(f"{side.name} {how}")
        self.role = side.role


class Side:
    """Forked from this process, or from the server of a rival in `rival_folder`."""

    def __init__(
        self, role: str, name: str, entry: Entry, patience: float, rival_folder: str = ""
    ) -> None:
        self.role, self.name, self.entry, self.patience = role, name, entry, patience
        self.children: list[Child] = []
        self.line = _called(Path(rival_folder)) if rival_folder else self._forked()
        self.compiling: tuple[float, float] | None = None

    def start(self) -> None:
        self.line.send(self.entry)

    def ready(self) -> tuple[float, float]:
        """The seconds that it took to compile, and those of the fixed work."""
        self.compiling = self.compiling or self._answer()
        return self.compiling

    def block(self) -> float:
        with suppress(ConnectionError):  # the answer will tell
            self.line.send(True)
        return float(self._answer())

    def close(self) -> None:
        self.line.close()
        for child in self.children:
            child.kill()

    def _forked(self) -> Connection:
        mine, theirs = Pipe()
        with theirs:
            self.children.append(Child(lambda: compete(theirs), float("inf"), None))
        return mine

    def _answer(self) -> Any:
        deadline = time.monotonic() + self.patience
        while not pause(self.children, also=[self.line.fileno()]):
            # This also takes what it prints, or it would stall on a full pipe.
            self.children = [child for child in self.children if child.poll() is None]
            if time.monotonic() > deadline:
                raise DroppedOut(self, f"gave no answer within {self.patience:g} s")
        try:
            answer = self.line.recv()
        except (EOFError, ConnectionError):
            raise DroppedOut(self, "ended its process") from None
        if isinstance(answer, str):
            raise DroppedOut(self, f"failed: {answer}")
        return answer


def _called(folder: Path) -> Connection:
    before = os.getcwd()
    os.chdir(folder)  # a socket's path must be short
    try:
        return Client(RIVAL_SOCKET)
    finally:
        os.chdir(before)
