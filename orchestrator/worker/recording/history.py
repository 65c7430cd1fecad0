"""What is kept of earlier states: to reproduce a stale graph, or to judge a call late."""

from __future__ import annotations

import random
import weakref
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.worker.recording import private
from orchestrator.worker.recording.observing import Before
from orchestrator.worker.recording.state import Place

MOST_BYTES = 2**22
KEPT = (bool, int, float, str, type(None), CodeType)
SOMETHING = object()  # stands for a value that was not kept


@dataclass
class Moment:
    """The start of one call. It holds none of the program's objects."""

    arguments: list[Any]  # the leaves
    values: dict[str, Any]

    @classmethod
    def of(cls, before: Before, args: tuple, kwargs: dict[str, Any]) -> Moment:
        leaves, room = pytree.tree_leaves((args, kwargs)), MOST_BYTES
        arguments = [x if type(x) in KEPT else SOMETHING for x in leaves]
        for index, x in enumerate(leaves):
            if _is_plain(x) and (room := room - x.nbytes) >= 0:
                with private.unnoticed():
                    arguments[index] = x.detach().clone().requires_grad_(x.requires_grad)
        values = {
            k: x.value if type(x.value) in KEPT else SOMETHING for k, x in before.places.items()
        }
        return cls(arguments, values)


class Rewinder:
    """Puts back the state before a call, if all that calls change is a few small tensors."""

    def __init__(self) -> None:
        self.is_possible, self.is_learnt, self.is_saved = True, False, False
        self.tensors: dict[str, tuple[weakref.ref, torch.Tensor]] = {}

    @property
    def can_rewind(self) -> bool:
        return self.is_possible and self.is_saved

    def learn(self, before: Before, changed: dict[str, Place] | None) -> None:
        if changed is None or not self.is_possible:
            return
        self.is_learnt = True
        self.is_possible = random.getstate() == before.python_generator
        for name, place in changed.items():
            is_same = name in before.places and before.places[name].value is place.value
            self.is_possible &= is_same and place.table == "_buffers" and _is_plain(place.value)
        if self.is_possible and sum(x.value.nbytes for x in changed.values()) <= MOST_BYTES:
            with private.unnoticed(), torch.inference_mode(False):
                self.tensors |= {
                    k: (weakref.ref(x.value), x.value.detach().clone()) for k, x in changed.items()
                }
        else:
            self.is_possible, self.tensors = False, {}

    def save(self) -> None:
        self.generator, self.first_node = torch.get_rng_state(), private.next_node_number()
        self.is_saved = self.is_learnt
        if self.tensors:
            live = [reference() for reference, _ in self.tensors.values()]
            copies = [copy for _, copy in self.tensors.values()]
            pairs = zip(live, copies, strict=True)
            self.is_saved = all(
                x is not None and (x.shape, x.dtype) == (y.shape, y.dtype) for x, y in pairs
            )
            if self.is_saved:
                with private.unnoticed():
                    torch._foreach_copy_(copies, live)

    def rewind(self) -> None:
        """In a twin."""
        torch.set_rng_state(self.generator)
        for reference, copy in self.tensors.values() if self.can_rewind else ():
            reference().data.copy_(copy)  # type: ignore[union-attr]

    def backdate(self, before: Before) -> None:
        """For one that was taken only after the call."""
        before.first_node = self.first_node
        before.marks |= dict.fromkeys(self.tensors)


def _is_plain(x: Any) -> bool:
    is_dense = type(x) is torch.Tensor and x.layout == torch.strided and not x.is_nested
    return is_dense and x.is_cpu and not torch._C._functorch.is_functorch_wrapped_tensor(x)
