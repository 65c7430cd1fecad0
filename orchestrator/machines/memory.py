"""Whether this machine, or the container in it, is short of memory."""

from contextlib import suppress
from pathlib import Path

import psutil

RESERVE = 1536 * 2**20
CGROUP = Path("/sys/fs/cgroup")


def memory_is_short() -> bool:
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError, KeyError):
        usage = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        available = min(available, int((CGROUP / "memory.max").read_text()) - int(usage["anon"]))
    return bool(available < RESERVE)
