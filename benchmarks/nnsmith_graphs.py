"""NNSmith's graphs as exported programs, since its release has no backend for torch.compile.

python benchmarks/nnsmith_graphs.py FOLDER FIRST_SEED COUNT
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import torch
from nnsmith.graph_gen import model_gen
from nnsmith.materialize import Model
from nnsmith.narrow_spec import auto_opset


def programs(seeds: Iterable[int]) -> Iterator[torch.export.ExportedProgram]:
    """With its fuzzer's defaults, and its search for inputs that give no NaN."""
    kind = Model.init("torch", "cpu")
    kind.add_seed_setter()
    operators = auto_opset(kind, None)
    for seed in seeds:
        program = None
        with suppress(Exception):
            graph = model_gen(opset=operators, seed=seed, max_nodes=5, timeout_ms=10_000)
            model = kind.from_gir(graph.make_concrete())
            model.refine_weights()
            inputs = tuple(map(torch.from_numpy, model.make_oracle().input.values()))
            # Its own checks for NaN are no part of the graph.
            model.torch_model.check_intermediate_numeric = False
            model.torch_model.debug_numeric = lambda tensors: None
            program = torch.export.export(model.torch_model.eval(), inputs)
        if program:
            yield program


if __name__ == "__main__":
    first, count = map(int, sys.argv[2:])
    for number, made in enumerate(programs(range(first, first + count)), first):
        torch.export.save(made, Path(sys.argv[1], f"graph{number}.pt2"))
