"""Causes found in Inductor, by `regress hunt` and by NNSmith's generator.

python benchmarks/hunt.py [hunt] [nnsmith] [--minutes M] [--seed S] [--keep DIR]
"""

from __future__ import annotations

import argparse
import json
import os
import secrets
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from common import HERE, REGRESS, header, measure, project, results, row

INDUCTOR = '[backends.inductor]\ncompiler = "inductor"'
SUITE = '[suites.s]\ncases = ["cases/*.pt2"]\nunseen_inputs = false'
CORES, BATCH = len(os.sched_getaffinity(0)), 40  # graphs for each core
SHARES = (0.25, 0.5, 1.0)
Found = list[tuple[float, dict[str, Any]]]  # each failure, with its second


def by_hunt(seconds: float, seed: int, keep: Path | None) -> tuple[int, Found]:
    with project(INDUCTOR) as folder:
        flags = ["--backend", "inductor", "--minutes", str(seconds / 60), "--seed", str(seed)]
        measure([*REGRESS, "hunt", *flags], folder, check=False)
        if keep:
            shutil.copytree(folder, keep)
        log = json.loads((folder / "artifacts/hunt.json").read_text())
        found = [(x["metrics"]["found_after"], x) for x in results(folder) if x["bundle"]]
        return sum(x["programs"] for x in log["families"].values()), found


def by_nnsmith(seconds: float, seed: int) -> tuple[int, Found]:
    """All of its time goes to searching. Its failures are reduced to causes off the clock."""
    with project(f"{INDUCTOR}\n{SUITE}") as folder:
        cases, failing, moments = folder / "cases", folder / "failing", {}
        failing.mkdir()
        write = [sys.executable, str(HERE / "nnsmith_graphs.py"), "cases"]
        measure([*write, "0", "0"], folder)  # its first start tries out every operator
        started, count = time.monotonic(), 0
        while time.monotonic() - started < seconds:
            cases.mkdir()
            commands = [[*write, str(seed + n * BATCH), str(BATCH)] for n in range(CORES)]
            with ThreadPoolExecutor(CORES) as pool:
                list(pool.map(measure, commands, [folder] * CORES))
            began = time.monotonic() - started
            measure([*REGRESS, "run", "--no-reduce"], folder, check=False)
            for result in results(folder):
                count += 1
                if result["outcome"] == "failed" and result["kind"] != "parse":
                    moments[result["case"]] = began
                    shutil.copy(folder / result["file"], failing)
            shutil.rmtree(cases)
            seed += CORES * BATCH
        print(f"NNSmith had {time.monotonic() - started:.0f} s", file=sys.stderr)
        if not moments:
            return count, []
        failing.rename(cases)
        measure([*REGRESS, "run"], folder, check=False)
        return count, [(moments[x["case"]], x) for x in results(folder) if x["bundle"]]


def tell(name: str, seconds: float, programs: int, found: Found) -> None:
    def causes(until: float) -> int:
        return len({x["cause"] for moment, x in found if moment <= until})

    values = {x["cause"] for _, x in found if "values differ" in x["message"]}
    row(name, programs, *(causes(x * seconds) for x in (*SHARES[:-1], float("inf"))), len(values))
    for _, x in found:
        print(x["cause"], x["reduction"]["operators"], x["message"][:100], file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["hunt", "nnsmith"])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9))
    parser.add_argument("--keep", type=Path, help="a new folder for the hunt's artifacts")
    given = parser.parse_args()
    length = 60 * given.minutes
    print(f"seed {given.seed}")
    header("finder", "programs", *(f"causes in {x * length:g} s" for x in SHARES), "wrong values")
    if "hunt" in given.parts:
        tell("`regress hunt`", length, *by_hunt(length, given.seed, given.keep))
    if "nnsmith" in given.parts:
        tell("NNSmith", length, *by_nnsmith(length, given.seed))
