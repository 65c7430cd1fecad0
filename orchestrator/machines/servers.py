"""The host's end of the warm servers: start them, ask them, and end them."""

from __future__ import annotations

import os
import re
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from orchestrator.environments.facts import PACKAGE, Environment
from orchestrator.environments.variables import redact
from orchestrator.model.errors import InfrastructureError
from orchestrator.model.requests import FUNCTION, Request, WarmUp

BOOT = PACKAGE / "worker" / "boot.py"
WARM_UP_SECONDS = 240
TRIES = 3


class Cancelled(Exception):
    """The run is ending, and the request got no answer."""


class Server:
    """Starts on first use, and again after it died or was stopped for its memory."""

    def __init__(
        self, environment: Environment, warm_up: WarmUp, log: Path, announce: Callable[[str], None]
    ) -> None:
        self.environment, self.warm_up, self.log, self.announce = (
            environment,
            warm_up,
            log,
            announce,
        )
        self.starting = threading.RLock()
        self.process: subprocess.Popen[bytes] | None = None
        self.control: socket.socket | None = None
        self.idle: list[socket.socket] = []
        self.busy: set[socket.socket] = set()
        self.closed = False

    def start(self) -> None:
        """A compiler that breaks its warm-up is left to break its tests, where it is judged."""
        with self.starting:
            if self.control and self.process and self.process.poll() is None:
                return
            self.stop()
            while not self._started():
                said = self._last_words()
                if self.warm_up.compiler is None:
                    raise InfrastructureError(f"the worker does not start: {said}")
                self.announce(
                    f"warming up {self.warm_up.compiler} failed, tests start cold: {said}"
                )
                plain = WarmUp(FUNCTION, device=self.warm_up.device)
                self.warm_up = replace(plain, compiler=None) if self.warm_up == plain else plain

    def ask(self, make_request: Callable[[], Request], waiting: Callable[[], None]) -> Any:
        """`make_request` is called for each try, and `waiting` ten times a second."""
        for _ in range(TRIES):
            self._check_open()
            request = make_request()
            with suppress(EOFError, ConnectionError), self._lane() as connection:
                connection.send(request)
                while not connection.poll(0.1):
                    waiting()
                return connection.recv()
        self._check_open()
        raise InfrastructureError(f"the worker died {TRIES} times: {self._last_words()}")

    def stop_if_idle(self) -> None:
        if self.starting.acquire(blocking=False):
            try:
                if not self.busy:
                    self.stop()
            finally:
                self.starting.release()

    def stop(self) -> None:
        """A server or lane whose socket closes kills all below it, then leaves."""
        lanes, self.idle = self.idle, []
        control, self.control = self.control, None
        process, self.process = self.process, None
        for end in filter(None, [*lanes, control]):
            _hang_up(end)
            end.close()
        if process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def interrupt(self) -> None:
        self.closed = True
        for end in filter(None, [*self.busy, self.control]):
            _hang_up(end)

    @contextmanager
    def _lane(self) -> Iterator[Connection]:
        with self.starting:
            self.start()
            lane = self.idle.pop() if self.idle else self._new_lane()
            self.busy.add(lane)
        try:
            self._check_open()
            with Connection(os.dup(lane.fileno())) as connection:
                yield connection
            self.idle.append(lane)
        except BaseException:
            lane.close()
            raise
        finally:
            self.busy.discard(lane)

    def _new_lane(self) -> socket.socket:
        assert self.control
        mine, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self.control, [b"."], [theirs.fileno()])
        return mine

    def _started(self) -> bool:
        self.control, theirs = socket.socketpair()
        self._check_open()
        with theirs, self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [self.environment.interpreter, str(BOOT), "serve", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.log.parent,
                env=self.environment.variables,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        with suppress(EOFError, ConnectionError), Connection(os.dup(self.control.fileno())) as line:
            line.send(self.warm_up)
            if line.poll(WARM_UP_SECONDS) and line.recv():
                return True
        self.stop()
        self._check_open()
        return False

    def _check_open(self) -> None:
        if self.closed:
            raise Cancelled

    def _last_words(self) -> str:
        lines = self.log.read_text(errors="replace").strip().splitlines() or ["it said nothing"]
        errors = [line for line in lines if re.match(r"[\w.]+Error\b", line)]
        return redact((errors or lines)[-1][:500])


def _hang_up(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
