"""Choose the programs to try next, and pack them into cases."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from random import Random

from orchestrator.hunt.corpus import Corpus, Group
from orchestrator.hunt.repeats import Repeats
from orchestrator.hunt.support import Support
from orchestrator.hunting.families import FAMILIES, draw, mutate
from orchestrator.hunting.sketch import Sketch
from orchestrator.shared.protocol import Report

LARGEST_PACK, FIRST_PACK = 12, 8
MUTANTS, VARIATIONS = 0.25, 0.08  # of the draws: from the corpus, and from the found bugs
MOST_DRAWS = 50
KEPT_OF_A_PACK = 2
WORTH_OF_KEPT = 0.05  # a program that reached something new, against a new cause


@dataclass
class Yield:
    """What one family has cost and brought in this run."""

    programs: int = 0
    passed: int = 0
    seconds: float = 0.0
    worth: float = 0.0


class Supply:
    def __init__(
        self,
        seed: str,
        shares: dict[str, float],
        corpus: Corpus,
        support: Support,
        repeats: Repeats,
    ) -> None:
        self.chance, self.shares, self.corpus = Random(seed), shares, corpus
        self.support, self.repeats = support, repeats
        self.yields: dict[str, Yield] = defaultdict(Yield)
        self.waiting: dict[str | None, list[Sketch]] = defaultdict(list)
        self.uses: Counter[str] = Counter()
        self.drawn: set[int] = set()
        self.stoppers = 0  # programs that failed in a way that lost the rest of their pack

    def pack(self) -> Group:
        while True:
            sketch = self._sketch()
            company = self.waiting[sketch.company]
            company.append(sketch)
            if sketch.company is None or len(company) >= self._size():
                return tuple(self.waiting.pop(sketch.company))

    def ran(self, group: Group, report: Report) -> None:
        """Keeps the most unusual programs of a case that reached something new."""
        corpus = self.corpus
        for sketch in group:
            self.yields[sketch.family].seconds += report.seconds / len(group)
        parts = {f"{part.name} {part.subject}"[:200] for part in report.parts}
        is_new = not parts <= corpus.parts
        corpus.parts |= parts
        for file, lines in report.lines.items():
            reached = corpus.lines.setdefault(file, set())
            is_new |= not reached.issuperset(lines)
            reached.update(lines)
        if is_new and not report.failure:
            for sketch in sorted(group, key=self._rarity, reverse=True)[:KEPT_OF_A_PACK]:
                corpus.programs.append(sketch)
                self.yields[sketch.family].worth += WORTH_OF_KEPT

    def _size(self) -> int:
        """So that about every other pack gets through whole."""
        programs = sum(x.programs for x in self.yields.values())
        size = (0.7 * programs + 2 * FIRST_PACK) / (self.stoppers + 2)
        return max(1, min(LARGEST_PACK, round(size)))

    def _sketch(self) -> Sketch:
        for _ in range(MOST_DRAWS):
            sketch = self._drawn(self._family())
            wanted = self.support.chance(sketch.features) * self.repeats.chance(sketch.features)
            if hash(sketch) not in self.drawn and self.chance.random() < wanted:
                break
        self.drawn.add(hash(sketch))
        self.uses.update(sketch.features)
        return sketch

    def _drawn(self, family: str) -> Sketch:
        way, parents = self.chance.random(), []
        if way < VARIATIONS:
            parents = [sketch for bug in self.repeats.bugs for sketch in bug.example.group]
        elif way < VARIATIONS + MUTANTS:
            parents = self.corpus.programs
        if parents := [sketch for sketch in parents if sketch.family == family]:
            return mutate(self.chance.choice(parents), self.chance, self._weight)
        return draw(family, self.chance, self._weight)

    def _family(self) -> str:
        """Each gets time by its share, and more if it pays."""
        usual = 1 + sum(x.seconds for x in self.yields.values()) / len(self.shares)
        weights = []
        for name, share in self.shares.items():
            spent = self.yields[name]
            due = share * (1 + spent.worth) ** 0.5
            weights.append(due**2 / (0.3 * usual + spent.seconds))
        return self.chance.choices(list(self.shares), weights)[0]

    def _weight(self, feature: str) -> float:
        """What has had few tries comes first, since a short hunt cannot try everything."""
        is_operator = feature.startswith("op:")
        return self.support.weight(feature) * (2 if is_operator and not self.uses[feature] else 1)

    def _rarity(self, sketch: Sketch) -> float:
        return sum(1 / (1 + self.uses[feature]) for feature in sketch.features)


def shares_for(exports: bool) -> dict[str, float]:
    return {name: x.share for name, x in FAMILIES.items() if x.exports or not exports}
