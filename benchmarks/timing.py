"""How often a latency budget of 1.2 errs while a neighbour comes and goes on every core.

python benchmarks/timing.py [RUNS]
"""

from __future__ import annotations

import multiprocessing
import os
import random
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from common import REGRESS, header, measure, project, results, row

CASE = """import torch

def get_model(run):
    layers = [x for _ in range(4) for x in (torch.nn.Linear(256, 256), torch.nn.GELU())]
    return torch.nn.Sequential(*layers)

def get_inputs(run):
    return [torch.randn(64, 256)]
"""
# Real work, and exactly half as much again: every other call is made twice.
COMPILER = """import itertools

def compile(program, repeats):
    module, counts = program.module(), itertools.cycle(repeats)

    def run(*inputs):
        return [module(*inputs) for _ in range(next(counts))][-1]

    return run
"""
PIPELINE = """
[backends.b]
compiler = "own:compile"
options = {{ repeats = {repeats} }}

[suites.s]
cases = ["model.py"]
parameters = {{ run = {runs} }}
budgets = {{ latency = 1.2 }}
"""


def neighbour(seed: int) -> None:
    chance, block = random.Random(seed), bytes(32_000_000)
    while True:
        end = time.monotonic() + chance.expovariate(1 / 0.6)
        while time.monotonic() < end:
            bytearray(block)
        time.sleep(chance.expovariate(1 / 0.4))


@contextmanager
def busy_machine() -> Iterator[None]:
    cores = range(len(os.sched_getaffinity(0)))
    with multiprocessing.Pool(len(cores)) as pool:
        pool.map_async(neighbour, cores, chunksize=1)
        yield


def gate(runs: int, repeats: list[int], baseline: str | None = None, keep: str = "") -> list[Any]:
    with project(PIPELINE.format(repeats=repeats, runs=list(range(runs)))) as folder:
        (folder / "model.py").write_text(CASE)
        (folder / "own.py").write_text(COMPILER)
        flags = ["--baseline", baseline] if baseline else []
        measure([*REGRESS, "run", "--no-reduce", *flags], folder, check=not baseline)
        if keep:
            shutil.copy(folder / "artifacts/results.json", keep)
        return results(folder)


def verdict(result: dict[str, Any]) -> str:
    (change,) = (x for x in result["changes"] if x["name"] == "latency")
    assert (change["verdict"] != "within") == result["blocking"], result
    return str(change["verdict"])


def main(runs: int) -> None:
    header("compiler", "runs", "too slow", "within", "undecided", "rounds")
    with project("") as folder, busy_machine():
        baseline = str(folder / "baseline.json")
        gate(runs, [1], keep=baseline)
        for name, repeats in (("unchanged", [1]), ("1.5x slower", [1, 2])):
            found = gate(runs, repeats, baseline)
            counts = Counter(map(verdict, found))
            rounds = sum(x["measures"]["latency"]["samples"] for x in found) / runs
            row(name, runs, counts["over"], counts["within"], counts["undecided"], f"{rounds:.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
