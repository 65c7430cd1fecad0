"""Find, weigh and end the processes below this one. Beyond process groups, this needs Linux."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *arguments: 0


def die_with_parent() -> None:
    """For the leader of a process group."""
    if sys.platform == "linux":
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        watch_parent()


def watch_parent() -> None:
    """By a process, since a thread gets no turn while native code hangs."""
    script = f"while kill -0 {os.getppid()}; do sleep 1; done; kill -KILL 0"
    os.posix_spawn("/bin/sh", ["sh", "-c", f"exec >/dev/null 2>&1; {script}"], os.environ)


def adopt_orphans() -> None:
    """Become the parent of descendants whose own parent ends, so that none can slip away."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            found += map(int, Path(f"/proc/{pid}/task/{task}/children").read_text().split())
    return found


def resident_bytes(pid: int, session: int | None = None) -> int:
    """Of a process and all its descendants, or only of those in one session."""
    try:
        if session not in (None, os.getsid(pid)):
            return 0
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    except OSError:
        return 0
    below = sum(resident_bytes(child, session) for child in children(pid))
    return pages * os.sysconf("SC_PAGE_SIZE") + below


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Ends this process with SIGALRM if the block takes longer, in native code too."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def kill_group(pid: int) -> None:
    for kill in (os.killpg, os.kill):
        with suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


def kill_children(spare: Container[int] = ()) -> None:
    """With `adopt_orphans`, each round brings up the next generation, until none is left."""
    while strays := [pid for pid in children(os.getpid()) if pid not in spare]:
        for pid in strays:
            kill_group(pid)
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)
