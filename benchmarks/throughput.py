"""Sixty small models: regress beside a plain loop, and beside pytest with an interpreter per test.

python benchmarks/throughput.py [tvm] [executorch] [inductor] [--rounds N]
"""

from __future__ import annotations

import argparse
import statistics
import sys
from pathlib import Path

from common import HERE, REGRESS, header, measure, project, row

MODELS, PYTEST_SAMPLE = 60, 4
ACTIVATIONS = ("ReLU", "Tanh", "Sigmoid", "GELU")
CASE = """import torch
from torch import nn

class Model(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Linear(16, {width}), nn.{activation}(), nn.LayerNorm({width}),
            nn.Linear({width}, 8), nn.Softmax(-1),
        )

def get_inputs():
    return [torch.randn(4, 16)]
"""
PYTEST_FILE = """import subprocess, pytest

@pytest.mark.parametrize("case", {cases})
def test_model(case):
    subprocess.run([*{command}, case], check=True)
"""


def write_cases(folder: Path) -> list[str]:
    (folder / "cases").mkdir()
    paths = [folder / "cases" / f"model_{index}.py" for index in range(MODELS)]
    for index, path in enumerate(paths):
        path.write_text(CASE.format(width=16 + index, activation=ACTIVATIONS[index % 4]))
    return list(map(str, paths))


def compare(compiler: str, rounds: int) -> None:
    pipeline = f'[backends.b]\ncompiler = "{compiler}"\n[suites.s]\ncases = ["cases/*.py"]'
    with project(pipeline) as folder:
        cases, plain = write_cases(folder), [sys.executable, str(HERE / "plain.py"), compiler]
        commands = [[*plain, *cases], *([*REGRESS, "run", "--no-cache", "--jobs", n] for n in "12")]
        text = (folder / "pipeline.toml").read_text()
        (folder / "unvaried.toml").write_text(f"{text}\nvaried_runs = false\n")
        commands.append([*commands[1], "-f", "unvaried.toml"])
        # In turns, since a shared machine's speed drifts from one minute to the next.
        turns = [[measure(x, folder).seconds for x in commands] for _ in range(rounds)]
        print(
            compiler,
            *(" ".join(f"{x:.1f}" for x in turn) for turn in turns),
            sep="; ",
            file=sys.stderr,
        )
        loop, one, two, unvaried = map(statistics.median, zip(*turns, strict=True))
        # The first of these pays for Inductor's empty cache, as the first of sixty would.
        times = []
        for count in (1, 1 + PYTEST_SAMPLE):
            text = PYTEST_FILE.format(cases=cases[:count], command=plain)
            (folder / "test_models.py").write_text(text)
            times.append(measure([sys.executable, "-m", "pytest", "-q"], folder).seconds)
        isolated = times[0] + (times[1] - times[0]) / PYTEST_SAMPLE * (MODELS - 1)
    row(
        *(compiler, f"{loop:.1f} s"),
        f"{one:.1f} s ({one / loop:.2f}x the loop's time)",
        f"{two:.1f} s ({loop / two:.2f}x its speed)",
        f"{unvaried:.1f} s ({unvaried / loop:.2f}x the loop's time)",
        f"{isolated:.0f} s ({isolated / one:.1f}x `--jobs 1`)",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("compilers", nargs="*", default=["tvm", "executorch", "inductor"])
    parser.add_argument("--rounds", type=int, default=3, help="times are medians of this many")
    arguments = parser.parse_args()
    jobs = "`--jobs 1`", "`--jobs 2`", "one job without varied runs"
    header("compiler", "plain loop", *jobs, "pytest, scaled from 5 tests")
    for name in arguments.compilers:
        compare(name, arguments.rounds)
