"""Give eager the random numbers that a compiled call drew.

Most backends draw as eager does. Inductor takes one seed from torch's generator for each random
operator, and counts Philox blocks from it, one for each element.
"""

from __future__ import annotations

import enum
import math
from typing import Any

import torch

from orchestrator.worker.judge.modes import EagerMode
from orchestrator.worker.recording import private

aten = torch.ops.aten
UNIFORM, NORMAL = (aten.rand, aten.rand_like), (aten.randn, aten.randn_like)
INTEGER = (aten.randint, aten.randint_like)
# What these draw depends on their dtype, and on no value that the model computes.
FILLING = (*UNIFORM, *NORMAL, aten.uniform_, aten.normal_, aten.exponential_, aten.bernoulli_)
WORD = 2**32 - 1
MULTIPLIERS, KEY_STEPS, ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
TO_UNIT = 4.6566127342e-10
CHUNK = 2**15  # elements, which stay in the processor's cache for all rounds


class Way(enum.Enum):
    EAGER = enum.auto()
    SEEDS_IN_TURN = enum.auto()  # as when each random operator is in a graph of its own
    SEEDS_AT_ONCE = enum.auto()  # as in one graph, where eager's kernels may draw in between
    SEEDS_FIRST = enum.auto()  # the same, where the scheduler has put the seeds before those


Drawn = tuple[torch.Tensor, torch.Tensor]  # the values, and the generator's state after them


class Drawing(EagerMode):
    """Draws in one way, and keeps what it drew."""

    def __init__(self, way: Way, seeds: int = 1) -> None:
        super().__init__()
        self.way, self.at_once = way, seeds
        self.drawn: list[Drawn] = []
        self.seeds: list[int] = []
        self.seeds_used = 0
        self.last_blank: Any = None
        self.inductors = {*UNIFORM, *NORMAL, *INTEGER}
        if way is not Way.EAGER and private.inductor_draws_uniform():
            self.inductors.add(aten.uniform_)

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        packet, blank = func.overloadpacket, self.last_blank
        if packet not in (*FILLING, *INTEGER) or _takes_tensor(func):
            result = func(*args, **kwargs)
            self.last_blank = result if packet is aten.empty_like else None
            return result
        # Dropout on the CPU fills a blank that is like its input. Inductor has a mask of its own.
        is_dropout = packet is aten.bernoulli_ and args[0] is blank
        is_inductors = is_dropout or packet in self.inductors
        if self.way is Way.SEEDS_FIRST and not self.drawn:
            self._draw_seeds()
        before, result = torch.get_rng_state(), func(*args, **kwargs)
        if self.way is not Way.EAGER and is_inductors and kwargs.get("generator") is None:
            torch.set_rng_state(before)
            flat = result.as_strided((result.numel(),), (1,))
            flat.copy_(self._values(packet, args, result.numel()))
        self.drawn.append((result.clone(), torch.get_rng_state()))
        return result

    def _draw_seeds(self) -> None:
        limits = torch.iinfo(torch.int64)
        self.seeds = torch.randint(limits.min, limits.max, (self.at_once,)).tolist()

    def _values(self, packet: Any, args: Any, count: int) -> torch.Tensor:
        if not self.seeds:
            self._draw_seeds()
        self.seeds_used += 1
        first, second = philox(self.seeds.pop(0) & WORD, count)
        if packet in INTEGER:
            low, high = [0, *(x for x in args if isinstance(x, int))][-2:]
            span = high - low
            return (second % span * (2**32 % span) + first) % span + low
        if packet in NORMAL:
            radius, turn = (1 - _unit(first)).log().double(), (1 - _unit(second)).double()
            return (-2 * radius).sqrt() * (2 * math.pi * turn).cos()
        if packet is aten.uniform_:
            low, high = [*args, 0][1], [*args, 1, 1][2]  # a default is left out
            return (high - low) * _unit(first).to(args[0].dtype) + low
        return _unit(first) if packet in UNIFORM else _unit(first) > 1 - [*args, 0.5][1]


class Redrawing(EagerMode):
    """Gives the same values again, in whatever dtype the run has now."""

    def __init__(self, drawn: list[Drawn]) -> None:
        super().__init__()
        self.drawn = iter(drawn)

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        if func.overloadpacket in (*FILLING, *INTEGER) and not _takes_tensor(func):
            values, state = next(self.drawn)
            with torch._C._DisableTorchDispatch():
                result.copy_(values)
            torch.set_rng_state(state)
        return result


def philox(seed: int, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The first two words of Philox 4x32-10, for each counter below `count`."""
    parts = [_blocks(seed, x) for x in torch.arange(count).split(CHUNK)]
    return torch.cat([x for x, _ in parts]), torch.cat([x for _, x in parts])


def _blocks(seed: int, counters: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    zero = torch.zeros_like(counters)
    (a, b, c, d), keys = (counters, zero, zero, zero), [seed, 0]
    for _ in range(ROUNDS):
        # The products wrap around in int64, which keeps all their bits.
        left, right = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a, c = (right >> 32 ^ b ^ keys[0]) & WORD, (left >> 32 ^ d ^ keys[1]) & WORD
        b, d = right, left
        keys = [(key + step) & WORD for key, step in zip(keys, KEY_STEPS, strict=True)]
    return a, b & WORD


def _unit(words: torch.Tensor) -> torch.Tensor:
    return (words & 2**31 - 1).float() * TO_UNIT


def _takes_tensor(func: Any) -> bool:
    return func is aten.bernoulli_.Tensor
