"""One process's share of a capture: its subjects, its twins, and the time that it has spent."""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import shutil
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import torch

from orchestrator.model import recording
from orchestrator.model.device_names import OUT_OF_MEMORY
from orchestrator.model.recording import Rules, Settings, Subject, Verdict
from orchestrator.model.reports import Report
from orchestrator.worker.device_failures import is_out_of_memory
from orchestrator.worker.failures import failure_from
from orchestrator.worker.recording import origins, private

# Judging may take this long at first, and then this share of the program's time.
FREE_SECONDS, SHARE = 2.5, 0.03
MOST_WORKING, MOST_WAITING = 2, 8  # calls whose twins judge, or wait for a backward pass
LONGEST_WAIT = 120  # seconds, of a twin for a backward pass
POLL_SECONDS = 0.005
FOLDER = os.environ.get(recording.FOLDER_VARIABLE, "")


class Judge(Protocol):
    """What holds one call to eager at one level."""

    closed_at: float | None

    @property
    def is_behind(self) -> bool:
        """It does nothing until it is told to catch up."""

    def close(self) -> None: ...

    def catch_up(self) -> None: ...

    def cost(self) -> float | None:
        """In seconds. None until it has finished."""


@dataclass
class JudgedCall:
    folder: Path
    judges: list[Judge] = field(default_factory=list)
    started: float = field(default_factory=time.monotonic)
    has_returned: bool = False

    @property
    def working_since(self) -> float | None:
        times = [None if x.is_behind else x.closed_at for x in self.judges]
        return max(times, default=self.started) if self.has_returned and all(times) else None  # type: ignore[type-var]

    def close(self) -> None:
        for judge in self.judges:
            judge.close()


class CallCount:
    """It lies in a file, so that it is right even if the program is killed."""

    def __init__(self, path: Path) -> None:
        with private.unnoticed():
            self.memory = torch.from_file(str(path), True, 1, dtype=torch.int64, device="cpu")
        self.number = ctypes.c_int64.from_address(self.memory.data_ptr())


