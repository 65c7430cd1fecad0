"""Choose the programs to try next, and gather them into packs that share one compile."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from random import Random

from orchestrator.generate.families import FAMILIES, draw
from orchestrator.generate.program import Program
from orchestrator.producers.hunt.corpus import Group
from orchestrator.producers.hunt.repeats import Repeats
from orchestrator.producers.hunt.support import Support

LARGEST_PACK, FIRST_PACK = 12, 8
MOST_DRAWS = 50  # for one program; the last is taken even if the backend is likely to refuse it


@dataclass
class Tally:
    """Of one family, in this hunt."""

    programs: int = 0
    passed: int = 0
    seconds: float = 0.0


class Sampler:
    def __init__(self, seed: str, exports: bool, support: Support, repeats: Repeats) -> None:
        self.random, self.support, self.repeats = Random(seed), support, repeats
        self.families = [name for name, x in FAMILIES.items() if x.survives_export or not exports]
        self.tallies: dict[str, Tally] = defaultdict(Tally)
        self.filling: dict[str | None, list[Program]] = defaultdict(list)  # by kind of pack
        self.tried_programs: set[int] = set()  # their hashes
        self.tried_features: set[str] = set()
        self.errors = 0  # programs that failed in a way that lost the rest of their pack

    def pack(self) -> Group:
        while True:
            program = self._program()
            pack = self.filling[program.pack_kind]
            pack.append(program)
            if program.pack_kind is None or len(pack) >= self._pack_size():
                return tuple(self.filling.pop(program.pack_kind))

    def charge(self, group: Group, seconds: float) -> None:
        for program in group:
            self.tallies[program.family].seconds += seconds / len(group)

    def _pack_size(self) -> int:
        """So that about every other pack has no error: ln 2 times the programs for each error."""
        programs = sum(x.programs for x in self.tallies.values())
        size = (0.7 * programs + 2 * FIRST_PACK) / (self.errors + 2)
        return max(1, min(LARGEST_PACK, round(size)))

    def _program(self) -> Program:
        for _ in range(MOST_DRAWS):
            program = draw(self._family(), self.random, self._weight)
            wanted = self.support.chance(program.features) * self.repeats.chance(program.features)
            if hash(program) not in self.tried_programs and self.random.random() < wanted:
                break
        self.tried_programs.add(hash(program))
        self.tried_features |= program.features
        return program

    def _family(self) -> str:
        """A family is drawn less as it uses time, so that its time tends to its share."""
        # Without this floor, a family that has had no time yet would get all the draws.
        floor = 0.3 * (1 + sum(x.seconds for x in self.tallies.values()) / len(self.families))
        weights = [
            FAMILIES[x].share ** 2 / (floor + self.tallies[x].seconds) for x in self.families
        ]
        return self.random.choices(self.families, weights)[0]

    def _weight(self, feature: str) -> float:
        """An operator that has had no try comes first, since a short hunt cannot try all."""
        is_untried = feature.startswith("op:") and feature not in self.tried_features
        return self.support.chance_of([feature]) * (2 if is_untried else 1)
