"""Choose the calls to judge: all while that is cheap, then ever fewer, and each with news."""

from __future__ import annotations

import math
import random
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.worker.narrow_floats import computable
from orchestrator.worker.recording import origins, private, state
from orchestrator.worker.recording.session import MOST_WORKING, Session
from orchestrator.worker.recording.state import Place

# Whatever it costs, the next judged call comes before the count has grown by this factor.
THINNING = 1.5
FIRST_CALLS = 3  # the second shows what is stale, and the third what a recompile made stale
CALLS_TO_REPLAY = 4  # one warms up, one records, and the replays get other inputs
LEAVES = {torch.Tensor, bool, int, float, str, type(None)}
GROWTH = 1.5  # of the largest value, for it to be news
MOST_PLAIN_VALUES = 16  # of a Python argument, before only its magnitude is news
MOST_CHANGES = 8  # of an object's attributes, before it is taken for one that always changes
ALWAYS_CHECKED, CHECK_SHARE = 2e-4, 0.01  # a look for changes that takes longer is taken less often


@dataclass
class Sampler:
    calls: int = 0
    due: float = 0  # the number of the call that is judged at the latest
    forms: Counter[object] = field(default_factory=Counter)
    plain_values: dict[int, set[object]] = field(default_factory=dict)  # by argument
    largest: dict[tuple[str, int], float] = field(default_factory=dict)
    chance: random.Random = field(default_factory=lambda: random.Random(0))

    def wants(self, session: Session, is_news: bool) -> bool:
        self.calls += 1
        is_wanted = is_news or self.calls <= FIRST_CALLS
        is_wanted = is_wanted or session.settings.every_call or session.can_afford_a_call()
        if not (is_wanted or (self.calls >= self.due and session.working() < MOST_WORKING)):
            return False
        # Not at even steps, which might always meet the same phase of a training loop.
        self.due = self.calls * self.chance.uniform(1 + (THINNING - 1) / 2, THINNING)
        return True

    def has_new_form(self, arguments: list[Any], replays: bool = False) -> bool:
        """A CUDA graph is made for each form, and is news until it has been replayed."""
        modes = torch.is_grad_enabled(), torch._C._is_any_autocast_enabled()
        levels = torch.autograd.forward_ad._current_level, torch._C._functorch.maybe_current_level()
        form = modes, levels, *(self._form(*x) for x in enumerate(arguments))
        self.forms[form] += 1
        return self.forms[form] <= (CALLS_TO_REPLAY if replays else 1)

    def has_new_magnitude(self, side: str, values: Iterable[Any]) -> bool:
        """Larger than any before, or the first infinity, or the first NaN."""
        is_new = False
        for index, x in enumerate(values):
            # Asking a GPU for a value would make the program wait for it.
            if type(x) is torch.Tensor and x.is_cpu and (size := _magnitude(x)) is not None:
                key = f"{side} {size}" if not math.isfinite(size) else side, index
                size = size if math.isfinite(size) else 1.0
                if size > GROWTH * self.largest.get(key, 0):
                    self.largest[key], is_new = size, True
        return is_new

    def _form(self, index: int, x: Any) -> object:
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_nested:
            return x.shape, x.stride(), x.dtype, x.device, x.requires_grad
        if type(x) not in (bool, int, float, str):
            return type(x)
        known = self.plain_values.setdefault(index, set())
        if len(known) < MOST_PLAIN_VALUES:
            known.add(repr(x))
        if repr(x) in known:
            return repr(x)
        return (
            str
            if isinstance(x, str)
            else (x < 0, int(x).bit_length() if type(x) is int else math.frexp(x)[1])
        )


def leaves_of(values: Iterable[Any]) -> list[Any]:
    """This runs for every call, and pytree takes longer than a small model."""
    found = []
    for x in values:
        if type(x) in LEAVES:
            found.append(x)
        else:
            found += leaves_of(x) if type(x) in (tuple, list) else pytree.tree_leaves(x)
    return found


def _magnitude(x: torch.Tensor) -> float | None:
    try:
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._DisableFuncTorch(),
        ):
            low, high = computable(private.unwrapped_tensor(x).detach()).aminmax()
            return max(abs(float(low)), abs(float(high)))
    except (RuntimeError, IndexError):  # it is empty, complex or not dense
        return None


@dataclass
class Probe:
    owner: weakref.ref
    look: Callable[[Any], object]
    seen: object
    changes: int = 0


class ChangeDetector:
    """Sees a new hook, replaced code or a rebound attribute, without keeping anything alive."""

    def __init__(self) -> None:
        self.probes: dict[tuple[int, object], Probe] = {}
        self.hooks, self.next_look, self.seconds = 0, 0.0, 0.0

    def watch(self, places: dict[str, Place]) -> None:
        probes: dict[tuple[int, object], Probe] = {}
        for value in (place.value for place in places.values()):
            for look in _looks_at(value):
                old = self.probes.get(key := (id(value), look))
                try:
                    probes[key] = Probe(
                        weakref.ref(value), look, look(value), old.changes if old else 0
                    )
                except TypeError:
                    continue
        self.probes = probes

    def settle(self) -> None:
        """What a call itself has changed is no news."""
        self._look()

    def has_news(self) -> bool:
        hooks, started = private.hooks_registered(), time.perf_counter()
        if hooks == self.hooks and started < self.next_look:
            return False
        is_new, self.hooks = self._look(), hooks
        seconds = time.perf_counter() - started
        self.seconds = min(seconds, 2 * self.seconds or seconds)  # one slow look means nothing
        self.next_look = (
            0 if self.seconds < ALWAYS_CHECKED else started + self.seconds / CHECK_SHARE
        )
        return is_new

    def _look(self) -> bool:
        is_new = False
        for probe in self.probes.values():
            is_restless = probe.changes >= MOST_CHANGES * (1 if probe.look in RESTLESS else 8)
            if not is_restless and (owner := probe.owner()) is not None:
                try:
                    now = probe.look(owner)
                except (RuntimeError, ValueError):  # another thread is at it, or a cell is empty
                    continue
                if now != probe.seen:
                    probe.seen, is_new = now, True
                    probe.changes += 1
        return is_new


def _looks_at(value: Any) -> list[Callable[[Any], object]]:
    kind = type(value)
    if kind is FunctionType:
        is_own = not origins.is_installed(value.__code__.co_filename)
        return [_code, _variables] if is_own else []
    if issubclass(kind, type):
        return [_members]
    if issubclass(kind, torch.nn.Module):
        return [_hooks, _attributes]
    is_plain = issubclass(kind, (torch.Tensor, *state.CONTAINERS)) or state.is_code(value)
    return [_attributes] if not is_plain and state.is_looked_into(kind) else []


def _code(function: FunctionType) -> object:
    return id(function.__code__)


def _variables(function: FunctionType) -> object:
    values: list[Any] = [*map(function.__globals__.get, state.names_in(function.__code__))]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    tables = [x for x in values if type(x) in (dict, list) and len(x) <= state.MOST_ITEMS]
    values += [part for x in tables for part in (x.values() if type(x) is dict else x)]
    return hash(tuple(map(id, values)))


def _members(kind: type) -> object:
    return hash(tuple(map(id, vars(kind).values())))


def _hooks(module: Any) -> object:
    own = vars(module)
    hooks = [key for name in state.HOOKS for key in own[name]]
    return hooks, id(own.get("forward")), [*map(id, dict(own["_modules"].items()).values())]


def _attributes(value: Any) -> object:
    return hash(tuple(map(id, state.attributes_of(value).values())))


RESTLESS = (_variables, _members, _attributes)
