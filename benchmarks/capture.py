"""What `regress capture` adds to a training script, from its start to the verdict."""

from __future__ import annotations

import shutil
import statistics
import sys

from common import HERE, REGRESS, header, measure, project, row


def beside(steps: int, rounds: int) -> None:
    with project("") as folder:
        shutil.copytree(HERE / "captured", folder, dirs_exist_ok=True)
        script = [sys.executable, "gpt_train.py"]
        measure([*script, "60"], folder, cold=False)  # for warm kernel caches
        commands = [*script, str(steps)], [*REGRESS, "capture", "--", *script, str(steps)]
        runs = [
            [measure(x, folder, cold=False, weigh_all=True) for x in commands]
            for _ in range(rounds)
        ]
        alone, captured = zip(*runs, strict=True)
        seconds = [statistics.median(x.seconds for x in side) for side in (alone, captured)]
        memory = [f"{max(x.all_megabytes for x in side):.0f} MB" for side in (alone, captured)]
        judged = [x.partition("  judged ")[2] for x in captured[-1].output.splitlines()]
        times = [f"{x:.1f} s" for x in seconds]
        row(
            steps,
            *times,
            f"{seconds[1] / seconds[0]:.2f}x",
            *memory,
            "; ".join(filter(None, judged)),
        )


if __name__ == "__main__":
    header("steps", "alone", "captured", "ratio", "memory alone", "captured", "judged")
    for steps in map(int, sys.argv[1:] or (60, 12_000)):
        beside(steps, rounds=3 if steps < 1000 else 1)
