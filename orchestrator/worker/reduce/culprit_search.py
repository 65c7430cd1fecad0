"""Find the fewest and narrowest parts of a compiler without which a case passes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Protocol

from orchestrator.model.blame import DETOUR, PASS, SUBSYSTEM, Part

Names = tuple[str, ...]
MOST_ONE_BY_ONE = 6  # more parts of one breadth are first tried together, and then in halves
LONGEST_CHAIN = 8


@dataclass(frozen=True)
class Outcome:
    passes: bool
    unchanged: bool  # it fails as it does with nothing switched off
    parts: Sequence[Part] = ()


class Experiments(Protocol):
    """One case, to be compiled without some parts. Each answer is remembered."""

    def outcome(self, names: Names) -> Outcome: ...

    def first_passing(self, candidates: Sequence[Names]) -> Names | None: ...


class CulpritSearch:
    """`given` stays switched off while it looks, and is kept only as far as it is needed."""

    def __init__(self, experiments: Experiments, given: Names = ()) -> None:
        self.experiments, self.given = experiments, given
        self.start = experiments.outcome(given)
        self.parts = {x.name: x for x in self.start.parts if x.optional and x.name not in given}
        self.met = dict(self.parts)  # also those that only work once another is off

    def run(self) -> Names | None:
        found = self.given if self.start.passes else next(filter(None, self._tries()), None)
        return found and self._smallest(found)

    def _tries(self) -> Iterator[Names | None]:
        parts = list(self.parts.values())
        yield self._one_of([x for x in parts if x.unfinished and x.breadth <= PASS][::-1])
        parts.sort(key=lambda x: (x.breadth, not x.unfinished, x.upstream))
        narrow = [x for x in parts if x.breadth <= PASS]
        yield from self._by_breadth(narrow)
        yield self._together(narrow, PASS)
        broad = [x for x in parts if x.breadth > PASS]
        yield from self._by_breadth(broad)
        # Two may each be enough to break the case.
        yield self._together([x for x in parts if x.breadth < DETOUR], DETOUR - 1)
        yield self._together([x for x in parts if x.breadth == DETOUR], DETOUR)
        yield self._together(parts, max((x.breadth for x in parts), default=0))

    def _by_breadth(self, parts: list[Part]) -> Iterator[Names | None]:
        for breadth, group in groupby(parts, lambda x: x.breadth):
            alike = [x for x in group if not self._is_cleared(x)]
            # Without a subsystem there are new kernels to build, and most bugs lie in none.
            are_many = breadth == SUBSYSTEM and len(alike) > 1
            if are_many and self.experiments.outcome(self._without(alike)).unchanged:
                continue
            yield self._one_of(alike)
            for part in alike if len(alike) <= MOST_ONE_BY_ONE else ():
                yield self._together([part], breadth)

    def _is_cleared(self, part: Part) -> bool:
        """If the bug outlasts the larger part that this one lies in."""
        others = [x for x in self.parts.values() if x.within == part.within]
        if part.within not in self.parts or len(others) < 2:
            return False
        return self.experiments.outcome(self._without([self.parts[part.within]])).unchanged

    def _one_of(self, parts: list[Part]) -> Names | None:
        if len(parts) <= MOST_ONE_BY_ONE:
            return self.experiments.first_passing([self._without([x]) for x in parts])
        if self.experiments.outcome(self._without(parts)).unchanged:
            return None
        half = len(parts) // 2
        return self._one_of(parts[:half]) or self._one_of(parts[half:])

    def _together(self, parts: list[Part], breadth: int) -> Names | None:
        """With whatever takes their place, as a second pattern does that matches the same nodes."""
        names = self._without(parts)
        for _ in range(LONGEST_CHAIN if parts else 0):
            outcome = self.experiments.outcome(names)
            if outcome.passes:
                return names
            new = [x for x in outcome.parts if x.optional and x.breadth <= breadth]
            new = [x for x in new if x.name not in (*self.parts, *names)]
            if not new:
                break
            self.met |= {x.name: x for x in new}
            names += tuple(x.name for x in new)
        return None

    def _smallest(self, names: Names) -> Names:
        """Drops ever smaller runs of them, the broadest first, until each is needed."""
        names = tuple(sorted(names, key=lambda x: -self.met[x].breadth if x in self.met else 0))
        size = len(names) // 2
        while size and len(names) > 1:
            rests = [names[:i] + names[i + size :] for i in range(0, len(names), size)]
            if smaller := self.experiments.first_passing(rests):
                names, size = smaller, min(size, len(smaller) // 2)
            else:
                size //= 2
        return tuple(sorted(names))

    def _without(self, parts: Sequence[Part]) -> Names:
        return (*self.given, *(part.name for part in parts))
