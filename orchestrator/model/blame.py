"""Which part of a compiler is at fault, and the way round it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

# How much of a compiler a part is. A culprit is sought among the narrowest first.
# Without a DETOUR, such as a lowering, an operator misses later parts too, and so their bugs.
RULE, PASS, SUBSYSTEM, DETOUR, LAST_RESORT = range(5)
# The name under which a compile may report, as `after`, the code that it made in the end.
PRODUCT = "(product)"


@dataclass(frozen=True)
class Part:
    """A piece of a compiler that had a hand in one compile."""

    name: str  # as `disable` takes it
    where: str = ""  # file:line, from the folder that holds the compiler's package
    breadth: int = PASS
    before: str = ""  # the graph as the part found it
    after: str = ""
    optional: bool = True  # False if nothing switches it off, as with a kernel or a converter
    subject: str = ""  # what it worked on, without sizes. It tells apart two bugs in one part
    unfinished: bool = False  # the compile ended inside it
    within: str = ""  # a part that takes this one with it when it is switched off
    upstream: bool = False  # its peers get other graphs without it, so they are tried first
    one_fault: bool = False  # with this subject, all its kinds of failure have one cause
    owner: str = ""  # what it is and whose, where several projects make up one compiler


@dataclass(frozen=True)
class Blame:
    culprit: tuple[str, ...] | None = None  # seen to mend the original test, if disabled
    parts: tuple[Part, ...] = ()  # the culprit's, or else the code that handles the operators
    diff: str = ""  # what the culprit made of the reduced graph
    imported: str = ""  # where nothing can be switched off: the graph as the compiler read it
    python: str = ""  # the workaround, for use without regress
    cause: str = ""  # the same text for all bugs that one fix would mend
    exact_cause: str = ""  # with this very symptom. Pipelines may cite an id that was made of it
    notes: tuple[str, ...] = ()
    probes: int = 0
    seconds: float = 0.0


def merged(parts: Iterable[Part]) -> list[Part]:
    """One for each name, in the order of their first work, with all of its subjects."""
    by_name: dict[str, list[Part]] = {}
    for part in parts:
        by_name.setdefault(part.name, []).append(part)
    if products := by_name.get(PRODUCT):
        by_name[PRODUCT] = [replace(products[0], after="".join(x.after for x in products))]
    return [
        replace(
            next((x for x in uses if x.unfinished), uses[0]),
            subject="; ".join(sorted({x.subject for x in uses if x.subject})),
        )
        for uses in by_name.values()
    ]
