"""Tell what a message says of its bug from what differs between two showings of that bug."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import astuple, dataclass

LONGEST_CAUSE = 200

Rule = tuple[str, str]  # a regular expression, and what takes its place
COLOUR = (r"\x1b\[[0-9;]*m", "")
PATH = (r"(?<![\w.])[\w.~-]*(?:/[\w.+@~-]+){2,}", "PATH")
ADDRESS = (r"\b0x[0-9a-fA-F]{5,}\b|\b(?=\w*\d)[0-9a-z]{20,}\b", "ID")
NODE = (r"%\w+|\b(?:[pbcl]_\w+|arg\d+_\d+)\b", "NAME")
NODE_NUMBER = (r"(?<=[A-Za-z])(?:_\d+)+\b", "")
# What differs between a bug in a model and in a smaller graph, in the order it is taken out.
INCIDENTALS = [
    PATH,
    ADDRESS,
    (r"\[[^\[\]]*(?:\[[^\[\]]*\][^\[\]]*)*\]", "[]"),
    NODE,
    NODE_NUMBER,
    (r"\b(?!u?int\d|b?float\d|complex\d)([A-Za-z_]+)\d+\b", r"\1"),
    (r"(?<!\w)(?!0x)-?\d+(?:\.\d+)?(?:e[-+]?\d+)?", "N"),
    (r"\((?:N,? ?)*\)", "()"),
    (r"\bN(?:(?:, ?|x)N)+", "N"),
    (r"\s+", " "),
]
WORD = re.compile(r"(?<!\w)[^\W\d]\w*(?:(?:\.|::)[^\W\d]\w*)*")
# In these the last digits name a dtype or an operator. Elsewhere they count, as in buf3.
NUMBERED = re.compile(
    r"(?i)(?:.*[._:])?(?:k?(?:q?u?int|b?float|complex|b?fp?|[iu])(?:8|16|32|64|128)|q?u?int[1-7]"
    r"|log2|log10|(?:logadd)?exp2|expm1|a(?:rc)?tan2|relu6|i?[rh]?fft2)|.*[._:][ijky][01]"
)
CODE = re.compile(
    r"(?i)(?:error|code|status|errno|signal|returned|exit|\berr|\brc|\bret|failed with)"
    r"[ =:(#\[]{1,3}(0x:?[0-9a-f]{1,8}|-?[a-z]{0,3}\d+)\b(?!\.\d)|\((-?\d{1,4})\)"
)
COUNT = re.compile(r"(?<![\w.:])\d+\b(?!\.\d)")
LIST = re.compile(r"[^\s,]+(?:, ?[^\s,]+)+")
FRACTION = (r"-?\b\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]?\d+)", "N")


@dataclass(frozen=True)
class Wording:
    """How one compiler words its errors, in regular expressions."""

    # What differs between two showings of one bug, and its stand-in. These are taken out first.
    incidentals: tuple[tuple[str, str], ...] = ()
    # A part of the line in which a native runtime prints why it failed.
    native_causes: tuple[str, ...] = ()
    # Attributes in which an exception holds the one that it wraps.
    wrapped_in: tuple[str, ...] = ()
    # What a script prints for a `check` failure that no stage's check gave.
    fallbacks: tuple[str, ...] = ()
    # The name of a root cause's class, and the name that a script prints in its place.
    printed_as: tuple[tuple[str, str], ...] = ()
    # What stands before the reason in an error's text, and says nothing of it.
    preambles: tuple[str, ...] = ()

    def __add__(self, other: Wording) -> Wording:
        return Wording(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


def normalise(message: str, first: Iterable[Rule] = ()) -> str:
    """The cause in a signature. `first` are the compilers' own incidentals."""
    return _rewritten(message, [COLOUR, *first, *INCIDENTALS]).strip()[:LONGEST_CAUSE]


def without_lists(cause: str, listed: str) -> str:
    """A list comes in any order, so its items count among the details."""
    items = set(listed.split())
    return WORD.sub(lambda word: "[]" if word[0] in items else word[0], LIST.sub("[]", cause))


def without_figures(text: str) -> str:
    return _rewritten(text, [ADDRESS, FRACTION])


def details_of(message: str, listed: str, cause: str, counts: bool) -> str:
    """The names and codes that `cause` lacks. Names are sorted; numbers keep their order."""
    text = _rewritten(f"{message}\n{listed}", [COLOUR, PATH])
    numbers = COUNT.findall(text) if counts else [a or b for a, b in CODE.findall(text)]
    words = WORD.findall(_rewritten(text, [ADDRESS, NODE, NODE_NUMBER]))
    names = {word if NUMBERED.fullmatch(word) else word.rstrip("0123456789") for word in words}
    said = {*WORD.findall(cause), "PATH", "ID", "NAME"}
    return " ".join([*sorted(names - said), *numbers])


def _rewritten(text: str, rules: Iterable[Rule]) -> str:
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text
