"""Make calls, and record each aspect of them."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch

from orchestrator.model.mismatch import Address
from orchestrator.worker.device_failures import note_if_out_of_memory
from orchestrator.worker.judge import leaves
from orchestrator.worker.judge.aspects import ASPECTS, errors
from orchestrator.worker.judge.aspects.base import Scene, dense_copy
from orchestrator.worker.judge.aspects.survival import CALLS_BACK, SURVIVAL
from orchestrator.worker.judge.leaves import Leaves
from orchestrator.worker.judge.ties import Selection
from orchestrator.worker.judge.untouched import Untouched
from orchestrator.worker.portable.case import Call

Around = Callable[[], AbstractContextManager[Any]]
OWN_BACKWARD = "own backward"  # among the aspects: calls need autograd, whatever is judged


@dataclass
class Observation:
    structure: str
    records: dict[str, Leaves]  # by aspect
    classes: set[type] = field(default_factory=set)  # the dataclasses among inputs and outputs
    tensors_out: tuple[Address, ...] = ()
    tensors_in: tuple[Address, ...] = ()
    selections: list[Selection] = field(default_factory=list)  # in a run that watches for them
    precisions: set[str] = field(default_factory=set)  # below float32, at which it was rounded

    @classmethod
    def of_error(cls, error: BaseException) -> Observation:
        said = str(error).strip().partition("\n")[0]
        text = f"{type(error).__name__}: {said:.200}".removesuffix(": ")
        return cls("", {errors.RAISES.name: errors.outcome(text)})

    @property
    def raised(self) -> str:
        return str(self.of(errors.RAISES.name).get(errors.NAME, ""))

    @property
    def changed_model(self) -> bool:
        return any(
            record.addresses[name].root in ("model", "parameter")
            for record in (self.records.get(x.name) for x in ASPECTS if x.before)
            if record
            for name, value in record.values.items()
            if not isinstance(value, Untouched)
        )

    @property
    def outputs(self) -> dict[str, Any]:
        return self.of("values")

    def of(self, aspect: str) -> dict[str, Any]:
        return self.records[aspect].values if aspect in self.records else {}


@dataclass
class Observer:
    """Calls `function`, whose state lives in `model`."""

    function: Callable[..., Any]
    model: Any
    aspects: Collection[str]
    earlier: list[Scene] = field(default_factory=list)
    around: Around = nullcontext  # the call alone, as autocast should be

    def observe(self, call: Call) -> Observation:
        try:
            with torch.set_grad_enabled(needs_autograd(self.aspects)):
                return self._observe(call)
        except RuntimeError as error:
            note_if_out_of_memory(error)
            raise

    def _observe(self, call: Call) -> Observation:
        judged = [x for x in ASPECTS if x.name in self.aspects]
        before = {x.name: x.before(self.model, call) for x in judged if x.before}
        with self.around():
            output = call.on(self.function)
        outputs = leaves.of_output(output)
        kept = {name: dense_copy(value) for name, value in outputs.values.items()}
        scene = Scene(self.model, leaves.of_inputs(call), outputs, self.earlier, kept, call, before)
        records = {x.name: x.record(scene) for x in judged}
        # A CUDA graph may not be replayed for as long as its last outputs are alive.
        if SURVIVAL.name in self.aspects:
            self.earlier, scene.earlier = [*self.earlier, scene][-CALLS_BACK:], []
        classes = leaves.dataclasses_in([output, call])
        return Observation(
            outputs.structure, records, classes, _addresses(outputs), _addresses(scene.inputs)
        )


def _addresses(found: Leaves) -> tuple[Address, ...]:
    return tuple(found.addresses[name] for name in found.tensors())


def judged_aspects(promised: Collection[str], turned: dict[Any, bool]) -> set[str]:
    promises = ((x, x.promise or x.name) for x in ASPECTS)
    return {x.name for x, name in promises if turned.get(name, x.by_default or name in promised)}


def needs_autograd(aspects: Collection[str]) -> bool:
    return "gradients" in aspects or OWN_BACKWARD in aspects


def wants_gradients(call: Call, training: bool) -> bool:
    inputs = leaves.of_inputs(call, whole=True).tensors().values()
    return training or any(x.requires_grad for x in inputs)
