"""Seeded random graphs. An item is `size<operators>-seed<seed>`, and alone determines its graph."""

import random
import re

import torch

from orchestrator.worker.sources._options import checked_names, integer
from orchestrator.worker.sources.generated import elementwise, indexing, layers, reductions, views
from orchestrator.worker.sources.generated.graph import Graph
from orchestrator.worker.sources.generated.text import render

ITEM = re.compile(r"size(?P<size>[1-9]\d*)-seed(?P<seed>\d+)(?:-v(?P<version>[2-9]|[1-9]\d+))?")
RULES = {**elementwise.RULES, **views.RULES, **indexing.RULES, **reductions.RULES, **layers.RULES}
# Pipelines cite these graphs by id, so a released version's rules and weights never change.
VERSIONS = {1: RULES}


@checked_names
def list_items(*, count: int = 100, seed: int = 0, size: int = 12, version: int = 1) -> list[str]:
    integer("count", count, least=1)
    integer("seed", seed, least=0)
    integer("size", size, least=1)
    integer("version", version, least=1)
    _refuse_unknown(version)
    suffix = "" if version == 1 else f"-v{version}"
    return [f"size{size}-seed{number}{suffix}" for number in range(seed, seed + count)]


def _refuse_unknown(version: int) -> None:
    if version not in VERSIONS:
        raise ValueError(f"the generator has no version {version}; its newest is {max(VERSIONS)}")


def case_text(item: str) -> str:
    parts = ITEM.fullmatch(item)
    if parts is None:
        raise ValueError(f'expected an item such as "size12-seed7", got "{item}"')
    size, seed, version = int(parts["size"]), int(parts["seed"]), int(parts["version"] or 1)
    _refuse_unknown(version)
    rules = VERSIONS[version]
    # The graph runs each line to learn its shape, which must not use up the caller's seed.
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        graph = Graph(random.Random(seed))
        while len(graph.lines) < size:
            (rule,) = graph.random.choices(list(rules), weights=list(rules.values()))
            rule(graph)
    return render(graph, size, seed)
