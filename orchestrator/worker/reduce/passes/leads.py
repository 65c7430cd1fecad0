"""Start from the operators at which the compiler was seen to go wrong."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from orchestrator.model.reports import Lead, Origin
from orchestrator.worker.programs.program import Op, Program
from orchestrator.worker.reduce.cause import WRITTEN_TO
from orchestrator.worker.reduce.passes import shapes
from orchestrator.worker.reduce.search import Search


def follow(search: Search, leads: Sequence[Lead]) -> bool:
    return search.try_any(_candidates(search, leads))


def _candidates(search: Search, leads: Sequence[Lead]) -> Iterator[Program | None]:
    ops, cut = search.best.ops, search.cut
    groups = [{op.name for origin in lead for op in _written_at(origin, ops)} for lead in leads]
    if not (groups := list(filter(None, groups))):
        # A wrong write shows without all that only reads what was written.
        writers = [op.name for op in ops if op.mutates]
        if writers and search.failure.signature.cause in WRITTEN_TO:
            yield cut.keep(search.best.ancestors(writers))
        return
    # A view, a cast or an idle dropout leaves no node of its own, and may still be needed.
    groups = [x | (search.best.ancestors(x) & search.best.descendants(x)) for x in groups]
    if len(groups[0]) == 1:
        yield shapes.at_its_smallest(search, cut.keep(groups[0]))
    for names in groups:
        yield cut.keep(names)
    names = set[str]().union(*groups)
    feeders = {ref.name for op in ops if op.name in names for ref in op.refs}
    users = {op.name for op in ops if any(ref.name in names for ref in op.refs)}
    yield cut.keep(names | feeders | users)


def _written_at(origin: Origin, ops: Sequence[Op]) -> list[Op]:
    """Those of its module and line, and of them those of its name, if any has that."""
    lines = {f"{os.path.basename(file)}:{line}" for file, line in origin.lines}
    there = [op for op in ops if op.source is None or os.path.basename(op.source) in lines]
    there = [op for op in there if _path(op.module or "") == _path(origin.module)]
    return [op for op in there if _word(op.short_name) == _word(origin.function)] or there


def _word(name: str) -> str:
    return name.replace("_", "").lower()


def _path(module: str) -> list[str]:
    """Dynamo may write `blocks._modules['0']` for export's `blocks.0`."""
    return [word for word in re.findall(r"\w+", module) if word not in ("_modules", "getattr")]
