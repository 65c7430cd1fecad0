"""The parts that a compiler of the user's own declares, in the attribute `parts` of a stage."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from orchestrator.model.blame import Part
from orchestrator.worker.compilers.places import place_of
from orchestrator.worker.journal import Journal
from orchestrator.worker.portable import inspection


def parts_of(stage: Any) -> dict[str, Any]:
    """Each name, and its code: the function that it names, or else the stage."""
    given = getattr(stage, "parts", ())
    pairs: list[tuple[Any, Any]]
    if isinstance(given, list | tuple):
        pairs = [(getattr(x, "__name__", x), x if callable(x) else None) for x in given]
    elif isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        raise ValueError("must list its `parts`, as names or functions")
    names = [name for name, _ in pairs]
    if not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise ValueError("needs a name of its own for each of its `parts`")
    if names and not _takes_disable(stage):
        raise ValueError("has `parts`, and so must take the parameter `disable`")
    return {name: code or stage for name, code in pairs}


def _takes_disable(stage: Any) -> bool:
    return "disable" in inspect.signature(stage).parameters


@contextmanager
def traced(stage: Any, disabled: tuple[str, ...], journal: Journal) -> Iterator[None]:
    """Every part counts, since one may work unseen. Those that were seen to work come first."""
    declared = {name: code for name, code in parts_of(stage).items() if name not in disabled}
    parts = {name: Part(name, place_of(code)) for name, code in declared.items()}
    functions = {name: inspect.unwrap(code) for name, code in declared.items() if code is not stage}
    watched = {x.__code__: parts[name] for name, x in functions.items() if hasattr(x, "__code__")}
    before, pending = sys.getprofile(), ExitStack()
    for part in parts.values():
        pending.enter_context(journal.touching(part, str))  # which counts only after a crash
    sys.setprofile(_PartProfiler(journal, watched) if watched else before)
    try:
        yield
    finally:
        sys.setprofile(before)
        pending.close()
        for part in parts.values():
            journal.touched(part)


@dataclass
class _PartProfiler:
    """A profiler, since a stage may hold its parts where no patch would reach them."""

    journal: Journal
    watched: dict[CodeType, Part]
    open: list[tuple[ExitStack, list[Any]]] = field(default_factory=list)

    def __call__(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "call" and (part := self.watched.get(frame.f_code)):
            arguments = frame.f_code.co_varnames[: frame.f_code.co_argcount]
            graph = [next((frame.f_locals.get(x) for x in arguments if x != "self"), "")]
            self.open.append((ExitStack(), graph))
            self.open[-1][0].enter_context(self.journal.touching(part, lambda: _text(graph[0])))
        elif event == "return" and frame.f_code in self.watched:
            touching, graph = self.open.pop()
            if type(result) is type(graph[0]):
                graph[0] = result
            touching.close()


def _text(graph: Any) -> str:
    """A module's code is stale until it is recompiled, which a pass may leave to its caller."""
    graphs = [module.graph for module in inspection.modules_of(graph)]
    try:
        return "\n".join(x.python_code("self").src for x in graphs) or inspection.text_of(graph)
    except Exception:
        return ""