class Session:
    def __init__(self, folder: Path) -> None:
        self.folder, self.pid = folder, os.getpid()
        self.settings: Settings = recording.read(folder / recording.SETTINGS)
        self.started, self.spent = time.monotonic(), 0.0
        self.calls: list[JudgedCall] = []
        self.lock, self.numbers = threading.RLock(), itertools.count()
        self.ordinals: Counter[object] = Counter()
        self.series: dict[object, Any] = {}
        self.test = ""
        self.in_flight = self.overlaps = 0  # compiled calls, in all threads
        atexit.register(self.finish)

    def begin_test(self, test: str) -> None:
        """Each test of a suite is judged as a program of its own would be."""
        if self.test:
            self.started, self.spent = time.monotonic(), 0.0
        self.test, self.series = test, {}

    def new_key(self) -> str:
        return f"{time.time_ns()}-{self.pid}-{next(self.numbers)}"

    def new_case_folder(self) -> Path:
        folder = self.folder / recording.CASES / f"{self.new_key()}-{os.getpid()}"
        folder.mkdir()
        (folder / recording.MARK).touch()  # so that its data stays private
        return folder

    def new_subject(self, function: str, mode: str, defined: str, has_graph: bool) -> Subject:
        distributed = torch.distributed
        rank = (
            distributed.get_rank()
            if distributed.is_available() and distributed.is_initialized()
            else None
        )
        self.ordinals[name := (function, mode, rank, defined)] += 1
        subject = Subject(
            *name, self.ordinals[name], has_graph, caller(), sys.executable, self.new_key()
        )
        recording.write(self.folder / recording.SUBJECTS / subject.key, subject)
        return subject

    def rules_of(self, subject: Subject) -> Rules:
        """An override names results, and only the host knows what this one's name will be."""
        path = self.folder / recording.RULES / subject.key
        while not (self.settings.rules or path.exists()) and self.folder.exists():
            time.sleep(POLL_SECONDS)
        return self.settings.rules or recording.read(path)

    def file(self, verdict: Verdict) -> None:
        recording.write(
            self.folder / recording.VERDICTS / f"{self.new_key()}-{os.getpid()}", verdict
        )

    def is_first_to(self, subject: Subject, claim: str) -> bool:
        """Among the twins of all its calls."""
        try:
            self.mark(subject, claim).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def mark(self, subject: Subject, name: str) -> Path:
        return self.folder / recording.COUNTS / f"{subject.key}.{name}"

    def begin_call(self) -> JudgedCall:
        with self.lock:
            waiting = [x for x in self.calls if x.has_returned and x.working_since is None]
            for call in waiting[: max(0, len(waiting) - MOST_WAITING + 1)]:
                call.close()
            self.catch_up()
            while self.working() > MOST_WORKING:
                time.sleep(POLL_SECONDS)
            self.calls.append(call := JudgedCall(self.folder / recording.TWINS / self.new_key()))
            call.folder.mkdir()
            return call

    def catch_up(self) -> None:
        """Only in a call that is judged, since this waits for the GPU."""
        if private.is_in_transform():  # which would take in the runs of another call
            return
        with self.lock:
            for judge in [x for call in self.calls if call.has_returned for x in call.judges]:
                judge.catch_up()

    def working(self) -> int:
        """How many calls are being judged. Those that are done are forgotten."""
        with self.lock:
            for call in [x for x in self.calls if x.has_returned]:
                if time.monotonic() - call.started > LONGEST_WAIT:
                    call.close()
                costs = [x.cost() for x in call.judges]
                if None not in costs:
                    self.spent += sum(x or 0 for x in costs)
                    self.calls.remove(call)
                    shutil.rmtree(call.folder, ignore_errors=True)
            return sum(x.working_since is not None for x in self.calls)

    def can_afford_a_call(self) -> bool:
        """It waits for the twins to catch up, for as long as that too can be afforded."""
        while self._seconds_left() > 0:
            if self.working() < MOST_WORKING:
                return self._seconds_left() > 0
            time.sleep(POLL_SECONDS)
        return False

    def _seconds_left(self) -> float:
        now = time.monotonic()
        running = sum(now - (x.working_since or now) for x in list(self.calls))
        return FREE_SECONDS + SHARE * (now - self.started) - self.spent - running

    def finish(self) -> None:
        if os.getpid() == self.pid:
            for call in list(self.calls):
                call.close()
            with suppress(OSError):
                self.catch_up()
                self.working()

    @contextmanager
    def guarded(self, subject: Any) -> Iterator[None]:
        """A fault of ours must neither reach the program nor pass. `subject` gives whom it hit."""
        try:
            yield
        except Exception as error:
            failure = failure_from(error, "infrastructure", None)
            if is_out_of_memory(error):
                failure = replace(
                    failure, message=f"not judged: {OUT_OF_MEMORY}: {failure.message}"
                )
            with suppress(OSError):  # the host has gone
                self.file(Verdict(subject(), 0, "function", report=Report(failure)))


@cache
def current() -> Session:
    return Session(Path(FOLDER))


def note_fault(error: Exception) -> None:
    """Of ours, where there is no subject yet. The program goes on, and the run is red."""
    with suppress(OSError):  # the host has gone
        Path(FOLDER, recording.BROKEN).write_text(f"regress broke at a call: {error!r}", "utf-8")


def caller() -> str:
    """The innermost line outside installed packages, or else outside torch."""
    frames = [(x.f_code.co_filename, line) for x, line in traceback.walk_stack(sys._getframe())]
    frames = [x for x in frames if not x[0].startswith((private.TORCH, os.path.dirname(__file__)))]
    frames = [x for x in frames if not x[0].endswith("contextlib.py")]
    own = (x for x in frames if not origins.is_installed(x[0]))
    file, line = next(own, frames[0] if frames else ("<unknown>", 0))
    return f"{file}:{line}"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=current.cache_clear)
