"""Run a graph in eager on copies of its inputs, which wait on the host and take no GPU memory."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.worker.judge.untouched import mark_of
from orchestrator.worker.recording import private
from orchestrator.worker.recording.graphs import Graph
from orchestrator.worker.recording.in_process import BesideProgram, is_plain, memory_of, span_of
from orchestrator.worker.recording.observing import Before
from orchestrator.worker.recording.sandbox import CannotRunEager


class OnCopies(BesideProgram):
    def __init__(self, graph: Graph, args: tuple, kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.graph, self.obstacle, given = graph, None, (args, kwargs, graph.attributes())
        if any(isinstance(x, torch.nn.Module) for x in given[2].values()):
            self.obstacle = "its graph calls a module, which eager could change"
        if graph.has_collectives or any(hasattr(x, "device_mesh") for x in args):
            self.obstacle = "its graph has a collective"
        if private.is_in_transform():
            self.obstacle = "its graph runs inside a transform, which copies would lose"
        self.kept = Kept(given)
        args, kwargs, attributes = self.kept.copies(on_host=True)
        self.before = Before(graph.roots(args, kwargs) | attributes, is_graph=True)

    def arguments(self) -> tuple[tuple, dict[str, Any]]:
        args, kwargs, _ = self.kept.copies()
        return args, kwargs

    @contextmanager
    def prepared(self) -> Iterator[tuple[Before, Any]]:
        if self.obstacle:
            raise CannotRunEager(self.obstacle)
        try:
            args, kwargs, attributes = self.kept.copies()
            before = Before(self.graph.roots(args, kwargs) | attributes, is_graph=True)
            yield before, partial(self.graph.in_eager(attributes), *args, **kwargs)
        finally:
            self.kept.give_back()


class Stretch:
    """The part of one storage that some tensors lie in."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        x, spans = tensors[0], list(map(span_of, tensors))
        self.span = min(x for x, _ in spans), max(x for _, x in spans)
        self.device, self.values = x.device, memory_of(x, self.span).to("cpu", copy=True)
        # Other processes may write to what is shared.
        may_lend = isinstance(x, torch.nn.Parameter) and not (x.is_cpu and x.is_shared())
        self.weight = weakref.ref(x) if may_lend else lambda: None
        self.mark = self._mark(x) if may_lend else None
        self.lent: torch.Tensor | None = None

    def on_device(self) -> torch.Tensor:
        """A weight that is as it was needs no copy."""
        if (x := self.weight()) is not None and self._mark(x) == self.mark:
            self.lent = memory_of(x, self.span)
            return self.lent
        return self.values.to(self.device, copy=True)

    def give_back(self) -> None:
        if (lent := self.lent) is not None and (x := self.weight()) is not None:
            self.lent = None
            # Eager wrote where the compiled call did not.
            if self._mark(x) != self.mark:
                lent.copy_(self.values)

    def _mark(self, x: torch.Tensor) -> object:
        if x.untyped_storage().nbytes() < self.span[1] * x.element_size():  # FSDP has freed it
            return None
        return x.data_ptr(), _version(x), mark_of(memory_of(x, self.span))[2]  # type: ignore[index]


@dataclass(frozen=True)
class Form:
    """All of a tensor but its values."""

    source: Any  # a Stretch, or else a whole copy
    layout: tuple[Any, ...]
    is_parameter: bool
    is_leaf: bool
    requires_grad: bool


class Kept:
    """Tensors with their strides, sharing memory as they do, without the rest of their storage."""

    def __init__(self, value: Any) -> None:
        sharers: dict[object, list[torch.Tensor]] = {}
        with private.unnoticed():
            for x in filter(is_plain, pytree.tree_leaves(value)):
                sharers.setdefault(_storage_of(x), []).append(x)
            self.stretches = {key: Stretch(tensors) for key, tensors in sharers.items()}
            self.forms = pytree.tree_map_only(torch.Tensor, self._form, value)

    def copies(self, on_host: bool = False) -> Any:
        """Those on the host are only to be read."""
        with private.unnoticed():
            memory = {x: x.values if on_host else x.on_device() for x in self.stretches.values()}

        def copy(form: Form) -> torch.Tensor:
            with private.unnoticed():
                if isinstance(form.source, Stretch):
                    flat, (shape, strides, offset) = memory[form.source], form.layout
                    offset += flat.storage_offset() - form.source.span[0]
                    made = flat.as_strided(shape, strides, offset).data
                else:
                    made = form.source.detach() if on_host else form.source.clone()
            if on_host:
                return made
            if form.is_parameter:
                return torch.nn.Parameter(made, form.requires_grad)
            if form.is_leaf:
                return made.requires_grad_(form.requires_grad)
            with torch.enable_grad():  # a leaf could not be written to
                return made.requires_grad_().clone()

        return pytree.tree_map_only(Form, copy, self.forms)

    def give_back(self) -> None:
        with private.unnoticed():
            for stretch in self.stretches.values():
                stretch.give_back()

    def _form(self, x: torch.Tensor) -> Form:
        traits = isinstance(x, torch.nn.Parameter), x.is_leaf, x.requires_grad
        if not is_plain(x):
            return Form(x.detach().clone(), (), *traits)
        layout = x.shape, x.stride(), x.storage_offset()
        return Form(self.stretches[_storage_of(x)], layout, *traits)


def _storage_of(x: torch.Tensor) -> object:
    return x.untyped_storage()._cdata, x.dtype


def _version(x: torch.Tensor) -> int | None:
    return None if x.is_inference() else x._version
