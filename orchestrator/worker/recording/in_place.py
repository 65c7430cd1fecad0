"""Run a function in eager on the program's own state, which is turned back for it and then forward.

That is safe only for a function that Dynamo traced whole, since all that it does is then to
tensors, attributes, containers and variables.
"""

from __future__ import annotations

import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from types import CellType
from typing import Any

import torch

from orchestrator.worker.judge.untouched import mark_of
from orchestrator.worker.recording import private, state, threads
from orchestrator.worker.recording.in_process import BesideProgram, is_plain, memory_of, span_of
from orchestrator.worker.recording.observing import Before, is_gradient_on_gpu
from orchestrator.worker.recording.sandbox import CannotRunEager
from orchestrator.worker.recording.state import Place

BREAKS = "the program cannot be forked, and Python runs between the function's graphs"
CANNOT_UNDO = "the program cannot be forked, and what the call changed cannot be undone"
CONTAINERS: tuple[Any, ...] = (OrderedDict, dict, list, set, deque)


class InPlace(BesideProgram):
    can_widen = False

    def __init__(
        self, function: Any, args: tuple, kwargs: dict[str, Any], before: Before, is_apt: bool
    ) -> None:
        """Without `is_apt`, it spares the copies, and refuses to run."""
        super().__init__()
        self.function, self.args, self.kwargs, self.before = function, args, kwargs, before
        self.start = Snapshot(before.places) if is_apt else None
        self.end: Snapshot | None = None
        self.obstacle: str | None = BREAKS
        self.has_changes = False

    def ended_whole(self) -> None:
        """Just after the real call."""
        if self.start:
            self.obstacle, changed = CANNOT_UNDO, self.before.changes()
            self.has_changes = bool(changed)
            values = (x.value for x in self.before.places.values())
            has_iterator = any(issubclass(type(x), Iterator) for x in values)
            if not (has_iterator or (changed and threads.may_look_at_state())):
                with suppress(CannotRunEager):
                    self.end, self.obstacle = Snapshot(self.before.places, self.start), None

    @contextmanager
    def context(self) -> Iterator[None]:
        if not (self.start and self.end):
            raise CannotRunEager(self.obstacle)
        times = threads.times()
        try:
            self.start.put_back()
            if self.before.changes():
                raise CannotRunEager(CANNOT_UNDO)
            with self.modes():
                yield
        finally:
            # What another thread has changed meanwhile must stay.
            if self.has_changes or not threads.have_run_since(times):
                self.end.put_back()

    @contextmanager
    def prepared(self) -> Iterator[tuple[Before, Any]]:
        yield Before(self.before.roots), partial(self.function, *self.args, **self.kwargs)


class Snapshot:
    def __init__(self, places: dict[str, Place], earlier: Snapshot | None = None) -> None:
        self.tensors: dict[int, Values] = {}
        self.setters: list[Callable[[], None]] = []
        known = earlier.tensors if earlier else {}
        with private.unnoticed():
            for place in places.values():
                self.setters += [partial(_refill, x, _items(x)) for x in _containers(place.value)]
                if variable := _variable(place):
                    self.setters.append(partial(_rebind, *variable, variable[0]()))
                x = place.value
                if is_plain(x) and id(x) not in self.tensors and not is_gradient_on_gpu(place):
                    with suppress(RuntimeError):  # a CUDA graph has taken its memory back
                        self.tensors[id(x)] = Values.of(x, known.get(id(x)))

    def put_back(self) -> None:
        with private.unnoticed(), torch.inference_mode():
            for setter in self.setters:
                setter()
            for values in self.tensors.values():
                values.put_back()


@dataclass
class Values:
    tensor: torch.Tensor
    memory: torch.Tensor
    on_host: torch.Tensor
    version: int | None
    checksum: object

    @classmethod
    def of(cls, x: torch.Tensor, earlier: Values | None) -> Values:
        memory, version = memory_of(x, span_of(x)), None if x.is_inference() else x._version
        checksum = _checksum(memory)
        if earlier and not memory.is_set_to(earlier.memory):
            raise CannotRunEager(CANNOT_UNDO)
        if earlier and (version, checksum) == (earlier.version, earlier.checksum):
            return earlier
        if earlier and x.grad_fn is not None:  # a second write would enter its history too
            raise CannotRunEager(CANNOT_UNDO)
        return cls(x, memory, memory.to("cpu", copy=True), version, checksum)

    def put_back(self) -> None:
        has_moved = self.version is not None and self.tensor._version != self.version
        if has_moved or _checksum(self.memory) != self.checksum:
            self.memory.copy_(self.on_host)
        if has_moved:
            private.set_version(self.tensor, self.version)


def _checksum(x: torch.Tensor) -> object:
    return mark_of(x)[2]  # type: ignore[index]


def _containers(value: Any) -> list[Any]:
    kind, found = type(value), [value]
    if issubclass(kind, torch.Tensor):
        found = [value._backward_hooks]
    elif issubclass(kind, torch.nn.Module):
        found = [vars(value), *(vars(value).get(x) for x in (*state.TABLES, *state.HOOKS))]
    elif state.is_looked_into(kind) and not state.is_code(value):
        found.append(state.attributes_of(value))
    return [x for x in found if issubclass(type(x), CONTAINERS)]


def _base(container: Any) -> Any:
    """A subclass's own methods are the program's code."""
    return next(x for x in CONTAINERS if issubclass(type(container), x))


def _items(container: Any) -> list[Any]:
    base = _base(container)
    if issubclass(base, dict):
        return [x for pair in base.items(container) for x in pair]
    return list(base.__iter__(container))


def _refill(container: Any, items: list[Any]) -> None:
    now, base = _items(container), _base(container)
    if len(now) == len(items) and all(map(operator.is_, now, items)):
        return
    base.clear(container)
    if issubclass(base, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(container, key, value)
    else:
        (set.update if base is set else base.extend)(container, items)


def _variable(place: Place) -> tuple[Callable[[], Any], Callable[[Any], None]] | None:
    """How to read and set a global, a closure's variable or an attribute of a class."""
    owner, key = place.owner, place.key
    if type(owner) is dict and "__builtins__" in owner:
        return partial(owner.get, key), partial(owner.__setitem__, key)
    if type(owner) is CellType:
        return partial(getattr, owner, key), partial(setattr, owner, key)
    if issubclass(type(owner), type):
        return partial(vars(owner).get, key), partial(setattr, owner, key)
    return None


def _rebind(read: Callable[[], Any], write: Callable[[Any], None], value: Any) -> None:
    if read() is not value:
        write(value)
