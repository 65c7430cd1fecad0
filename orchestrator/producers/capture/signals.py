"""Let each signal reach a captured program exactly once, whoever it was sent to."""

from __future__ import annotations

import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

RELAYED = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
ENDING = RELAYED[:4]
WAIT = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); open(0).read()"
SECONDS_TO_DIE = 0.3


class SignalRelay:
    """Ctrl-C, `timeout` and a job's scheduler signal the program too, and `kill PID` does not.

    A bystander in the same process group tells which it was: it dies of a signal that went to all.
    """

    def __init__(self, words: Sequence[str]) -> None:
        # With the program's words, so that `pkill -f train.py` meets it too.
        self.command = [sys.executable, "-I", "-S", "-c", WAIT, *words]
        self.waiting: list[int] = []
        self.count = 0  # of those that ask for an end

    def __enter__(self) -> SignalRelay:
        # One that is ignored, as under nohup, must stay so for the program.
        heard = [x for x in RELAYED if signal.getsignal(x) is not signal.SIG_IGN]
        self.before = {number: signal.signal(number, self._note) for number in heard}
        self._start_bystander()
        return self

    def __exit__(self, *_: object) -> None:
        self.bystander.communicate()
        for number, handler in self.before.items():
            signal.signal(number, handler)

    def pass_on_to(self, process: subprocess.Popen[bytes]) -> None:
        if not self.waiting:
            return
        with suppress(subprocess.TimeoutExpired):
            self.bystander.wait(SECONDS_TO_DIE)
        numbers, self.waiting = self.waiting, []
        if self.bystander.returncode is None:
            for number in numbers:
                process.send_signal(number)
        else:
            self.bystander.communicate()
            self._start_bystander()

    def _note(self, number: int, _: Any) -> None:
        self.waiting.append(number)
        self.count += number in ENDING

    def _start_bystander(self) -> None:
        nowhere = subprocess.DEVNULL
        self.bystander = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere
        )
