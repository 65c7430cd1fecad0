"""Compile health: what torch.compile could not do for a program, and what of that is new."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

EventKind = Literal["break", "recompile", "skip", "uncached", "no_cuda_graph"]

# The keys that gate it, and the kinds of event that each one counts.
LIMITS: dict[str, tuple[EventKind, ...]] = {
    "max_graph_breaks": ("break",),
    "max_recompiles": ("recompile",),
}
BUDGETS: dict[str, tuple[EventKind, ...]] = {
    "graph_breaks": ("break", "skip"),
    "recompiles": ("recompile",),
    "lost_caches": ("uncached", "no_cuda_graph"),
}
AND = "; "  # between the keys that one failure broke
NOUNS: dict[EventKind, str] = {
    "break": "graph break",
    "recompile": "recompile",
    "skip": "skipped function",
    "uncached": "uncached graph",
    "no_cuda_graph": "skipped CUDA graph",
}


@dataclass(frozen=True)
class Event:
    """It holds none of the user's data, so it may be published."""

    kind: EventKind
    function: str  # the one that breaks, or that is compiled again or skipped
    reason: str
    subject: str = ""  # the name that a break calls, or what a guard looks at
    file: str = ""  # the user's own, from the project's folder, if any of theirs took part
    is_users: bool = False  # or else that file is a library's
    line: int = 0
    code: str = ""  # the text of that line
    inside: str = ""  # the place in a library that this line led to
    before: str = ""  # the guarded value, as `after` is
    after: str = ""
    cure: str = ""  # the usual one. It was not tried
    attempt: int = 0  # of a recompile: how often its piece of the function has been recompiled

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.file else ""

    @property
    def why(self) -> str:
        if self.after and self.after != self.before:
            was = f" was {self.before}, and" if self.before else ""
            return f"{self.reason}: {self.subject}{was} is now {self.after}"
        return f"{self.reason}: {self.subject}" if self.subject else self.reason

    @property
    def told(self) -> str:
        return f"{self.place} in {self.function}: {self.why}".removeprefix(" ")


@dataclass(frozen=True)
class Listing:
    """The source of a function that has an event."""

    file: str
    function: str
    first: int  # the number of its first line
    lines: tuple[str, ...]

    def holds(self, event: Event) -> bool:
        return event.file == self.file and 0 <= event.line - self.first < len(self.lines)


@dataclass(frozen=True)
class Health:
    events: tuple[Event, ...] = ()
    listings: tuple[Listing, ...] = ()
    graphs: int = 0
    seconds: float = 0.0  # spent compiling
    caches: dict[str, int] = field(default_factory=dict)  # lookups, by cache and by how they ended
    gap: str = ""  # why there may have been more events

    def of(self, *kinds: EventKind) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]

    @property
    def metrics(self) -> dict[str, int]:
        return {"graph_breaks": len(self.of("break")), "recompiles": len(self.of("recompile"))}


@dataclass(frozen=True)
class HealthChange:
    """Against the same test in a baseline."""

    new: tuple[Event, ...] = ()
    mended: tuple[Event, ...] = ()
    base: Health = field(default_factory=Health)

    def counted_by(self, budget: str) -> list[Event]:
        """A new break often makes Dynamo skip the functions around it, and still counts once."""
        broken = {event.place for event in self.new if event.kind == "break"}
        counted = (event for event in self.new if event.kind in BUDGETS[budget])
        return [x for x in counted if not (x.kind == "skip" and x.place in broken)]


def counted_kinds(cause: str) -> tuple[EventKind, ...]:
    """Those that a failure with this cause is about. The cause lists the keys that it broke."""
    by_key = LIMITS | {f"budgets.{name}": kinds for name, kinds in BUDGETS.items()}
    keys = [part.partition(" ")[0] for part in cause.split(AND)]
    return tuple(x for key in keys for x in by_key[key]) if by_key.keys() >= set(keys) else ()


def merged(parts: Sequence[Health]) -> Health:
    """Of the processes of one program, or the compiles of one case. What they share counts once."""
    events: list[Event] = []
    for part in parts:
        events += _unmatched(part.events, events, [lambda x: replace(x, before="", after="")])[0]
    return Health(
        tuple(events),
        tuple(dict.fromkeys(listing for part in parts for listing in part.listings)),
        sum(part.graphs for part in parts),
        round(sum(part.seconds for part in parts), 3),
        dict(sum((Counter(part.caches) for part in parts), Counter())),
        next((part.gap for part in parts if part.gap), ""),
    )


def compared(base: Health, now: Health) -> HealthChange:
    """No line number has a say, so code may move. The closest pairs are made first."""
    keys: list[Callable[[Event], Hashable]] = [
        lambda x: (x.kind, x.function, x.reason, x.subject, x.code, x.before, x.after),
        lambda x: (x.kind, x.function, x.reason, x.subject, x.code),
        lambda x: (x.kind, x.function, x.reason, x.subject),
        # A guard names a variable, which may be renamed.
        lambda x: (x.kind, x.function, x.reason, "" if x.kind == "recompile" else x.subject),
        # Another release of torch may word the reason for the very same line otherwise.
        lambda x: (x.kind, x.function, x.code if x.kind in ("break", "skip") and x.code else x),
    ]
    new, mended = _unmatched(now.events, base.events, keys)
    new = [event for event in new if not _was_hidden(event, base)]
    return HealthChange(tuple(new), tuple(mended), base if new or mended else Health())


def _was_hidden(event: Event, base: Health) -> bool:
    """Dynamo sees no further break in a function that it skips, so a cure may uncover old ones."""
    if event.kind != "break" or all(x.function != event.function for x in base.of("skip")):
        return False
    lines = (line for x in base.listings if x.function == event.function for line in x.lines)
    was_seen = any(x.function == event.function and x.code == event.code for x in base.of("break"))
    return event.code in map(str.strip, lines) and not was_seen


def _unmatched(
    ours: Iterable[Event], theirs: Iterable[Event], keys: Iterable[Callable[[Event], Hashable]]
) -> tuple[list[Event], list[Event]]:
    left, right = list(ours), list(theirs)
    for key in keys:
        shared = Counter(map(key, left)) & Counter(map(key, right))
        left, right = _without(left, key, shared.copy()), _without(right, key, shared)
    return left, right


def _without(events: list[Event], key: Callable[[Event], Hashable], spent: Counter) -> list[Event]:
    kept = []
    for event in events:
        spent[key(event)] -= 1
        if spent[key(event)] < 0:
            kept.append(event)
    return kept
