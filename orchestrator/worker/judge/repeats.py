"""Make a run's calls again and again. A CUDA graph replays only then, and a race needs luck."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from orchestrator.worker.judge import elements
from orchestrator.worker.judge.oracle import Key, Run, value_at

# A CUDA graph is warmed up in one call and recorded in the next. Hand-made ones warm up for three.
REPLAYING_ROUNDS = 3
MOST_CALLS, CALLS_ONCE_WRONG, SECONDS = 32, 12, 0.5
SCRIPTS_LUCK = 10  # a script makes so many times the judge's calls, to be sure of a race
OF_NUMBERS = ("values", "gradients", "mutation")
VARIES = "{} of {} further calls with the same inputs gave another result"
HARMLESS = "its results differ from call to call, by no more than another order of a sum explains"


@dataclass
class Repeats:
    """What further rounds of the same calls gave. Only the worst of each value is kept."""

    first: Run
    expected: Run
    rounds: int = 0
    differing: dict[int, int] = field(default_factory=dict)  # by call: in how many rounds
    worst: dict[Key, tuple[float, Any]] = field(default_factory=dict)

    def make(self, one_round: Callable[[], Run], fewest: int, most: int) -> None:
        deadline = time.monotonic() + SECONDS
        while self.rounds < fewest or (self.rounds < most and time.monotonic() < deadline):
            self.rounds += 1
            self._add(one_round())

    def as_run(self) -> Run:
        """Noise is dear, so it is measured once for all rounds."""
        run = [
            replace(
                seen, records={k: replace(x, values={**x.values}) for k, x in seen.records.items()}
            )
            for seen in self.first
        ]
        for (call, aspect, name), (_, value) in self.worst.items():
            run[call].of(aspect)[name] = value
        return run

    def told(self, call: int) -> str:
        return VARIES.format(self.differing[call], self.rounds)

    def _add(self, run: Run) -> None:
        keys = [x for x in self._keys() if not _is_same(value_at(run, x), value_at(self.first, x))]
        for call in {call for call, *_ in keys}:
            self.differing[call] = self.differing.get(call, 0) + 1
        for key in keys:
            error = _error(value_at(run, key), value_at(self.expected, key))
            if key not in self.worst or error > self.worst[key][0]:
                self.worst[key] = error, run[key[0]].of(key[1]).get(key[2])

    def _keys(self) -> Iterator[Key]:
        for call, seen in enumerate(self.first):
            yield from ((call, aspect, name) for aspect in OF_NUMBERS for name in seen.of(aspect))


def _is_same(x: Any, y: Any) -> bool:
    if not torch.is_tensor(y) or y.is_meta:
        return True
    return torch.is_tensor(x) and x.shape == y.shape and bool(elements.equal(x, y).all())


def _error(actual: Any, expected: Any) -> float:
    if (
        not (torch.is_tensor(actual) and torch.is_tensor(expected))
        or actual.shape != expected.shape
    ):
        return math.inf
    sizes = elements.size(expected)
    return float((elements.distance(actual, expected) / (sizes + sizes.mean())).nan_to_num(0).max())
