"""Adopt a captured program's twins, which a container's first process might never bury."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def adopting() -> Iterator[None]:
    done = threading.Event()

    def bury_until_done() -> None:
        while not done.wait(1):
            _bury()

    _adopt(True)
    threading.Thread(target=bury_until_done, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        _adopt(False)
        _bury()


def _adopt(is_on: bool) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (is_on, 0, 0, 0)))


def _bury() -> None:
    for child in psutil.Process().children():
        with suppress(OSError):
            # What this process started is in its session or leads one, and has its own `wait`.
            if os.getsid(child.pid) not in (child.pid, os.getsid(0)):
                os.waitpid(child.pid, os.WNOHANG)
