"""Tell whether a compiled model draws its random numbers just as eager does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.worker.judge.elements import is_alike
from orchestrator.worker.judge.modes import EagerMode
from orchestrator.worker.judge.observe import Observation
from orchestrator.worker.judge.reference import generator_states
from orchestrator.worker.judge.suspect import as_tensor
from orchestrator.worker.portable.case import seed_all

# Operators that make the same values of the same stream.
SYNONYMS = {"randn": "normal", "rand": "uniform", "native_dropout": "bernoulli"}


def draws_as_eager(compiled: Callable[[], Observation], eager: Callable[[], Observation]) -> bool:
    """Each function makes one more call. If this holds, a difference is no matter of chance."""
    try:
        with DrawLog() as got:
            actual = compiled().outputs
        with DrawLog() as wanted:
            expected = eager().outputs
    except Exception:
        return False
    if not wanted.draws or got.draws != wanted.draws:
        return False
    if len(set(wanted.draws)) == len(wanted.draws):
        return True
    # Two draws of one form may have changed places, which is no bug. Here they were all equal.
    pairs = ((as_tensor(actual.get(name)), as_tensor(x)) for name, x in expected.items())
    return not all(is_alike(x, y, 1) for x, y in pairs)


class DrawLog(EagerMode):
    """Starts each draw from one seed, and notes its kind, its layout and how far it went."""

    def __init__(self) -> None:
        super().__init__()
        self.draws: list[tuple[object, ...]] = []

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        seed_all(0)
        before, result = generator_states(), func(*args, **kwargs)
        # Attention has the tag even when it drops nothing.
        if (after := generator_states()) != before:
            name = func.overloadpacket.__name__.rstrip("_").removesuffix("_like")
            x = pytree.tree_leaves(result)[0]
            self.draws.append((SYNONYMS.get(name, name), x.dtype, x.shape, x.stride(), repr(after)))
        return result
