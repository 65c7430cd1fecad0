"""Which part of a compiler is at fault, and the way round it."""

from __future__ import annotations

from dataclasses import dataclass

# How much of a compiler a part is. A culprit is sought among the narrowest first.
RULE, PASS, SUBSYSTEM = range(3)


@dataclass(frozen=True)
class Part:
    """A piece of a compiler that had a hand in one compile."""

    name: str  # as `disable` takes it
    where: str = ""  # file:line, from the folder that holds the compiler's package
    breadth: int = PASS
    before: str = ""  # the graph as the part found it
    after: str = ""
    optional: bool = True  # False if nothing switches it off, as with a kernel or a converter


@dataclass(frozen=True)
class Blame:
    culprit: tuple[str, ...] | None = None  # seen to mend the original test, if disabled
    parts: tuple[Part, ...] = ()  # the culprit's, or else the code that handles the operators
    diff: str = ""  # what the culprit made of the reduced graph
    imported: str = ""  # where nothing can be switched off: the graph as the compiler read it
    python: str = ""  # the workaround, for use without regress
    cause: str = ""  # the same text for all bugs that one fix would mend
    probes: int = 0
    seconds: float = 0.0
