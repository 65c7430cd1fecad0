"""Learn what a backend refuses, from the programs that it took and those that it did not."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable

from orchestrator.generate.features import name_of, of_kind
from orchestrator.producers.hunt.corpus import Corpus

LEAST_CHANCE = 0.03  # so that a wrong lesson is unlearnt in time
CERTAINTY = 2.5  # a trait that bears the blame for one whole program is drawn e**-this as often


class Support:
    """A trait is a feature, or an operator together with a dtype."""

    def __init__(self, corpus: Corpus) -> None:
        self.supported, self.blame = corpus.supported, corpus.refused

    def passed(self, features: Collection[str]) -> None:
        for trait in (*features, *_pairs(features)):
            self.supported.add(trait)
            self.blame.pop(trait, None)

    def refused(self, features: Collection[str], message: str) -> None:
        """The blame goes to what has never passed: if the message names some of it, to that."""
        untried = [x for x in features if x not in self.supported]
        pairs = [x for x in _pairs(features) if x not in self.supported]
        named = named_in(message, features)
        blamed = (
            [x for x in untried if x in named]
            or [x for x in pairs if named.issuperset(x.split())]
            or untried
            or [x for x in pairs if named.intersection(x.split())]
            or pairs
        )
        for trait in blamed:
            self.blame[trait] = self.blame.get(trait, 0) + 1 / len(blamed)

    def chance(self, features: Collection[str]) -> float:
        """That the backend takes such a program."""
        return self.chance_of([*features, *_pairs(features)])

    def chance_of(self, traits: Iterable[str]) -> float:
        return max(LEAST_CHANCE, math.exp(-CERTAINTY * sum(self.blame.get(x, 0) for x in traits)))


def named_in(message: str, features: Iterable[str]) -> set[str]:
    words = {word.strip("_") for word in re.findall(r"\w+", message.lower())}
    return {x for x in features if x.startswith(("op:", "dtype:")) and name_of(x) in words}


def _pairs(features: Collection[str]) -> list[str]:
    return [
        f"{op} {dtype}" for op in of_kind("op", features) for dtype in of_kind("dtype", features)
    ]
