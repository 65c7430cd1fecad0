"""The program's other threads, which may read or change what a call does."""

from __future__ import annotations

import threading
import time

from orchestrator.worker.recording import private

OF_DATA_LOADERS = ("QueueFeederThread", "_pin_memory_loop")


def times() -> dict[object, int]:
    """The processor time of each. One that has not run has changed nothing."""
    found: dict[object, int] = {}
    for other in _others():
        try:
            with open(f"/proc/self/task/{other.native_id}/schedstat", "rb") as file:
                found[other] = int(file.read().split()[0])
        except OSError:
            found[other] = time.monotonic_ns()
    return found


def have_run_since(earlier: dict[object, int]) -> bool:
    return not earlier.items() <= times().items()


def may_look_at_state() -> bool:
    return bool(_others())


def _others() -> list[threading.Thread]:
    """Without those that only carry batches, and autograd's, which Python did not start."""
    others = set(threading.enumerate()) - {threading.current_thread(), *private.inductors_threads()}
    return [x for x in others if not any(name in x.name for name in (*OF_DATA_LOADERS, "Dummy-"))]
