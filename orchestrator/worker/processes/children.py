"""Run a function in a forked child, and watch its output, its time and its memory."""

from __future__ import annotations

import faulthandler
import os
import pickle
import select
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal, NoReturn, TypeVar

from orchestrator.model.reports import Exit
from orchestrator.worker.processes import private, tree

LOG_END_BYTES = 64 * 1024
POLL_SECONDS = 0.05
T = TypeVar("T")


class BoundedLog:
    """The head and the tail of a stream of any length."""

    def __init__(self) -> None:
        self.head = self.tail = b""
        self.length = 0

    def add(self, chunk: bytes) -> None:
        self.length += len(chunk)
        room = LOG_END_BYTES - len(self.head)
        self.head += chunk[:room]
        self.tail = (self.tail + chunk[room:])[-LOG_END_BYTES:]

    def text(self) -> str:
        left_out = self.length - len(self.head) - len(self.tail)
        gap = f"\n[{left_out} bytes left out]\n".encode() if left_out else b""
        return (self.head + gap + self.tail).decode(errors="replace")


class Child:
    """A process in a session of its own, so that a kill reaches all that it started."""

    def __init__(self, work: Callable[[], object], timeout: float, memory: int | None) -> None:
        self.memory = memory
        self.has_probes = False  # children in sessions of their own, with limits of their own
        self.log = BoundedLog()
        self.started = self.weighed = time.monotonic()
        self.deadline = self.started + timeout
        self.output, writer = os.pipe()
        _flush()  # or the child would write what is buffered a second time
        self.pid = private.fork()
        if self.pid == 0:
            _become_child(work, writer)
        os.close(writer)
        os.set_blocking(self.output, False)
        self.output_open = True

    def poll(self) -> Exit | None:
        self._read(
            chunks=16
        )  # no more, or a child that never stops printing would escape its limits
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        if pid:
            # What it left running would hold its output open.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            return self._ended(status, None)
        now = time.monotonic()
        if now > self.deadline:
            return self.kill("time")
        if self.memory and now - self.weighed > POLL_SECONDS / 2:
            self.weighed = now
            if tree.resident_bytes(self.pid, self.pid if self.has_probes else None) > self.memory:
                return self.kill("memory")
        return None

    def wait(self) -> Exit:
        while (ended := self.poll()) is None:
            pause([self])
        return ended

    def kill(self, limit: Literal["time", "memory"] | None = None) -> Exit:
        if limit == "time":
            # faulthandler answers with the Python stack, which tells where it hung.
            os.kill(self.pid, signal.SIGUSR1)
            time.sleep(POLL_SECONDS)
        tree.kill_group(self.pid)
        return self._ended(os.waitpid(self.pid, 0)[1], limit)

    def _read(self, chunks: int) -> None:
        with suppress(BlockingIOError):
            for _ in range(chunks):
                chunk = os.read(self.output, LOG_END_BYTES)
                self.log.add(chunk)
                if not chunk:
                    self.output_open = False
                    break

    def _ended(self, status: int, limit: Literal["time", "memory"] | None) -> Exit:
        self._read(chunks=32)
        os.close(self.output)
        seconds = time.monotonic() - self.started
        return Exit(os.waitstatus_to_exitcode(status), self.log.text(), seconds, limit)


def result_of(work: Callable[[], T], timeout: float, memory: int | None) -> tuple[T | None, Exit]:
    """For work that may crash, hang or change this process. None if it fails, in whatever way."""
    # A file, since a pipe would fill up while nobody reads it.
    with tempfile.TemporaryFile() as answer:

        def send() -> None:
            pickle.dump(work(), answer)
            answer.flush()

        ended = Child(send, timeout, memory).wait()
        answer.seek(0)
        # The work may also have ended its process with status 0.
        data = b"" if ended.status else answer.read()
        return pickle.loads(data) if data else None, ended


def pause(children: Sequence[Child], also: Sequence[int] = ()) -> bool:
    """Sleep until a child may have news. True if one of the descriptors in `also` is readable."""
    talking = [child.output for child in children if child.output_open]
    # A child that closed its output is about to end, as a rule.
    seconds = POLL_SECONDS if len(talking) == len(children) else 0.002
    readable, _, _ = select.select([*talking, *also], [], [], seconds)
    return any(descriptor in also for descriptor in readable)


def _become_child(work: Callable[[], object], output: int) -> NoReturn:
    status = 1
    try:
        os.setsid()
        tree.die_with_parent()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        faulthandler.enable(2)
        faulthandler.register(signal.SIGUSR1, 2)
        work()
        status = 0
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else int(request.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        # Never return into the parent's code, nor run its exit handlers.
        _flush()
        os._exit(status & 0xFF)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
