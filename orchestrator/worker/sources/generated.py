"""Seeded random graphs. An item is `size<operators>-seed<seed>`, and alone determines its graph."""

import re
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from orchestrator.generate import cases
from orchestrator.generate.builder import Shape
from orchestrator.generate.graphs import draw_graph
from orchestrator.worker.sources._options import checked_names, integer

ITEM = re.compile(r"size(?P<size>[1-9]\d*)-seed(?P<seed>\d+)")


@checked_names
def list_items(*, count: int = 100, seed: int = 0, size: int = 12, version: int = 1) -> list[str]:
    integer("count", count, least=1)
    integer("seed", seed, least=0)
    integer("size", size, least=1)
    integer("version", version, least=1)
    if version != 1:
        raise ValueError(f"the generator has no version {version}; its only one is 1")
    return [f"size{size}-seed{number}" for number in range(seed, seed + count)]


def case_text(item: str) -> str:
    parts = ITEM.fullmatch(item)
    if parts is None:
        raise ValueError(f'expected an item such as "size12-seed7", got "{item}"')
    size, seed = int(parts["size"]), int(parts["seed"])
    names = {"torch": torch, "F": torch.nn.functional, "self": SimpleNamespace()}
    # The graph runs each line to learn its shape, which must not use up the caller's seed.
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        program = draw_graph(size, seed, partial(_evaluate, names))
    title = f'"""A random graph of {size} operators, from seed {seed}."""'
    return f"{title}\n\n{cases.case_text([program])}"


def _evaluate(names: dict[str, Any], name: str, expression: str) -> tuple[Shape, str]:
    exec(f"{name} = tensor = {expression}", names)
    return tuple(names["tensor"].shape), str(names["tensor"].dtype).removeprefix("torch.")
