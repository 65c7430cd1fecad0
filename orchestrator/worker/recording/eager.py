"""Run a call in eager, again and again, each time from the state in which the real one began."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar

import torch

from orchestrator.worker.device_failures import is_out_of_memory
from orchestrator.worker.judge.float64 import InFloat64, Widener
from orchestrator.worker.judge.holdings import Outline
from orchestrator.worker.judge.leaves import Leaves
from orchestrator.worker.judge.observe import Observation
from orchestrator.worker.judge.oracle import Run
from orchestrator.worker.judge.reference import generator_states, in_fixed_order
from orchestrator.worker.judge.rounding import Rounding
from orchestrator.worker.portable.case import seed_all
from orchestrator.worker.recording import collectives, private, sandbox
from orchestrator.worker.recording.backward import Pass, Region
from orchestrator.worker.recording.collectives import Exchange, Playback
from orchestrator.worker.recording.draws import Drawing, Drawn, Redrawing, Way
from orchestrator.worker.recording.observing import BASE, LARGEST_CHECKSUM, Before, kept_value
from orchestrator.worker.recording.sandbox import CannotRunEager

T = TypeVar("T")
Work = Callable[[Before, Callable[[], Any]], T]
# An error from one of these comes of being in a fork.
OF_PROCESSES = (
    "multiprocessing/",
    "threading.py",
    "queue.py",
    "concurrent/",
    "/distributed/",
    "/utils/data/",
)
FIRST, SECOND = "gradient of ", "second derivative by "
MODULE_HOOKS = "the number of backward hooks"


@dataclass(frozen=True)
class Variant:
    """How one eager run differs from the plain one."""

    passes: Sequence[Pass] = ()
    way: tuple[Way, int] | None = None  # in which it draws, and how many seeds at once
    drawn: list[Drawn] | None = None  # what it draws again
    seed: int | None = None
    rounding: Rounding | None = None
    in_float64: bool = False
    in_fixed_order: bool = False  # without atomics
    unsteady: bool = False  # with unset memory filled, and with code told that it is compiled


@dataclass
class EagerRun:
    observations: Run  # of the call, and then of each backward pass
    generator: torch.Tensor
    is_random: bool
    drawn: list[Drawn] = field(default_factory=list)
    seeds_used: int = 0
    obstacle: str | None = None  # to the backward passes


class Eager:
    before: Before
    args: tuple
    kwargs: dict[str, Any]
    exchanges: Sequence[Exchange] = ()  # of the real call
    can_widen = True  # the state that a run is given
    saves_on_host = False  # what it needs for a backward pass

    def apart(self, work: Work[T]) -> T:
        raise NotImplementedError

    def arguments(self) -> tuple[tuple, dict[str, Any]]:
        return self.args, self.kwargs

    def context(self) -> Any:
        """That of the real call."""
        return nullcontext()

    def run(self, variant: Variant) -> EagerRun:
        def work(before: Before, invoke: Callable[[], Any]) -> EagerRun:
            collectives.listeners.playback = playback = Playback(list(self.exchanges))
            try:
                before = _widened(before) if variant.in_float64 and self.can_widen else before
                with (
                    torch.autograd.graph.save_on_cpu()
                    if self.saves_on_host
                    else _own_saved_tensors()
                ):
                    done = _run(before, invoke, variant)
            finally:
                collectives.listeners.playback = None
            done.observations[0].outputs.update(playback.sent)
            return done

        return self.apart(work)


@dataclass
class InForks(Eager):
    """For a twin, which is itself the state before the call."""

    function: Callable[[], Callable[..., Any]]  # made once, and only when it is needed
    args: tuple
    kwargs: dict[str, Any]
    before: Before

    def apart(self, work: Work[T]) -> T:
        invoke = partial(self._function, *self.args, **self.kwargs)
        return sandbox.run_apart(lambda: work(self.before, invoke))

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return self.function()


def _run(before: Before, invoke: Callable[[], Any], variant: Variant) -> EagerRun:
    if variant.seed is not None:
        seed_all(variant.seed)
    drawing = Drawing(*variant.way) if variant.way else None
    redrawing = None if variant.drawn is None else Redrawing(variant.drawn)
    arithmetic = InFloat64() if variant.in_float64 else variant.rounding or nullcontext()
    # A cast that an earlier call left there would take the gradient past this one's sources.
    torch.clear_autocast_cache()
    before.first_node, generators = private.next_node_number(), generator_states()
    try:
        memory = _determinism(variant)
        with memory, arithmetic, drawing or redrawing or nullcontext():
            output = invoke()
    except CannotRunEager:
        raise
    except Exception as error:
        file = traceback.extract_tb(error.__traceback__)[-1].filename
        is_ours = isinstance(error, OSError | MemoryError) or is_out_of_memory(error)
        if is_ours or any(x in file for x in OF_PROCESSES):
            raise
        return EagerRun([Observation.of_error(error)], torch.get_rng_state(), False)
    seen, entries = before.observe(output)
    done = EagerRun([seen], torch.get_rng_state(), generator_states() != generators)
    if drawing:
        done.drawn, done.seeds_used = drawing.drawn, drawing.seeds_used
    if variant.rounding:
        seen.selections = variant.rounding.selections
        seen.precisions = variant.rounding.precisions
    try:
        order = in_fixed_order() if variant.in_fixed_order else nullcontext()
        with order, arithmetic, torch._C._DisableAutocast():
            for given in variant.passes:
                done.observations.append(_backward(before, entries, given))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        done.obstacle = f"eager's backward pass: {error!s:.200}"
    return done


def _backward(before: Before, entries: dict[str, torch.Tensor], given: Pass) -> Observation:
    """With the very gradients that came into the real call."""
    for name in given.hooked & entries.keys():
        (entries[name]._backward_hooks or {}).clear()
    if lacking := [x for x in given.incoming if x.startswith(BASE) and x not in entries]:
        raise ValueError(f"it has nothing like {lacking[0]}")
    usable = {k: x for k, x in (entries | before.passed_through).items() if x.requires_grad}
    # A copy of each keeps what comes from outside apart from what the call itself adds.
    with torch.enable_grad():
        copies = {name: usable[name].clone() for name in given.incoming if name in usable}
    found, builds_graph = [Pass()], given.second_order is not None

    def ended(done: Pass, region: Region) -> None:
        done.second_order = region.second_order() if builds_graph else None
        found.append(done)

    region = Region(copies, before.sources, before.first_node, ended, keeps_edges=True)
    edges = [edge for name, edge in region.edges.items() if name not in given.unasked]
    if copies and edges:
        incoming = [given.incoming[name].to(x.device, x.dtype) for name, x in copies.items()]
        keys = {"retain_graph": True, "create_graph": builds_graph, "allow_unused": True}
        torch.autograd.grad([*copies.values()], edges, incoming, **keys)
    region.close()
    return observation_of(found[-1])


def observation_of(done: Pass) -> Observation:
    with private.unnoticed():
        values = {FIRST + name: kept_value(x) for name, x in done.outgoing.items()}
        values |= {SECOND + name: kept_value(x) for name, x in (done.second_order or {}).items()}
    return Observation(
        "", {"gradients": Leaves(values=values | {MODULE_HOOKS: Outline(done.module_hooks)})}
    )


def _widened(before: Before) -> Before:
    """Whatever is written to must be wide too, or the write would go to a copy."""
    widener = Widener()
    for x in before.tensors().values():
        is_plain = type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided
        if is_plain and x.is_floating_point() and x.nbytes <= LARGEST_CHECKSUM:
            with suppress(RuntimeError):
                is_slice = x.untyped_storage().nbytes() > LARGEST_CHECKSUM
                x.data = x.detach().double() if is_slice else widener.tensor(x).detach()
    return Before(before.roots, before.is_graph)


def _determinism(variant: Variant) -> Any:
    if variant.unsteady and sandbox.is_cut_off():
        private.claim_to_be_compiling()
    is_wanted = variant.unsteady or variant.in_fixed_order
    return in_fixed_order(fills_memory=variant.unsteady) if is_wanted else nullcontext()


def _own_saved_tensors() -> Any:
    """A checkpoint around the call would run the program's forward pass again."""
    if torch._C._autograd._top_saved_tensors_default_hooks(True) is None:
        return nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda x: x)
