"""A twin is a fork made just before a call. It learns what the call did, and judges it.

The program and the twin talk through files, so that the program holds no descriptor of ours.
"""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.model import recording
from orchestrator.model.atomic import replacing
from orchestrator.model.recording import DONE
from orchestrator.worker.recording import parcels, sandbox

CLOSED = "closed"
FIRST_POLL, LAST_POLL = 0.002, 0.05  # seconds


class Twin:
    """As the program sees it."""

    is_behind = False

    def __init__(self, folder: Path, live: Callable[[Mailbox], None]) -> None:
        """Raises OSError if there can be no fork."""
        self.folder, self.sent, self.pid = folder, 0, os.getpid()
        self.closed_at: float | None = None
        folder.mkdir()
        if (child := sandbox.fork()) == 0:
            status = 1
            try:
                sandbox.cut_off()
                lock = os.open(folder / recording.LOCK, os.O_WRONLY | os.O_CREAT)
                fcntl.flock(lock, fcntl.LOCK_EX)
                # A second fork makes it an orphan, which the program's own `wait` never meets.
                if twin := sandbox.fork():
                    os.write(lock, str(twin).encode())
                else:
                    _live(Mailbox(folder, self.pid), live)
                status = 0
            finally:
                os._exit(status)
        with suppress(ChildProcessError):  # the program ignores SIGCHLD, or has waited itself
            if os.waitpid(child, 0)[1]:
                (folder / recording.LOCK).unlink(missing_ok=True)
                raise OSError("the fork could not be cut off from the program")

    def send(self, message: object) -> None:
        if self.closed_at is None and not (self.folder / DONE).exists():
            with replacing(self.folder / str(self.sent)) as path, path.open("wb") as stream:
                parcels.dump(message, stream)
            self.sent += 1

    def close(self) -> None:
        if self.closed_at is None and os.getpid() == self.pid:
            self.closed_at = time.monotonic()
            with suppress(OSError):
                (self.folder / CLOSED).touch()

    def catch_up(self) -> None:
        """It judges by itself."""

    def cost(self) -> float | None:
        if recording.is_alive(self.folder):
            return None
        if self.folder.exists() and not (self.folder / DONE).exists():
            (self.folder.parents[2] / recording.BROKEN).write_text(recording.TWIN_DIED)
        self.close()
        return outcome_of(self.folder)[1]


class Mailbox:
    """As the twin sees it."""

    def __init__(self, folder: Path, program: int) -> None:
        self.folder, self.program = folder, program
        self.messages: list[Any] = []
        self.is_closed = self.is_program_gone = self.has_passed = False

    def wait(self, until: Callable[[], object], seconds: float = float("inf")) -> None:
        deadline, pause = time.monotonic() + seconds, FIRST_POLL
        self._fetch()
        while not (until() or time.monotonic() > deadline):
            time.sleep(pause)
            self._fetch()
            pause = min(LAST_POLL, pause * 1.2)

    def _fetch(self) -> None:
        root = self.folder.parents[2]
        if not root.exists():
            os._exit(0)
        self.is_program_gone = (
            sandbox.state_of(self.program) == "Z" or (root / recording.ENDED).exists()
        )
        self.is_closed = self.is_program_gone or (self.folder / CLOSED).exists()
        while (path := self.folder / str(len(self.messages))).exists():
            with path.open("rb") as stream:
                self.messages.append(parcels.load(stream))
            path.write_bytes(b"")


def outcome_of(folder: Path) -> tuple[bool, float]:
    """Whether that twin passed all of its call, and the processor time that it took."""
    try:
        return recording.read(folder / DONE)
    except OSError:
        return False, 0.0


def _live(mailbox: Mailbox, live: Callable[[Mailbox], None]) -> None:
    live(mailbox)
    recording.write(mailbox.folder / DONE, (mailbox.has_passed, sum(os.times()[:4])))
