"""Compile one generator's programs under the line tracer: `hunt|nnsmith SEED SECONDS...`."""

from __future__ import annotations

import itertools
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from orchestrator.hunt.corpus import Corpus
from orchestrator.hunt.repeats import Repeats
from orchestrator.hunt.supply import Supply, shares_for
from orchestrator.hunt.support import Support
from orchestrator.hunting.cases import case_text
from orchestrator.shared.protocol import Backend
from orchestrator.worker.hunting.lines import Lines, recording


def run_case(text: str) -> None:
    case: dict[str, Any] = {}
    exec(text, case)
    compiled = torch.compile(case["Model"]().eval())
    for inputs in case["get_calls"]() if "get_calls" in case else [case["get_inputs"]()]:
        compiled(*inputs)


def hunt(seed: int) -> Iterator[Callable[[], object]]:
    """Its packs, without anything that a hunt learns."""
    corpus = Corpus()
    supply = Supply(str(seed), shares_for(False), corpus, Support(corpus), Repeats())
    while True:
        yield partial(run_case, case_text(supply.pack()))


def nnsmith(seed: int) -> Iterator[Callable[[], object]]:
    from nnsmith_graphs import programs

    for program in programs(itertools.count(seed)):
        yield partial(torch.compile(program.module()), *program.example_inputs[0])


def main(generator: str, seed: int, moments: list[float]) -> None:
    torch.compile(torch.cos)(torch.ones(3))
    started, reached, counts = time.monotonic(), defaultdict[str, set[int]](set), list[int]()
    for work in {"hunt": hunt, "nnsmith": nnsmith}[generator](seed):
        torch.compiler.reset()
        lines: Lines = {}
        with recording(Backend("inductor"), lines), suppress(Exception):
            work()
        passed = sum(time.monotonic() - started > moment for moment in moments)
        counts += [sum(map(len, reached.values()))] * (passed - len(counts))
        if passed == len(moments):
            break
        for file, numbers in lines.items():
            reached[file].update(numbers)
    Path("lines.json").write_text(json.dumps(counts))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), list(map(float, sys.argv[3:])))
