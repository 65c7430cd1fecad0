"""Tell the journal which of ExecuTorch's parts have a hand in a compile."""

from __future__ import annotations

import functools
import inspect
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from torch.fx.passes.infra.pass_base import PassBase

from orchestrator.model.blame import RULE, Part
from orchestrator.worker.compilers.executorch import parts, private
from orchestrator.worker.compilers.graphs import Unquoted, type_text
from orchestrator.worker.compilers.places import place, place_of
from orchestrator.worker.failures import root_cause
from orchestrator.worker.journal import Journal
from orchestrator.worker.portable import edge_passes, inspection

CLAIMED = "  # handed to XNNPACK"


@dataclass
class PartRecorder:
    """Wraps passes and the partitioner, and records each one that changes or claims a node."""

    journal: Journal
    own: dict[type, str] = field(default_factory=dict)  # the pipeline's passes, by their class

    @contextmanager
    def watching(self) -> Iterator[None]:
        def wrapped(owner: Any, name: str, wrapper: Any) -> Any:
            original = getattr(owner, name)
            return mock.patch.object(owner, name, lambda *x, **y: wrapper(original, *x, **y))

        try:
            with (
                wrapped(PassBase, "__call__", self._run_pass),
                wrapped(XnnpackPartitioner, private.MATCH_RULES, self._match_rules),
                wrapped(edge_passes, "find_pass", self._find_own),
            ):
                yield
        except Exception as error:
            self._raised(root_cause(error))
            raise

    def _find_own(self, find: Any, name: str) -> Any:
        found = find(name)
        if not inspect.isfunction(found):
            self.own[found if inspect.isclass(found) else type(found)] = name
            return found

        @functools.wraps(found)
        def traced(program: Any, **options: Any) -> Any:
            return self._changing(
                Part(name, place_of(found)), program, lambda: found(program, **options)
            )

        return traced

    def _run_pass(self, run: Any, one: Any, graph_module: Any) -> Any:
        kind = type(one)
        name = self.own.get(kind, kind.__name__)
        if kind not in self.own and name not in parts.switches():
            return run(one, graph_module)
        part = Part(name, _place_of(kind))
        return self._changing(part, graph_module, lambda: run(one, graph_module))

    def _changing(self, part: Part, graph: Any, run: Any) -> Any:
        """A pass changes its graph in place, or returns another."""
        result = None
        with self.journal.touching(part, lambda: graph_text(result or graph)):
            result = run()
        return result

    def _match_rules(self, match: Any, partitioner: Any, program: Any) -> Any:
        groups = match(partitioner, program)
        claimed: dict[str, list[Any]] = {}
        # A wrong result shows at the last operator, and that rule is the cheapest to do without.
        for node in reversed(program.graph.nodes):
            for name in private.rules_of(node):
                claimed.setdefault(name, []).append(node)
        if claimed:
            claimed[parts.DELEGATE] = [node for group in groups for node in group]
        before = graph_text(program)
        for name, nodes in claimed.items():
            if switch := parts.switches().get(name):
                after = graph_text(program, set(nodes))
                self.journal.touched(replace(switch.part, before=before, after=after))
        return groups

    def _raised(self, error: BaseException) -> None:
        """A rule may raise before it claims anything. Any other code is only named."""
        last = None
        for frame, line in traceback.walk_tb(error.__traceback__):
            switch = parts.switches().get(type(frame.f_locals.get("self")).__name__)
            if switch and switch.breadth == RULE:
                self.journal.touched(replace(switch.part, unfinished=True))
            if frame.f_globals.get("__name__", "").startswith(private.LOWERING_CODE):
                last = Part(frame.f_code.co_name, place(frame.f_code.co_filename, line))
        if last:
            self.journal.touched(replace(last, optional=False, unfinished=True))


_place_of: Callable[[Any], str] = functools.cache(place_of)


def graph_text(artifact: Any, claimed: Collection[Any] = ()) -> str:
    """Values are named after their operators, since most passes rename every node."""
    names: dict[Any, str] = {}
    seen, lines = Counter[str](), []
    for node in (x for module in inspection.modules_of(artifact) for x in module.graph.nodes):
        target = inspection.name_of(node)
        stem = target.split(".")[-2] if node.op == "call_function" and "." in target else target
        names[node] = f"{stem}_{seen[stem]}" if seen[stem] else stem
        seen[stem] += 1
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda x: Unquoted(names[x]))
        listed = ", ".join([*map(repr, args), *(f"{k}={v!r}" for k, v in kwargs.items())])
        if node.op == "output":
            lines.append(f"return {listed}")
        elif node.op == "call_function":
            lines.append(f"{names[node]} = {target}({listed}){CLAIMED if node in claimed else ''}")
        else:
            lines.append(f"{names[node]}: {type_text(node.meta.get('val'))}".removesuffix(": "))
    return "\n".join(lines)
