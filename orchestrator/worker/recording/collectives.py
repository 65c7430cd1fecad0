"""Let eager run a graph that has collectives, without joining them.

The real call's are written down. Eager gets each one's result, and what it would have sent is
compared with what the real call sent.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch

from orchestrator.worker.judge import elements
from orchestrator.worker.recording import private
from orchestrator.worker.recording.sandbox import CannotRunEager

SPACE = "_c10d_functional"
# Each by the name of its plain form. Inductor also uses those that write in place.
OPERATORS = {
    "all_reduce": ("all_reduce", "all_reduce_"),
    "broadcast": ("broadcast", "broadcast_"),
    "all_gather": ("all_gather_into_tensor", "all_gather_into_tensor_out"),
    "reduce_scatter": ("reduce_scatter_tensor",),
    "all_to_all": ("all_to_all_single",),
}


@dataclass
class Exchange:
    kind: str
    sent: torch.Tensor
    received: torch.Tensor


@dataclass
class Playback:
    exchanges: list[Exchange]
    sent: dict[str, torch.Tensor] = field(default_factory=dict)

    def answer(self, kind: str, x: torch.Tensor) -> torch.Tensor:
        """A compiler may change their order, so it is that of the most similar input."""
        named = named_exchanges(self.exchanges).items()
        fitting = {
            k: y
            for k, y in named
            if (y.kind, y.sent.shape) == (kind, x.shape) and k not in self.sent
        }
        if not fitting:
            raise CannotRunEager(f"eager has a collective ({kind}) that the real call did not make")
        name = min(fitting, key=lambda k: float(elements.distance(fitting[k].sent, x).sum()))
        self.sent[name] = x.detach().clone()
        return fitting[name].received.to(x.dtype, copy=True)


class Listeners(threading.local):
    playback: Playback | None = None

    def __init__(self) -> None:
        self.logs: dict[int, list[Exchange]] = {}


listeners = Listeners()


def named_exchanges(exchanges: list[Exchange]) -> dict[str, Exchange]:
    return {f"the input of collective {i} ({x.kind})": x for i, x in enumerate(exchanges)}


def start_log(owner: object) -> None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        _intercept()
        listeners.logs[id(owner)] = []


def end_log(owner: object) -> list[Exchange]:
    return listeners.logs.pop(id(owner), [])


@cache
def _intercept() -> Any:
    """As kernels, since a dispatch mode would change which operators the program runs."""
    library = torch.library.Library(SPACE, "IMPL")
    for kind, names in OPERATORS.items():
        for name in names:
            kernel = torch.library.get_kernel(f"{SPACE}::{name}", "CPU")
            meet = private.untraced(partial(_meet, kind, kernel))
            library.impl(name, meet, "CPU", with_keyset=True)
    return library


def _meet(kind: str, kernel: Any, keys: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if listeners.playback:
        with private.unnoticed():
            return listeners.playback.answer(kind, x)
    if not listeners.logs:
        return kernel.call_boxed(keys, x, *args, **kwargs)
    with private.unnoticed():
        sent = x.detach().clone()
    result = kernel.call_boxed(keys, x, *args, **kwargs)
    with private.unnoticed():
        exchange = Exchange(
            kind, sent, torch.ops._c10d_functional.wait_tensor(result).detach().clone()
        )
    for log in listeners.logs.values():
        log.append(exchange)
    return result
