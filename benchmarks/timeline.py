"""Where a reduction's time goes, and the counts that have no noise.

python benchmarks/timeline.py [phases | counts] [CASE...]

By default, both for every case of buried/.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
from common import HERE, REGRESS, header, project, row
from reduction import CASES, INDUCTOR, seconds_of, used_cache

PHASES = {
    "RunTrial": "first run",
    "Confirm": "second run",
    "Reduce": "search",
    "SeekCulprit": "culprit",
    "RunScript": "script",
}
COUNTS = ("probes", "C++ builds", "processes", "late imports")


@contextmanager
def traced(name: str) -> Iterator[tuple[Path, Path]]:
    """A project with the case, and the log of its workers."""
    with project("") as folder:
        shutil.copy(HERE / f"buried/{name}.py", folder)
        (log := folder / "trace").touch()
        paths = {"PYTHONPATH": HERE / "tracing", "TRACE_FILE": log}
        lines = (f"variables.{key} = {json.dumps(str(path))}" for key, path in paths.items())
        with (folder / "pipeline.toml").open("a") as pipeline:
            pipeline.write("\n".join([*lines, INDUCTOR]))
        yield folder, log


def events(log: Path) -> list[tuple[str, ...]]:
    return [x for line in log.read_text().splitlines() if len(x := tuple(line.split())) == 3]


def counts(name: str) -> dict[str, int]:
    """With one job, since idle cores ask ahead. A late import is paid again in every fork."""
    with traced(name) as (folder, log):
        seconds_of(folder, [*REGRESS, "reduce", f"{name}.py", "--jobs", "1"])
        seen = [(kind, what) for kind, _, what in events(log)]
    started = [x for x in seen if x[0] != "import"]
    figures = started.count(("fork", "probe")), started.count(("program", "build")), len(started)
    return dict(zip(COUNTS, (*figures, len(set(seen) - set(started))), strict=True))


def phases(name: str) -> list[str]:
    """From when to when each ran, the time in all, and how many cores were busy on average."""
    alive: dict[str, list[float]] = defaultdict(list)
    with traced(name) as (folder, log), ThreadPoolExecutor(1) as pool:
        running = pool.submit(seconds_of, folder, [*REGRESS, "reduce", f"{name}.py"])
        started = time.perf_counter()
        psutil.cpu_percent()
        while not running.done():
            for _, pid, what in events(log):
                if what in PHASES and psutil.pid_exists(int(pid)):
                    alive[what].append(time.perf_counter() - started)
            time.sleep(0.2)
    busy = psutil.cpu_percent() / 100 * (os.cpu_count() or 1)
    spans = (f"{x[0]:.0f} to {x[-1]:.0f}" if x else "" for x in map(alive.get, PHASES))
    return [*spans, f"{running.result():.0f} s", f"{busy:.1f}"]


if __name__ == "__main__":
    parts = {"phases", "counts"}
    asked = parts.intersection(sys.argv) or parts
    names = [x for x in sys.argv[1:] if x not in parts] or list(CASES)
    used_cache()
    if "phases" in asked:
        header("case", *PHASES.values(), "exit", "cores busy")
        for name in names:
            row(f"`{name}`", *phases(name))
    if "counts" in asked:
        header("case", *COUNTS)
        for name in names:
            row(f"`{name}`", *counts(name).values())
