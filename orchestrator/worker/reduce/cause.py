"""What the parts at fault say: which bugs one fix would mend, and what went wrong in this one."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

from orchestrator.shared.blame import LAST_RESORT, PRODUCT, SUBSYSTEM, Part
from orchestrator.shared.protocol import Signature

MOST_DIFF_LINES, LONGEST_LINE, MOST_HANDLERS, MOST_IMPORTED_LINES = 40, 200, 8, 80


def cause_of(compiler: str, signature: Signature, parts: Sequence[Part]) -> str:
    """Empty if the parts are too broad to tell one bug from another."""
    if not parts or any(x.breadth in (SUBSYSTEM, LAST_RESORT) and not x.subject for x in parts):
        return ""
    how = None if all(x.one_fault for x in parts) else signature
    return repr((compiler, how, sorted((x.name, x.subject) for x in parts)))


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
