"""What the parts at fault say: which bugs one fix would mend, and what went wrong in this one."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.model.blame import DETOUR, LAST_RESORT, PASS, PRODUCT, SUBSYSTEM, Part
from orchestrator.model.reports import Signature

MOST_DIFF_LINES, LONGEST_LINE, MOST_HANDLERS, MOST_IMPORTED_LINES = 40, 200, 8, 80
WRITTEN_TO = ("mutation", "buffers", "state")
CALLED = re.compile(r"= ([\w.]+)\(")  # an operator, in the text of a graph


def cause_of(compiler: str, signature: Signature, parts: Sequence[Part]) -> str:
    """The fault alone, without what the operators around it made of it."""
    return exact_cause(compiler, _symptom(signature, parts), list(map(_without_neighbours, parts)))


def exact_cause(compiler: str, signature: Signature, parts: Sequence[Part]) -> str:
    """Empty if the parts are too broad to tell one bug from another."""
    if not parts or any(x.breadth in (SUBSYSTEM, LAST_RESORT) and not x.subject for x in parts):
        return ""
    how = None if all(x.one_fault for x in parts) else signature
    return repr((compiler, how, sorted((x.name, x.subject) for x in parts)))


def _symptom(signature: Signature, parts: Sequence[Part]) -> Signature:
    # A wrong value lands in an input or a buffer only because a later operator writes it there.
    if signature.kind == "compute" and signature.cause in WRITTEN_TO:
        return replace(signature, cause="values")
    # Without a needed `clone`, one neighbour reads wrong values and another refuses to run.
    shows_at_run_time = signature.stage == "run" and signature.kind in ("compute", "run", "crash")
    if shows_at_run_time and all(map(_only_removed_operators, parts)):
        return Signature("compute", "run", "values")
    return signature


def _only_removed_operators(part: Part) -> bool:
    before, after = (Counter(CALLED.findall(graph)) for graph in (part.before, part.after))
    return part.optional and part.breadth <= PASS and bool(part.after) and after < before


def _without_neighbours(part: Part) -> Part:
    """A detour's subject is the whole graph. If it raised, only its own operator is to blame."""
    if part.breadth == DETOUR and part.unfinished and part.subject:
        return replace(part, subject=part.name.partition(":")[2])
    return part


def handlers(parts: Sequence[Part]) -> list[Part]:
    """The code that cannot be switched off: where the compile ended, or else all of it."""
    fixed = [x for x in parts if not x.optional and x.name != PRODUCT]
    return [x for x in fixed if x.unfinished] or fixed


def diff_of(culprit: Sequence[Part], failing: Sequence[Part], mended: Sequence[Part]) -> str:
    """The graph around each part, or else the code that is made without them and with them."""
    pairs = [(x.before, x.after, f"before {x.name}", f"after {x.name}") for x in culprit if x.after]
    if not pairs and (good := _product(mended)) and (bad := _product(failing)):
        names = ", ".join(x.name for x in culprit)
        pairs = [(good, bad, f"without {names}", f"with {names}")]
    lines = [
        line
        for before, after, *titles in pairs
        for line in difflib.unified_diff(
            before.splitlines(), after.splitlines(), titles[0], titles[1], n=2, lineterm=""
        )
    ]
    if not lines and (cut_short := [x for x in culprit if x.unfinished and x.before]):
        lines = [f"--- before {cut_short[0].name}, which did not finish"]
        lines += [f" {line}" for line in cut_short[0].before.splitlines()]
    return shortened(lines, MOST_DIFF_LINES)


def shortened(lines: Sequence[str], most: int) -> str:
    kept = [line[:LONGEST_LINE] for line in lines[:most]]
    if len(lines) > most:
        kept.append(f"[{len(lines) - most} more lines]")
    return "\n".join(kept)


def _product(parts: Sequence[Part]) -> str:
    return next((x.after for x in parts if x.name == PRODUCT), "")
