"""Run a failing build once more, and find the first value in it that is wrong.

Each buffer is held to the lowered graph, run in eager on the buffers before it. If all agree,
that graph is held to Dynamo's. No kernel changes, so neither does a bug of fusion.
"""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from orchestrator.model.reports import Lead, Origin
from orchestrator.worker.compilers.inductor.private_locating import (
    Build,
    copy_of,
    lead_to,
    nodes_of,
    origins,
)
from orchestrator.worker.compilers.places import origin_of

UNREPEATABLE = re.compile("rand|seed|empty")


class EagerGraph:
    """Computes each value when it is first asked for."""

    def __init__(self, module: Any, inputs: Sequence[Any]) -> None:
        self.module, self.interpreter = module, torch.fx.Interpreter(module)
        placeholders = module.graph.find_nodes(op="placeholder")
        self.values = self.interpreter.env
        self.values.update(zip(placeholders, map(copy_of, inputs), strict=False))

    def tensor(self, node: Node) -> torch.Tensor | None:
        """None also if only Inductor can compute it, as with a pattern that it lowers itself."""
        with suppress(Exception), torch.no_grad():
            return value if torch.is_tensor(value := self._value(node)) else None
        return None

    def _value(self, node: Node) -> Any:
        if node not in self.values:
            if UNREPEATABLE.search(str(node.target)):
                raise LookupError
            for operand in node.all_input_nodes:
                self._value(operand)
            self.values[node] = self.interpreter.run_node(node)
        return self.values[node]


class BuildRun:
    def __init__(self, build: Build, inputs: Sequence[Any]) -> None:
        self.build, self.eager = build, EagerGraph(build.module, inputs)
        self.steps = build.steps(Path(build.file).read_text("utf-8"))
        self.computed: set[Node] = set()
        self.leads: list[Lead] = []
        self.line = 0

    def on_line(self, frame: Any, *_: Any) -> Any:
        """The leads are the first wrong buffer, and then its whole kernel."""
        buffers, self.line = self.steps.pop(self.line, []), frame.f_lineno
        before = set(self.computed)
        for buffer in buffers:
            if not self.leads and self._is_wrong(buffer, frame.f_locals):
                self.leads = [lead_to([buffer], self.computed), lead_to(buffers, before)]
            self.computed |= nodes_of(buffer)
        return self.on_line

    def against(self, traced: EagerGraph) -> list[Lead]:
        """Dynamo's first node that the lowered graph gets wrong, back to those that are right."""
        lowered: dict[Origin, list[Any]] = defaultdict(list)
        for node in self.build.module.graph.nodes:
            lowered[origin_of(node)].append(self.eager.tensor(node))
        right: set[Node] = set()
        for node in (x for x in traced.module.graph.nodes if x.op.startswith("call")):
            if (expected := traced.tensor(node)) is None:
                continue
            alike = [x for x in lowered[origin_of(node)] if _has_form_of(x, expected)]
            if any(_is_near(x, expected) for x in alike):
                right.add(node)
            elif alike:
                nodes = [node]
                for each in nodes:
                    nodes += [x for x in each.all_input_nodes if x not in (*right, *nodes)]
                return [origins(nodes)]
        return []

    def _is_wrong(self, buffer: Any, variables: dict[str, Any]) -> bool:
        node, actual = self.build.result_in(buffer, variables)
        if not (node and torch.is_tensor(actual)):
            return False
        example, expected = node.meta.get("val"), self.eager.tensor(node)
        if expected is None and torch.is_tensor(example) and example.dim() == actual.dim():
            expected = actual
        if expected is None or expected.shape != actual.shape:
            return False
        # So that a kernel answers for its own error alone.
        self.eager.values[node] = copy_of(actual).to(expected.dtype)
        return not _is_near(actual, expected)


class Locator:
    def __init__(self, builds: list[Build]) -> None:
        self.builds = {build.file: build for build in builds}
        self.traced: EagerGraph | None = None
        self.runs: list[tuple[BuildRun, EagerGraph | None]] = []

    def on_graph(self, module: Any, inputs: Sequence[Any]) -> None:
        """As Dynamo hands a graph its inputs."""
        self.traced = EagerGraph(module, inputs)

    def leads(self, call: Callable[[], object]) -> list[Lead]:
        sys.settrace(self._on_call)
        try:
            call()
        finally:
            sys.settrace(None)
        found = (run.leads or (run.against(traced) if traced else []) for run, traced in self.runs)
        return list(dict.fromkeys(next(filter(None, found), [])))

    def _on_call(self, frame: Any, *_: Any) -> Any:
        build = self.builds.get(frame.f_code.co_filename)
        if not build or frame.f_code.co_name != "call" or any(x.leads for x, _ in self.runs):
            return None
        self.runs.append((run := BuildRun(build, frame.f_locals["args"]), self.traced))
        self.traced = None  # a backward graph has none
        return run.on_line


def _has_form_of(x: torch.Tensor | None, other: torch.Tensor) -> bool:
    return x is not None and (x.shape, x.dtype) == (other.shape, other.dtype)


def _is_near(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    """Only a rough test. The judge has had its say, and each lead is probed."""
    if not expected.is_floating_point():
        return bool((actual == expected).all())
    share = max(1e-4, 8 * torch.finfo(expected.dtype).eps)
    actual, expected = actual.double(), expected.double()
    usual = float(expected.abs().nan_to_num(0, 0).mean().nan_to_num(0))
    return bool(actual.isclose(expected, share, share * usual, equal_nan=True).all())
