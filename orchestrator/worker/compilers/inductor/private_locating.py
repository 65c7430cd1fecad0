"""The graphs that Inductor lowered, and which of the model's nodes each kernel or error is of."""

from __future__ import annotations

import operator
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._prims_common import clone_preserve_strides
from torch.fx import Node

from orchestrator.model.reports import Lead, Origin
from orchestrator.worker.compilers.inductor import private_hooks
from orchestrator.worker.compilers.places import origin_of
from orchestrator.worker.failures import causes

COMPILE_TO_MODULE = "torch._inductor.graph:GraphLowering.compile_to_module"
BUFFER = re.compile(r"\bbuf\d+\b")
# Lines of a generated module that name a buffer, and do not compute it.
HOUSEKEEPING = re.compile(r"\s*(#|del |assert_|return )|.*(empty_strided|# (reuse|alias))")
MOST_LEADS = 2


@dataclass
class Build:
    """One graph as Inductor lowered it, and the module that it wrote for it."""

    graph: Any
    file: str = ""

    @property
    def module(self) -> Any:
        return self.graph.module

    def result_in(self, buffer: Any, variables: dict[str, Any]) -> tuple[Node | None, Any]:
        """The node whose value a buffer keeps, and that value among its module's variables."""
        name = buffer.get_name()
        is_kept = name not in self.graph.mutated_buffers
        return buffer.get_origin_node() if is_kept else None, variables.get(name)

    def steps(self, code: str) -> dict[int, list[Any]]:
        """By the number of a line, the buffers that it computes."""
        buffers, steps = dict(self.graph.name_to_buffer), {}
        for number, line in enumerate(code.splitlines(), 1):
            names = () if HOUSEKEEPING.match(line) else BUFFER.findall(line)
            if new := [buffers.pop(name) for name in names if name in buffers]:
                steps[number] = sorted(new, key=lambda x: int(x.get_name().removeprefix("buf")))
        return steps


class Builds:
    def __init__(self) -> None:
        self.kept: list[Build] | None = None
        self.is_installed = False

    def keep_in(self, builds: list[Build] | None) -> None:
        self.kept = builds
        if builds is not None and not self.is_installed:
            self.is_installed = True
            private_hooks.install(COMPILE_TO_MODULE, self._keep, lambda: self.kept is not None)

    def _keep(self, run: Callable[..., Any], graph: Any, *more: Any, **keywords: Any) -> Any:
        assert self.kept is not None
        self.kept.append(build := Build(graph))
        module = run(graph, *more, **keywords)
        build.file = getattr(module, "__file__", "")
        return module


def copy_of(value: Any) -> Any:
    """But not of a weight, since those may fill the memory and are seldom written to."""
    is_copied = torch.is_tensor(value) and not isinstance(value, torch.nn.Parameter)
    return clone_preserve_strides(value.detach()) if is_copied else value


def in_error(builds: list[Build], error: BaseException, code: str) -> list[Lead]:
    """The nodes of the kernel that it names, or else those that its innermost frames work on."""
    frames = [x for cause in causes(error) for x in traceback.walk_tb(cause.__traceback__)][::-1]
    if builds:
        failed = [line for frame, line in frames if frame.f_code.co_filename == builds[-1].file]
        words = [str(word) for cause in causes(error) for word in getattr(cause, "cmd", ())]
        if lead := _of_kernel(builds[-1], code, failed, {x for x in words if x.endswith(".cpp")}):
            return [lead]
    leads = (origins(_held_nodes(frame.f_locals.values())) for frame, _ in frames)
    return list(dict.fromkeys(filter(None, leads)))[:MOST_LEADS]


def _of_kernel(build: Build, code: str, failed: list[int], unbuilt: set[str]) -> Lead:
    """By the line of the module that did not run, or by the file that did not build."""
    lines, steps, computed = code.splitlines(), build.steps(code), set[Node]()
    text = "".join(Path(file).read_text("utf-8") for file in unbuilt)
    kernels = re.findall(
        r"^(\w+) = async_compile\.[^\n]*'''(.*?)'''", code, re.DOTALL | re.MULTILINE
    )
    calls = tuple(f"{name}(" for name, source in kernels if source in text)
    for number, buffers in steps.items():
        if number in failed or lines[number - 1].lstrip().startswith(calls):
            return lead_to(buffers, computed)
        computed.update(*map(nodes_of, buffers))
    return frozenset()


def _held_nodes(values: Iterable[Any]) -> Iterator[Node]:
    """Of a pattern's match, of a node of the scheduler, or as they are."""
    for value in values:
        kinds = {kind.__name__ for kind in type(value).__mro__}
        if "Match" in kinds and hasattr(value, "nodes"):
            yield from value.nodes
        elif "BaseSchedulerNode" in kinds:
            yield from (node for x in value.get_nodes() for node in x.node.get_origins())
        elif isinstance(value, Node):
            yield value


def lead_to(buffers: list[Any], computed: set[Node]) -> Lead:
    """With all that was fused into them, back to the buffers that were there before."""
    nodes = list({node for x in buffers for node in (*x.get_origins(), *nodes_of(x))} - computed)
    for node in nodes:
        nodes += [x for x in node.all_input_nodes if x not in computed and x not in nodes]
    return origins(node for node in nodes if not _only_views(node, computed))


def _only_views(node: Node, computed: set[Node]) -> bool:
    """What was there before. A cut keeps the strides, so it can do without such a node."""
    is_view = getattr(node.target, "is_view", False) or node.target is operator.getitem
    if node in computed or not node.op.startswith("call"):
        return True
    return is_view and _only_views(node.all_input_nodes[0], computed)


def origins(nodes: Iterable[Node]) -> Lead:
    found: Iterable[Origin] = (origin_of(x) for x in nodes if x.op.startswith("call"))
    return frozenset(x for x in found if x.lines or x.module)


def nodes_of(buffer: Any) -> set[Node]:
    return {node} if (node := buffer.get_origin_node()) else set(buffer.get_origins())


BUILDS = Builds()
