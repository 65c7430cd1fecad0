"""Tell the journal which rules of onnxscript and optimizers of ONNX Runtime change a graph."""

from __future__ import annotations

import pkgutil
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

from orchestrator.model.blame import PRODUCT, Part
from orchestrator.worker.compilers.onnxruntime import parts, private
from orchestrator.worker.journal import Journal
from orchestrator.worker.portable.onnx_graphs import OnnxGraph, changed, row_of


@contextmanager
def rewriting(journal: Journal) -> Iterator[None]:
    known = parts.of_onnxscript()
    rules = {id(getattr(x, private.REPLACEMENT)): name for name, (*_, x) in private.rules().items()}

    def replacing(replace_match: Any, replacement: Any, match: Any) -> Any:
        if (name := rules.get(id(replacement))) is None:
            return replace_match(replacement, match)
        nodes = list(match.nodes)[::-1]
        with journal.touching(known[name], lambda: _text(nodes)):
            if made := replace_match(replacement, match):
                nodes = made.new_nodes
        return made

    def running(run: Any, one: Any, model: Any) -> Any:
        before = _operators(model)
        with journal.touching(known[type(one).__name__], lambda: OnnxGraph(model).as_text()):
            result = run(one, model)
        if removed := before - _operators(model):
            journal.touched(replace(known[type(one).__name__], subject=" ".join(sorted(removed))))
        return result

    with ExitStack() as patches:
        patches.enter_context(_wrapped(private.REPLACEMENT_CLASS, private.REPLACE, replacing))
        for kind in private.PASSES:
            patches.enter_context(_wrapped(kind, "call", running))
        yield


def _wrapped(kind: str, method: str, wrapper: Callable[..., Any]) -> Any:
    owner = pkgutil.resolve_name(kind)
    original = getattr(owner, method)
    return mock.patch.object(owner, method, lambda *args: wrapper(original, *args))


def _operators(model: Any) -> Counter[str]:
    return Counter(x.op_type for x in model.graph.all_nodes() if x.op_type != "Constant")


def _text(nodes: Collection[Any]) -> str:
    """With the numbers that they take, since a rule often goes wrong on those."""
    lines = []
    for node in nodes:
        constants = (x for x in node.inputs if x is not None and x.const_value is not None)
        numbers = (x for x in constants if x.const_value.size == 1)
        lines += [f"{x.name} = {x.const_value.numpy().flat[0]!s}" for x in numbers]
        named = [x.name for x in (*node.inputs, *node.outputs) if x is not None]
        lines.append(row_of(node)[-1] if all(named) else _unnamed(node))
    return "\n".join(lines)


def _unnamed(node: Any) -> str:
    """A node that a rule has just made."""
    return f"_ = {node.op_type}({', '.join(getattr(x, 'name', None) or '_' for x in node.inputs)})"


@contextmanager
def optimizing(journal: Journal, options: Any, disabled: Collection[str]) -> Iterator[None]:
    """Around the making of a session. If that never ends, every optimizer is a suspect."""
    known = {name: x for name, x in parts.of_runtime().items() if name not in disabled}
    with ExitStack() as pending:
        for part in (x for x in known.values() if x.optional and not x.within):
            pending.enter_context(journal.touching(part, str))
        with changed(options, log_severity_level=1), parts.native_log() as log:
            yield
    modified = {name for name, flag in parts.APPLIED.findall(log[0]) if flag == "1"}
    for part in known.values():
        if part.optional and (part.within or part.name) in modified:
            journal.touched(part)


def product(journal: Journal, graph: OnnxGraph) -> None:
    journal.touched(Part(PRODUCT, after=graph.as_text(), optional=False))
