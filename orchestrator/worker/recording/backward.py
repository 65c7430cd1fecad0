"""Watch backward passes go through the part of the autograd graph that one call made.

Hooks on its nodes see what comes in from outside and what leaves for the call's sources. They
change no value, and the graph stays as the program built it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.autograd.graph import GradientEdge

from orchestrator.worker.judge import elements
from orchestrator.worker.recording import private
from orchestrator.worker.recording.collectives import Exchange

Slot = tuple[int, int]  # a node's number, and the place of a gradient among those that it takes
Gradients = Sequence[torch.Tensor | None]
STRAY = "a gradient came into the call through a tensor that it neither returned nor kept"
UNNAMED = "a gradient went to a tensor that was not found among the call's inputs and state"


@dataclass
class Pass:
    """One backward pass, as far as it went through the call. Everything goes by name."""

    incoming: dict[str, torch.Tensor] = field(default_factory=dict)
    outgoing: dict[str, torch.Tensor] = field(default_factory=dict)
    unasked: set[str] = field(default_factory=set)  # sources whose gradients nobody wanted
    left_zero: set[str] = field(default_factory=set)  # leaves whose `.grad` is now all zeros
    hooked: set[str] = field(default_factory=set)  # entries whose own hooks have already run
    obstacle: str | None = None
    module_hooks: int = 0  # that it ran
    exchanges: list[Exchange] = field(default_factory=list)
    is_last: bool = True
    second_order: dict[str, torch.Tensor] | None = None  # if the pass built a graph itself


def edge_of(x: torch.Tensor) -> object:
    node = x.grad_fn
    return id(x) if node is None else (node._sequence_nr(), x.output_nr)


class Region:
    """Only its hooks keep it alive, and it keeps no node, so the graph is freed as usual."""

    def __init__(
        self,
        entries: dict[str, torch.Tensor],
        sources: dict[object, str],
        first_node: int,
        ended: Callable[[Pass, Region], None],
        begun: Callable[[], None] = lambda: None,
        keeps_edges: bool = False,
    ) -> None:
        self.ended, self.begun, self.handles = ended, begun, list[Any]()
        self.entries: dict[Slot, str] = {}
        self.reached: set[str] = set()
        self.leaves: dict[str, weakref.ref] = {}
        self.hooked = {name for name, x in entries.items() if x._backward_hooks}
        self.hides_sources, self.module_hooks = False, 0
        self.edges: dict[str, GradientEdge] = {}  # to its sources, for whoever starts a pass
        self.now: Pass | None = None
        self.number, self.builds_graph, self.reaches_all = -1, False, True  # of that pass
        self.inner: dict[Slot, torch.Tensor] = {}
        self.live_incoming: list[torch.Tensor] = []
        self.live_outgoing: list[tuple[str, GradientEdge, torch.Tensor]] = []
        nodes = {name: x.grad_fn for name, x in entries.items()}
        made = range(first_node, private.next_node_number())
        numbers: dict[Any, int] = {}

        def inside(node: Any) -> int | None:
            if node is None or node._sequence_nr() not in made:
                return None
            if node not in numbers:
                numbers[node] = len(numbers)
                waiting.append(node)
            return numbers[node]

        waiting: list[Any] = []
        for name, node in nodes.items():
            if (number := inside(node)) is not None:
                self.entries.setdefault((number, entries[name].output_nr), name)
        with private.uncounted_hooks():
            while waiting:
                node, targets = waiting.pop(), list[Slot | str | None]()
                for after, place in node.next_functions:
                    number = inside(after)
                    outside = source_of(after, place, sources) if number is None else None
                    if outside and hasattr(after, "variable"):
                        self.leaves[outside] = weakref.ref(after.variable)
                    if keeps_edges and outside not in (None, UNNAMED):
                        self.edges[str(outside)] = GradientEdge(after, place)
                    targets.append(outside if number is None else (number, place))
                self._hook(node, numbers[node], targets)

    def close(self) -> None:
        """Hooks stay on their nodes, since one may be running, but do nothing more."""
        self.entries = {}

    def _hook(self, node: Any, number: int, targets: list[Slot | str | None]) -> None:
        self.reached |= {x for x in targets if isinstance(x, str)}
        # A reentrant checkpoint runs a backward pass of its own, straight into the weights.
        self.hides_sources |= node.name() == "CheckpointFunctionBackward"
        self.module_hooks += node.name() == "BackwardHookFunctionBackward"
        enter, leave = partial(self._enter, number), partial(self._leave, targets)
        self.handles.append(node.register_prehook(private.untraced(partial(self._safely, enter))))
        self.handles.append(node.register_hook(private.untraced(partial(self._safely, leave))))

    def _safely(self, hook: Callable[..., None], *gradients: Gradients) -> None:
        try:
            hook(*gradients)
        except Exception as error:
            if self.now:
                self.now.obstacle = f"a gradient could not be kept: {error!s:.200}"

    def _enter(self, number: int, gradients: Gradients) -> None:
        if not self.entries:
            return
        if self.now is None or self.number != private.backward_pass_number():
            self._begin()
        assert self.now
        self.builds_graph = torch.is_grad_enabled()
        for place, total in enumerate(gradients):
            if total is None:
                continue
            own, name = self.inner.pop((number, place), None), self.entries.get((number, place))
            with private.unnoticed():
                if own is not None and _is_same(own, total):
                    continue
                if name is None:
                    self.now.obstacle = STRAY
                    continue
                plain = _kept(total)
                self.now.incoming[name] = plain if own is None else plain - own
            if self.builds_graph:
                self.live_incoming.append(total)

    def _leave(self, targets: list[Slot | str | None], gradients: Gradients, _: Gradients) -> None:
        if not (self.entries and self.now):
            return
        edges = torch._C._current_autograd_node().next_functions if self.builds_graph else ()
        for index, (target, gradient) in enumerate(zip(targets, gradients, strict=False)):
            if target is None or gradient is None:
                continue
            if target == UNNAMED:
                self.now.obstacle = UNNAMED
                continue
            sums: Any = self.now.outgoing if isinstance(target, str) else self.inner
            with private.unnoticed():
                plain = _kept(gradient)
                sums[target] = sums[target] + plain if target in sums else plain
            if edges and isinstance(target, str):
                self.live_outgoing.append((target, GradientEdge(*edges[index]), gradient))

    def _begin(self) -> None:
        self.now, self.number = Pass(hooked=self.hooked), private.backward_pass_number()
        self.now.module_hooks, self.builds_graph = self.module_hooks, False
        self.now.is_last = not private.backward_keeps_graph()
        self.reaches_all = private.backward_reaches_all()
        self._forget()
        self.begun()
        private.at_end_of_backward(private.untraced(self._end))

    def _end(self) -> None:
        if (done := self.now) is None:
            return
        self.now = None
        if not self.reaches_all:
            done.unasked = self.reached - done.outgoing.keys()
        else:
            with private.unnoticed(), suppress(RuntimeError):
                totals: dict[str, Any] = {
                    name: getattr(leaf(), "grad", None) for name, leaf in self.leaves.items()
                }
                # Asking a GPU for a value would make the program wait for it.
                plain = {k: x for k, x in totals.items() if type(x) is torch.Tensor and x.is_cpu}
                done.left_zero = {name for name, x in plain.items() if not x.any()}
        if self.hides_sources:
            done.obstacle = "it has a reentrant checkpoint that runs in eager"
        # A later pass would come in through the nodes of this one.
        done.is_last |= self.builds_graph
        try:
            self.ended(done, self)
        finally:
            self._forget()

    def _forget(self) -> None:
        self.inner, self.live_incoming, self.live_outgoing = {}, [], []

    def second_order(self) -> dict[str, torch.Tensor]:
        """The gradients of this pass, differentiated again. It spoils the graph, so fork first."""
        for x in (x for x in self.live_incoming if x.requires_grad):
            x.register_hook(lambda gradient: None if gradient is None else gradient * 0)
        self.close()
        edges = {name: edge for name, edge, _ in self.live_outgoing}
        first = [(name, x) for name, _, x in self.live_outgoing if x.requires_grad]
        if not first:
            return {}
        weights = [_weights(name, x) for name, x in first]
        found = torch.autograd.grad(
            [x for _, x in first], [*edges.values()], weights, allow_unused=True, retain_graph=True
        )
        return {name: x for name, x in zip(edges, found, strict=True) if x is not None}


def source_of(node: Any, place: int, sources: dict[object, str]) -> str | None:
    if node is None:
        return None
    if (leaf := getattr(node, "variable", None)) is not None:
        return sources.get(id(leaf))  # else the call made it, and nobody can ask for its gradient
    return sources.get((node._sequence_nr(), place), UNNAMED)


def _kept(x: torch.Tensor) -> torch.Tensor:
    """On the host, since the program may need all of its GPU for this very pass."""
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(x)
    x = (private.unwrapped_tensor(x) if is_wrapped else x).detach()
    return x.to("cpu", copy=True) if type(x) is torch.Tensor and not x.is_meta else x.clone()


def _is_same(own: torch.Tensor, total: torch.Tensor) -> bool:
    x, y = (private.unwrapped_tensor(z).to_dense() for z in (own, total))
    return not x.is_nested and x.shape == y.shape and bool(elements.equal(x, y.to(x.device)).all())


def _weights(name: str, like: torch.Tensor) -> torch.Tensor:
    seeded = torch.Generator().manual_seed(sum(name.encode()))
    return torch.randn(like.shape, generator=seeded).to(like)
