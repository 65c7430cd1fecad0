"""Run a command with the recorder in each of its Pythons."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from orchestrator.environments.facts import PACKAGE
from orchestrator.model.built_in import TELEMETRY_OFF
from orchestrator.model.recording import FOLDER_VARIABLE, LAST_ERROR, TEST_VARIABLE
from orchestrator.model.reports import Exit
from orchestrator.producers.capture.orphans import adopting
from orchestrator.producers.capture.recording import Recording
from orchestrator.producers.capture.signals import SignalRelay

STARTUP = PACKAGE / "worker" / "recording" / "startup"
LOG_BYTES = 2**17
GRACE_SECONDS, POLL_SECONDS = 2, 0.05


@dataclass
class Command:
    words: Sequence[str]
    directory: Path
    variables: Mapping[str, str]
    timeout: float | None = None
    attached: bool = False  # it gets this process's terminal, descriptors and signals
    cancelled: Callable[[], bool] = lambda: False

    def record(self, recording: Recording) -> None:
        """Raises OSError if it does not start."""
        folder, started = recording.folder, time.monotonic()
        search_path = filter(None, [str(STARTUP), self.variables.get("PYTHONPATH")])
        hook = {"PYTHONPATH": os.pathsep.join(search_path), FOLDER_VARIABLE: str(folder)}
        # The recorder names calls after this test, which would be the one that runs regress.
        inherited = {name: x for name, x in self.variables.items() if name != TEST_VARIABLE}
        log = folder / (LAST_ERROR if self.attached else "log")
        with adopting(), ExitStack() as stack:
            relay, streams = None, dict[str, Any](close_fds=False)
            if self.attached:
                relay = stack.enter_context(SignalRelay(self.words))
            else:
                output = stack.enter_context(log.open("wb"))
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(
                self.words, cwd=self.directory, env=inherited | hook | TELEMETRY_OFF, **streams
            )
            limit = self._wait(process, started, recording, relay)
            seconds = time.monotonic() - started
            recording.was_interrupted = bool(relay and relay.count)
            before = relay.count if relay else 0
            recording.wait_for_twins(
                lambda: self.cancelled() or bool(relay and relay.count > before)
            )
        recording.ended = Exit(process.returncode, _end_of(log), seconds, "time" if limit else None)

    def _wait(
        self,
        process: subprocess.Popen[bytes],
        started: float,
        recording: Recording,
        relay: SignalRelay | None,
    ) -> bool:
        """Returns whether it passed its time limit."""
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
                return False
            if relay:
                relay.pass_on_to(process)
            recording.collect()
            is_late = self.timeout is not None and time.monotonic() > started + self.timeout
            if is_late or self.cancelled():
                _end(process)
                return is_late


def _end_of(log: Path) -> str:
    if not log.exists():
        return ""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_BYTES))
        return file.read().decode(errors="replace")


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
