"""The graphs of a case that may show its bug, as programs. The likeliest comes first."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

from orchestrator.model.reports import Failure
from orchestrator.worker.formats.pytorch.reader import Reader
from orchestrator.worker.judge.leaves import dataclasses_in
from orchestrator.worker.judge.reference import seed_call
from orchestrator.worker.portable.case import Call, Case, register_dataclasses
from orchestrator.worker.portable.unseen import calls_of
from orchestrator.worker.programs import tensors
from orchestrator.worker.programs.program import Program, Role
from orchestrator.worker.subclasses import inner_tensors

ROLES: dict[str, Role] = {"PARAMETER": "parameter", "BUFFER": "buffer", "USER_INPUT": "input"}


@dataclass
class Capture:
    case: Case
    failure: Failure
    root: str
    gradients: bool
    operators: int | None = None  # in the first graph that could be captured
    obstacles: list[str] = field(default_factory=list)

    def programs(self) -> Iterator[Program]:
        has_history = self.failure.call > 0 or self.failure.run != 0
        attempts: list[Callable[[], list[Program]]] = [lambda: [self._exported(history=False)]]
        if has_history:
            attempts.append(lambda: [self._exported(history=True)])
        named: list[Program] = []
        for attempt in (*attempts, self._dynamo_graphs):
            try:
                with torch.no_grad():
                    found = attempt()
            except Exception as error:
                self.obstacles.append(f"{type(error).__name__}: {str(error).strip():.200}")
                continue
            # A script could not make such a tensor without the code of its class.
            found = [x for x in found if not any(inner_tensors(y.first) for y in x.leaves.values())]
            yield from map(_with_plain_names, found)
            named += [x for x in found if any(leaf.path for leaf in x.leaves.values())]
        # Few bugs depend on what a weight is called.
        yield from named[:1]

    def _before_the_failure(self) -> tuple[Any, Call]:
        model, calls = self.case.model(), calls_of(self.case, self.failure.run)
        for index, call in enumerate(calls[: self.failure.call]):
            seed_call(self.failure.run, index)
            call.on(model)
        return model, calls[self.failure.call]

    def _exported(self, history: bool) -> Program:
        if history:
            model, (example, shapes) = self.case.model(), self.case.example()
            calls = calls_of(self.case, self.failure.run)[: self.failure.call + 1]
            calls = calls if self.failure.call else [example, *calls]
        else:
            model, example = self._before_the_failure()
            calls, shapes = [example], self.case.dynamic_shapes() or _marked_shapes(example)
        try:
            exported = torch.export.export(model, *example, dynamic_shapes=shapes)
        except Exception:
            register_dataclasses(
                dataclasses_in([example, self.case.calls()[0].on(self.case.model())])
            )
            exported = torch.export.export(model, *example, dynamic_shapes=shapes)
        ordered = [(call.args, {key: call.kwargs[key] for key in example.kwargs}) for call in calls]
        return self._from_export(exported, [pytree.tree_leaves(call) for call in ordered])

    def _from_export(self, exported: Any, inputs: list[list[Any]]) -> Program:
        has_wrappers = any(map(inner_tensors, exported.state_dict.values()))
        if has_wrappers or any(map(_is_part_of_transform, exported.graph.nodes)):
            # Nothing can be cut inside vmap or a subclass, so have it applied. Dynamo's graph
            # still has it.
            with suppress(Exception):
                exported = exported.run_decompositions({})
        weights, given = {**exported.state_dict, **exported.constants}, zip(*inputs, strict=True)
        reader = Reader(self.root, self.gradients, len(inputs))
        placeholders = exported.graph.find_nodes(op="placeholder")
        arguments = []
        for node, spec in zip(placeholders, exported.graph_signature.input_specs, strict=True):
            role = ROLES.get(spec.kind.name, "constant")
            values = next(given) if role == "input" else (weights[spec.target],)
            arguments.append(reader.leaf(node, role, values, spec.target))
        return self._counted(reader.program(exported.graph_module, arguments), exported.graph)

    def _dynamo_graphs(self) -> list[Program]:
        graphs: list[tuple[Any, list[Any]]] = []

        def backend(module: Any, _: Any) -> Callable[..., Any]:
            def run(*inputs: Any) -> Any:
                graphs.append((module, list(map(_kept, inputs))))
                return module(*inputs)

            return run

        model, call = self._before_the_failure()
        try:
            call.on(torch.compile(model, backend=backend))
        finally:
            torch._dynamo.reset()
        graphs = list({id(module): (module, inputs) for module, inputs in graphs}.values())
        total = sum(_count(module.graph) for module, _ in graphs)
        self.operators = self.operators or total
        as_aten, as_written = [], []
        for module, inputs in graphs:
            with suppress(Exception):
                reader = Reader(self.root, self.gradients, 1)
                nodes = zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True)
                leaves = [reader.leaf(node, "input", (value,)) for node, value in nodes]
                as_written.append(reader.program(module, leaves))
            with suppress(Exception):
                plain = [x for x in inputs if not inner_tensors(x)]
                whole = module if len(plain) == len(inputs) else HoldingWrappers(module, inputs)
                as_aten.append(self._from_export(torch.export.export(whole, tuple(plain)), [plain]))
        return [*as_aten, *as_written]

    def _counted(self, program: Program, graph: Any) -> Program:
        self.operators = self.operators or max(_count(graph), len(program.every_op))
        return program


class HoldingWrappers(torch.nn.Module):
    """Export takes a subclass apart only if it is a weight, and Dynamo makes each an input."""

    def __init__(self, graph: Any, inputs: list[Any]) -> None:
        super().__init__()
        self.graph_module, self.count = graph, len(inputs)
        for place, x in enumerate(inputs):
            if inner_tensors(x):
                self.register_parameter(f"held_{place}", torch.nn.Parameter(x.detach(), False))

    def forward(self, *plain: Any) -> Any:
        others, names = iter(plain), (f"held_{place}" for place in range(self.count))
        inputs = [getattr(self, x) if hasattr(self, x) else next(others) for x in names]
        return self.graph_module(*inputs)


def _is_part_of_transform(node: Any) -> bool:
    return "_functorch" in str(getattr(node.target, "__module__", ""))


def _with_plain_names(program: Program) -> Program:
    return program.with_leaves(replace(leaf, path=None) for leaf in program.leaves.values())


def _marked_shapes(call: Call) -> Any:
    shapes = None
    for x in pytree.tree_leaves(call):
        marks = [getattr(x, f"_dynamo_{how}dynamic_indices", ()) for how in ("", "weak_")]
        if axes := {*marks[0], *marks[1]}:
            shapes = shapes or torch.export.ShapesCollection()
            shapes[x] = dict.fromkeys(axes, Dim.AUTO)
    return shapes


def _kept(value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or isinstance(value, torch.nn.Parameter):
        return value
    return tensors.snapshot(value).requires_grad_(value.requires_grad)


def _count(graph: Any) -> int:
    calls = (node for node in graph.nodes if node.op in ("call_function", "call_method"))
    return sum(node.target is not operator.getitem for node in calls)
