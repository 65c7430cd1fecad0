"""The decisions behind a program. To mutate it, change them and draw it again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import prod
from random import Random
from typing import TypeVar

T = TypeVar("T")
Weight = Callable[[str], float]
Steps = Sequence[Sequence[int]]
ANY = 1 << 16


def evenly(feature: str) -> float:
    return 1.0


class Choices:
    """Repeats the `given` decisions and draws the rest. Each step has a list of its own, so a
    change to one leaves the later ones in place."""

    def __init__(self, chance: Random, weight: Weight = evenly, given: Steps = ()) -> None:
        self.chance, self.weight, self.given = chance, weight, given
        self.made: list[list[int]] = [[]]

    def steps(self, least: int, most: int) -> Iterable[int]:
        """A family's one loop."""
        count = len(self.given) - 1 if self.given else self.chance.randint(least, most)
        for number in range(min(max(count, least), 2 * most)):
            self.made.append([])
            yield number

    def one(self, options: Sequence[T], features: Callable[[T], Iterable[str]] | None = None) -> T:
        step, place = len(self.made) - 1, len(self.made[-1])
        if step < len(self.given) and place < len(self.given[step]):
            index = self.given[step][place] % len(options)
        elif features is None or self.weight is evenly:
            index = self.chance.randrange(len(options))
        else:
            weights = [prod(map(self.weight, features(option))) for option in options]
            [index] = self.chance.choices(range(len(options)), weights if any(weights) else None)
        self.made[-1].append(index)
        return options[index]

    def between(self, least: int, most: int) -> int:
        return self.one(range(least, most + 1))

    def one_in(self, count: int) -> bool:
        return self.one(range(count)) == 0


def mutated(steps: Steps, chance: Random) -> Steps:
    changed = [list(step) for step in steps]
    for _ in range(chance.choice([1, 1, 2, 3])):
        at = chance.randrange(len(changed))
        step, edit = changed[at], chance.random()
        if edit < 0.6 and step:
            step[chance.randrange(len(step))] = chance.randrange(ANY)
        elif edit < 0.7 and step:
            del step[chance.randrange(len(step)) :]
        elif edit < 0.8 and at > 0:
            del changed[at]
        else:
            changed.insert(at + 1, list(step) if at > 0 and edit < 0.9 else [])
    return changed
