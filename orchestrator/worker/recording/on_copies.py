"""Run a graph in eager inside the program's own process, where there can be no fork."""

from __future__ import annotations

import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.worker.judge.precision import Precision
from orchestrator.worker.recording import private
from orchestrator.worker.recording.eager import Eager, T, Work
from orchestrator.worker.recording.graphs import Graph
from orchestrator.worker.recording.observing import Before
from orchestrator.worker.recording.sandbox import ACTS, CannotRunEager

ACTING_EVENTS = ("socket.", "subprocess.", "os.remove", "os.rename", "os.system", "shutil.")
_confined = threading.local()


class OnCopies(Eager):
    def __init__(self, graph: Graph, args: tuple, kwargs: dict[str, Any]) -> None:
        self.graph, self.context = graph, _context_of_now()  # type: ignore[method-assign]
        self.args, self.kwargs, self.attributes = _copies((args, kwargs, graph.attributes()))
        self.before = Before(graph.roots(self.args, self.kwargs) | self.attributes, is_graph=True)

    def apart(self, work: Work[T]) -> T:
        if any(isinstance(x, torch.nn.Module) for x in self.attributes.values()):
            raise CannotRunEager("its graph calls a module, which eager could change")
        tensors = self.before.tensors().values()
        if self.graph.has_collectives or any(hasattr(x, "device_mesh") for x in tensors):
            raise CannotRunEager("its graph has a collective")
        try:
            with self.context():
                args, kwargs, attributes = _copies((self.args, self.kwargs, self.attributes))
                before = Before(self.graph.roots(args, kwargs) | attributes, is_graph=True)
                invoke = partial(self.graph.in_eager(attributes), *args, **kwargs)
                with _without_acting():
                    return work(before, invoke)
        except CannotRunEager:
            raise
        except Exception as error:
            raise CannotRunEager(f"{type(error).__name__}: {error!s:.200}") from None


@contextmanager
def _without_acting() -> Iterator[None]:
    """A custom operator is the program's own code. Only what it does through Python is seen."""
    _watch_events()
    _confined.is_on = True
    try:
        yield
    finally:
        _confined.is_on = False


@cache
def _watch_events() -> None:
    def refuse(event: str, arguments: tuple[Any, ...]) -> None:
        if getattr(_confined, "is_on", False):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if (writes or event.startswith(ACTING_EVENTS)) and "__pycache__" not in str(arguments):
                raise CannotRunEager(ACTS)

    sys.addaudithook(refuse)


def _context_of_now() -> Callable[[], Any]:
    """Enters the modes and the random streams of this moment, and puts back those that it found."""
    gradients, cpu = torch.is_grad_enabled(), torch.get_rng_state()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    states = [torch.cuda.get_rng_state(x) for x in gpus]
    precision = Precision.now()
    kinds = ("cpu", "cuda") if gpus else ("cpu",)
    casts = [(x, torch.get_autocast_dtype(x), torch.is_autocast_enabled(x)) for x in kinds]

    @contextmanager
    def context() -> Iterator[None]:
        python, numpy = random.getstate(), sys.modules.get("numpy.random")
        with ExitStack() as stack:
            stack.callback(random.setstate, python)
            if numpy:
                stack.callback(numpy.set_state, numpy.get_state())
            stack.enter_context(torch.random.fork_rng(gpus))
            stack.enter_context(torch.utils._python_dispatch._disable_current_modes())
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.set_grad_enabled(gradients))
            stack.enter_context(precision.applied())
            for cast in casts:
                stack.enter_context(torch.autocast(*cast))
            torch.set_rng_state(cpu)
            for gpu, state in zip(gpus, states, strict=True):
                torch.cuda.set_rng_state(state, gpu)
            yield

    return context


def _copies(value: Any) -> Any:
    """With their strides, and sharing memory as they do, but without the rest of their storage."""
    spans: dict[object, tuple[int, int]] = {}
    copied: dict[object, torch.Tensor] = {}

    def is_plain(x: torch.Tensor) -> bool:
        is_dense = x.layout == torch.strided and not (x.is_nested or x.is_quantized or x.is_conj())
        return type(x) in (torch.Tensor, torch.nn.Parameter) and is_dense and x.numel() > 0

    def storage_of(x: torch.Tensor) -> object:
        return x.untyped_storage()._cdata, x.dtype

    for x in (x for x in pytree.tree_leaves(value) if torch.is_tensor(x) and is_plain(x)):
        start = x.storage_offset()
        end = start + 1 + sum((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True))
        low, high = spans.get(storage_of(x), (start, end))
        spans[storage_of(x)] = min(low, start), max(high, end)

    def copy(x: torch.Tensor) -> torch.Tensor:
        with private.unnoticed():
            if is_plain(x):
                low, high = spans[key := storage_of(x)]
                if key not in copied:
                    copied[key] = x.detach().as_strided((high - low,), (1,), low).clone()
                made = copied[key].as_strided(x.shape, x.stride(), x.storage_offset() - low).data
            else:
                made = x.detach().clone()
        if isinstance(x, torch.nn.Parameter):
            return torch.nn.Parameter(made, x.requires_grad)
        with torch.enable_grad():  # a leaf could not be written to
            return (
                made.requires_grad_(x.requires_grad) if x.is_leaf else made.requires_grad_().clone()
            )

    return pytree.tree_map_only(torch.Tensor, copy, value)
