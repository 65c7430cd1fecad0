"""The host: how soon it answers, and how it grows from 1,000 tests to 10,000.

python benchmarks/scale.py [TESTS ...]
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from typing import Any

from common import HERE, REGRESS, header, measure, project, row

CASE = """import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return x.relu()

def get_inputs(number):
    return [torch.full((2,), float(number))]
"""
PIPELINE = """
[backends.b]
compiler = "identity:compile"
[suites.s]
cases = ["case.py"]
parameters = {{ number = {numbers} }}
"""


def median_seconds(command: list[str], **options: Any) -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, **options)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(7))


def answers() -> None:
    header("command", "median of 7")
    row("`python -c pass`", f"{median_seconds([sys.executable, '-c', 'pass']):.2f} s")
    for command in ("--help", "check", "list"):
        row(f"`regress {command}`", f"{median_seconds([*REGRESS, command], cwd=HERE.parent):.2f} s")


def growth(counts: list[int]) -> None:
    header("tests", "time", "per test", "host memory", "again, all cached")
    for count in counts:
        with project(PIPELINE.format(numbers=list(range(count)))) as folder:
            (folder / "case.py").write_text(CASE)
            (folder / "identity.py").write_text(
                "def compile(program):\n    return program.module()"
            )
            first, again = (measure([*REGRESS, "run"], folder, cold=False) for _ in range(2))
        memory = f"{max(first.own_megabytes, again.own_megabytes):.0f} MB"
        each = f"{1000 * first.seconds / count:.0f} ms"
        row(count, f"{first.seconds:.0f} s", each, memory, f"{again.seconds:.1f} s")


if __name__ == "__main__":
    answers()
    growth(list(map(int, sys.argv[1:])) or [100, 1000, 10_000])
