"""Record what a call returned and what it changed. The real call and eager get the same look."""

from __future__ import annotations

import random
import re
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from orchestrator.model.mismatch import Address
from orchestrator.worker.judge import leaves
from orchestrator.worker.judge.aspects import memory, values
from orchestrator.worker.judge.aspects.base import Scene, dense_copy
from orchestrator.worker.judge.holdings import PLAIN, Outline
from orchestrator.worker.judge.leaves import Leaves
from orchestrator.worker.judge.observe import Observation
from orchestrator.worker.judge.untouched import mark_of
from orchestrator.worker.recording import private, state
from orchestrator.worker.recording.backward import edge_of
from orchestrator.worker.recording.state import Place

LARGEST_CHECKSUM = 2**26  # bytes. Of a larger tensor, such as a data set, only the version counts
CHANGES = ("mutation", "buffers", "parameters", "state")  # the aspects of what a call leaves behind
DIFFERENTIABLE, CUT_OFF = Outline("differentiable"), Outline("cut off from autograd")
ADDRESS = re.compile(r" at 0x[0-9a-f]+")
BASE = "the base of "


@dataclass
class Before:
    """The state in which a call begins."""

    roots: dict[str, Any]
    is_graph: bool = False
    places: dict[str, Place] = field(init=False)

    def __post_init__(self) -> None:
        with private.unnoticed():
            self.places = state.reachable(self.roots)
            self.marks = {name: _mark(x) for name, x in self.places.items() if not x.is_code}
        self.sources: dict[object, str] = {}  # the names of what a gradient may flow to
        for name, x in self.tensors().items():
            with suppress(RuntimeError):
                if x.requires_grad:
                    self.sources.setdefault(edge_of(x), name)
        self.passed_through: dict[str, torch.Tensor] = {}  # leaves that the call returned
        self.python_generator = random.getstate()
        self.first_node = private.next_node_number()

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: x.value for name, x in self.places.items() if _is_tensor(x.value)}

    def changes(self) -> dict[str, Place]:
        with private.unnoticed():
            now = {k: x for k, x in state.reachable(self.roots).items() if not x.is_code}
            return {k: x for k, x in now.items() if _mark(x) != self.marks.get(k)}

    def observe(self, output: Any) -> tuple[Observation, dict[str, torch.Tensor]]:
        """Also the tensors through which a backward pass can come into the call."""
        # A backend may give a graph's outputs as a list or as a tuple.
        outputs = leaves.of_output(
            tuple(output) if self.is_graph and type(output) is list else output
        )
        self.changed = changed = self.changes()
        made = outputs.tensors() | {k: x.value for k, x in changed.items() if _is_tensor(x.value)}
        tangents = {name: private.tangent_of(x) for name, x in outputs.tensors().items()}
        modes = Outline(_modes())
        with private.unnoticed():
            kept = {name: kept_value(x) for name, x in outputs.values.items()}
            records = {"values": Leaves(values=kept, addresses=outputs.addresses)}
            records |= self._layouts(outputs) | recorded_changes(changed)
            if not self.is_graph:  # which may end inside a `with`
                records["types"].values["the mode after the call"] = modes
            derivatives = {
                f"tangent of {name}": kept_value(x) for name, x in tangents.items() if x is not None
            }
        entries = {}
        for name, x in made.items():
            with suppress(RuntimeError):  # a view that autograd refuses to look at
                # A new leaf may ask for a gradient, and passes none on.
                leads_on = x.grad_fn is not None or id(x) in self.sources
                derivatives[name] = DIFFERENTIABLE if leads_on else CUT_OFF
                if x.grad_fn is None:
                    self.passed_through[name] = x
                else:
                    entries[name] = x
                    # A write to a view hands its gradient straight to the base.
                    if x._is_view() and x._base.grad_fn is not None:
                        entries[BASE + name] = x._base
        records["gradients"] = Leaves(values=derivatives)
        return Observation(outputs.structure, records), entries

    def _layouts(self, outputs: Leaves) -> dict[str, Leaves]:
        inputs = {k: x for k, x in self.tensors().items() if k.startswith("input ")}
        known = {k: x for k, x in outputs.values.items() if not private.is_awaited(x)}
        outputs = Leaves(values=known, addresses=outputs.addresses)
        scene, records = Scene(None, Leaves(values=inputs), outputs, []), {}
        aspects = [values.LAYOUT, values.TYPES]
        # A graph's outputs may be values that the program never sees.
        for aspect in aspects + ([] if self.is_graph else [memory.ALIASING, memory.STRIDES]):
            with suppress(RuntimeError):  # a tensor with no memory of its own
                records[aspect.name] = aspect.record(scene)
        return records


