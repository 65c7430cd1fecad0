"""What the benchmarks share: a throwaway project, a stopwatch and a table."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

HERE = Path(__file__).resolve().parent
REGRESS = [sys.executable, "-m", "orchestrator"]


@dataclass(frozen=True)
class Measured:
    seconds: float
    own_megabytes: float  # peak, of the process alone
    all_megabytes: float  # peak, with all below it and shared pages counted once
    output: str


@contextmanager
def project(pipeline: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="benchmark-") as name:
        environment = f"[environments.here]\ninterpreter = {json.dumps(sys.executable)}"
        Path(name, "pipeline.toml").write_text(f"version = 1\n{environment}\n{pipeline}")
        yield Path(name)


def measure(
    command: Sequence[str],
    folder: Path,
    check: bool = True,
    cold: bool = True,
    weigh_all: bool = False,
) -> Measured:
    """`cold` starts with no compiled kernels. Inductor's precompiled header is shared."""
    with tempfile.TemporaryDirectory() as kernels, tempfile.TemporaryFile("w+") as output:
        variables = {"PYTHONPATH": str(HERE.parent)}
        variables |= {"TORCHINDUCTOR_CACHE_DIR": kernels} if cold else {}
        started, own, total = time.perf_counter(), 0, 0
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | variables, stdout=output, stderr=output
        )
        watched = psutil.Process(process.pid)
        while _still_runs(process):
            own = max(own, _bytes(watched, "rss"))
            if weigh_all:
                family = [watched, *watched.children(recursive=True)]
                total = max(total, sum(_bytes(member, "pss") for member in family))
        seconds = time.perf_counter() - started
        output.seek(0)
        measured = Measured(seconds, own / 1e6, total / 1e6, output.read())
    if check and process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{measured.output[-3000:]}")
    return measured


def results(folder: Path) -> list[dict[str, Any]]:
    return list(json.loads((folder / "artifacts/results.json").read_text())["results"])


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def _still_runs(process: subprocess.Popen[bytes]) -> bool:
    try:
        process.wait(0.25)
    except subprocess.TimeoutExpired:
        return True
    return False


def _bytes(process: psutil.Process, kind: str) -> int:
    try:
        usage = process.memory_full_info() if kind == "pss" else process.memory_info()
    except psutil.Error:
        return 0
    return int(getattr(usage, kind))
