"""Run a command with the recorder in each of its Pythons, and read what that left."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

from orchestrator.environments.facts import PACKAGE
from orchestrator.model.recording import FACTS, FOLDER_VARIABLE, TEST_VARIABLE, RecordedCall
from orchestrator.model.reports import Exit

STARTUP = PACKAGE / "worker" / "recording" / "startup"
CHUNK_BYTES, LOG_BYTES = 2**16, 2**17
GRACE_SECONDS = 2


@dataclass(frozen=True)
class Recording:
    ended: Exit
    calls: dict[Path, RecordedCall]  # by folder, in the order in which they were made


@dataclass
class Command:
    words: Sequence[str]
    directory: Path
    variables: Mapping[str, str]
    timeout: float | None = None
    attached: bool = False  # to this process's input and output
    cancelled: Callable[[], bool] = lambda: False

    def record(self, folder: Path) -> Recording:
        """Raises OSError if it does not start."""
        folder.mkdir(parents=True)
        search_path = filter(None, [str(STARTUP), self.variables.get("PYTHONPATH")])
        hook = {"PYTHONPATH": os.pathsep.join(search_path), FOLDER_VARIABLE: str(folder)}
        # The recorder names calls after this test, which would be the one that runs regress.
        inherited = {name: x for name, x in self.variables.items() if name != TEST_VARIABLE}
        started, tail = time.monotonic(), deque[int](maxlen=LOG_BYTES)
        process = subprocess.Popen(
            self.words,
            cwd=self.directory,
            env=inherited | hook,
            stdin=None if self.attached else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        relays = [
            threading.Thread(target=self._relay, args=(stream, number, tail), daemon=True)
            for stream, number in ((process.stdout, 1), (process.stderr, 2))
        ]
        for relay in relays:
            relay.start()
        in_time = self._wait(process, started)
        for relay in relays:
            relay.join(GRACE_SECONDS)  # a process that it left behind may hold the pipe open
        log, seconds = bytes(tail).decode(errors="replace"), time.monotonic() - started
        ended = Exit(process.returncode, log, seconds, None if in_time else "time")
        found = sorted(path.parent for path in folder.glob(f"*/{FACTS}"))
        return Recording(ended, {path: RecordedCall.load(path) for path in found})

    def _wait(self, process: subprocess.Popen[bytes], started: float) -> bool:
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
                return True
            is_late = self.timeout is not None and time.monotonic() > started + self.timeout
            if is_late or self.cancelled():
                _end(process)
                return not is_late

    def _relay(self, stream: IO[bytes], descriptor: int, tail: deque[int]) -> None:
        with stream:
            while chunk := os.read(stream.fileno(), CHUNK_BYTES):
                tail.extend(chunk)
                with suppress(OSError):
                    while chunk and self.attached:
                        chunk = chunk[os.write(descriptor, chunk) :]


def _end(process: subprocess.Popen[bytes]) -> None:
    below: list[Any] = []
    with suppress(psutil.Error):
        below = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_SECONDS)
    for each in (*below, process):
        with suppress(psutil.Error):
            each.kill()
    process.wait()


def how_it_ended(ended: Exit) -> str:
    if ended.limit:
        return "passed its time limit"
    if ended.status >= 0:
        return f"ended with status {ended.status}"
    names = {known.value: known.name for known in signal.Signals}
    return f"died of {names.get(-ended.status, f'signal {-ended.status}')}"