def recorded_changes(changed: dict[str, Place]) -> dict[str, Leaves]:
    records = {aspect: Leaves() for aspect in CHANGES}
    for name, place in changed.items():
        records[_aspect_of(name, place)].add(name, kept_state(place.value), Address())
    return records


def kept_value(value: Any) -> Any:
    """A copy that another process can be given."""
    if _is_tensor(value):
        return dense_copy(private.unwrapped_tensor(value))
    if _is_array(value):
        return dense_copy(value)
    is_plain = type(value) in (bool, int, float, complex, str, bytes, torch.dtype, leaves.Opaque)
    return value if is_plain or value is None else Outline(ADDRESS.sub("", repr(value)))


def kept_state(value: Any) -> Any:
    if _is_tensor(value) and torch.nn.parameter.is_lazy(value):
        return Outline("uninitialised")
    if _is_tensor(value) or _is_array(value) or issubclass(type(value), PLAIN):
        return kept_value(value)
    return Outline(_outline(value))


def _modes() -> str:
    casting = "on" if torch._C._is_any_autocast_enabled() else "off"
    return (
        f"mode with gradients {'on' if torch.is_grad_enabled() else 'off'} and autocast {casting}"
    )


def _aspect_of(name: str, place: Place) -> str:
    if not _is_tensor(place.value):
        return "state"
    if isinstance(place.value, torch.nn.Parameter):
        return "parameters"
    if place.table == "_buffers":
        return "buffers"
    return "mutation" if name.startswith("input ") and place.key != "grad" else "state"


def _outline(value: Any) -> str:
    kind = type(value)
    if issubclass(kind, dict | set | frozenset) and len(value) <= state.MOST_ITEMS:
        keys = [repr(x) if issubclass(type(x), PLAIN) else type(x).__name__ for x in list(value)]
        return f"{kind.__name__} of {', '.join(keys if issubclass(kind, dict) else sorted(keys))}"
    if issubclass(kind, dict | set | frozenset | list | tuple | deque):
        return f"{kind.__name__} of length {len(value)}"
    if not state.is_looked_into(kind):
        return kind.__name__
    # Code that knows it is being compiled often does without its private or cached attributes.
    names = [
        x for x in list(state.attributes_of(value)) if str(x)[0] != "_" and not hasattr(kind, x)
    ]
    return f"{kind.__name__} with {', '.join(sorted(names)) or 'no attributes'}"


def is_gradient_on_gpu(place: Place) -> bool:
    """That of the last step may lie in memory which a CUDA graph reuses in this one."""
    return place.key == "grad" and _is_tensor(place.value) and place.value.is_cuda


def _mark(place: Place) -> object:
    """It changes when the value does."""
    value = place.value
    if _is_tensor(value):
        if torch.nn.parameter.is_lazy(value):
            return "uninitialised"
        x = private.unwrapped_tensor(value)
        is_large = x.layout == torch.strided and not x.is_nested and x.nbytes > LARGEST_CHECKSUM
        if not (is_large or is_gradient_on_gpu(place)):
            with suppress(RuntimeError):  # a CUDA graph has taken its memory back
                return id(value), mark_of(x)[1:]  # type: ignore[index]
        return id(value), None if x.is_inference() else x._version
    if _is_array(value):
        return mark_of(value) if value.nbytes <= LARGEST_CHECKSUM else id(value)
    return repr(value) if issubclass(type(value), PLAIN) else _outline(value)


def _is_tensor(value: Any) -> bool:
    return issubclass(type(value), torch.Tensor)


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array_interface__") and hasattr(type(value), "dtype")
