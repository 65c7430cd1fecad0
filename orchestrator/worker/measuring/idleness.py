"""Wait for the machine's other work to end, before a timing is tried again."""

from __future__ import annotations

import time
from pathlib import Path

SAMPLE_SECONDS = 0.5
MOST_BUSY_SHARE = 0.2  # of all cores


def wait_until_idle(seconds: float) -> bool:
    """False if the machine was still busy after that long."""
    deadline = time.monotonic() + seconds
    while (is_busy := _busy_share() > MOST_BUSY_SHARE) and time.monotonic() < deadline:
        pass
    return not is_busy


def _busy_share() -> float:
    before = _ticks()
    time.sleep(SAMPLE_SECONDS)
    idle, whole = (now - then for now, then in zip(_ticks(), before, strict=True))
    return 1 - idle / whole if whole else 0.0


def _ticks() -> tuple[int, int]:
    """Idle and in all. Only Linux tells, and elsewhere the machine counts as idle."""
    try:
        ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    except OSError:
        return 0, 0
    return ticks[3] + ticks[4], sum(ticks)
