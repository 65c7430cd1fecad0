"""The error at each module's output: from quantizing, and from the runtime."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch

from orchestrator.model.measures import LayerError
from orchestrator.worker.accuracy import graphs
from orchestrator.worker.accuracy.evaluation import Evaluation
from orchestrator.worker.compilers.base import Function
from orchestrator.worker.portable.accuracy_limits import Power, outputs_of

MOST_CALLS = 4
EXACT = 150.0  # decibels, just beyond what float32 resolves. JSON has no infinity


def clamped(decibels: float) -> float:
    return max(-EXACT, min(decibels, EXACT))


def float_graph(evaluation: Evaluation) -> Any:
    case = evaluation.case
    (inputs, keywords), shapes = case.example()
    exports = [x for x in evaluation.compiler.stages if x.name == "export"]
    strict = evaluation.compiler.reference is None and any(x.options.get("strict") for x in exports)
    model = evaluation.examination.new_model()
    with case.casting():
        program = torch.export.export(model, inputs, keywords, dynamic_shapes=shapes, strict=strict)
    return program.module()


def against_float(evaluation: Evaluation, graph: Any) -> list[LayerError]:
    """A batch norm that was folded away counts as part of the layer before it."""
    quantized = evaluation.compiler.reference
    nodes = graphs.by_name(quantized or graph)
    ends = graphs.layer_ends(graph, nodes)
    if quantized is None:
        return [LayerError(name, None, None) for name in ends]
    if not ends:
        raise LookupError("the quantized model has none of the float model's operators")
    before = [(graphs.folded_norm(x, nodes) or x).name for x in ends.values()]
    after = [graphs.as_passed_on(nodes[x.name]).name for x in ends.values()]
    sides = graphs.tapped(graph, before), graphs.tapped(quantized, after)
    errors = _errors(evaluation, ends, *sides)
    return [LayerError(name, errors[name], None) for name in ends]


def with_runtime(evaluation: Evaluation, graph: Any, rows: list[LayerError]) -> list[LayerError]:
    """Compiles a graph that returns every layer's output, through the stages after quantizing."""
    source = evaluation.compiler.reference or graph
    nodes, backend = graphs.by_name(source), evaluation.trial.backend
    ends = {name: nodes[x.name] for name, x in graphs.layer_ends(graph, nodes).items()}
    seen = {
        name: graphs.as_passed_on(x).name
        for name, x in ends.items()
        if not graphs.is_inside_a_kernel(x)
    }
    taps = list(dict.fromkeys(seen.values()))
    if source is not graph:
        backend = replace(backend, stages=backend.stages[1:])
    compiled, _ = evaluation.compiled(backend, graphs.tapped(source, taps))
    errors = _errors(evaluation, taps, graphs.tapped(source, taps), compiled)
    return [replace(row, runtime=errors.get(seen.get(row.module, ""))) for row in rows]


def _errors(
    evaluation: Evaluation, names: Collection[str], before: Function, after: Function
) -> dict[str, float | None]:
    powers = {name: Power() for name in names}
    for call in evaluation.calls[:MOST_CALLS]:
        (expected,), (actual,) = (
            outputs_of(evaluation.case, side, [call]) for side in (before, after)
        )
        for power, x, y in zip(powers.values(), expected, actual, strict=True):
            power.add(x, y)
    return {
        name: None if x.decibels == math.inf else round(clamped(x.decibels), 2)
        for name, x in powers.items()
    }
