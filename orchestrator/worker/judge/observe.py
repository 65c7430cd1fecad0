"""Make calls, and record each aspect of them."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import torch

from orchestrator.shared.mismatch import Address
from orchestrator.worker.judge import leaves
from orchestrator.worker.judge.aspects import ASPECTS
from orchestrator.worker.judge.aspects.base import Scene, snapshot
from orchestrator.worker.judge.aspects.survival import CALLS_BACK
from orchestrator.worker.judge.leaves import Leaves
from orchestrator.worker.judge.ties import Selection
from orchestrator.worker.portable.case import Call


@dataclass
class Observation:
    structure: str
    records: dict[str, Leaves]  # by aspect
    classes: set[type] = field(default_factory=set)  # the dataclasses among inputs and outputs
    tensors_out: tuple[Address, ...] = ()
    tensors_in: tuple[Address, ...] = ()
    selections: list[Selection] = field(default_factory=list)  # in a run that watches for them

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

    def observe(self, call: Call) -> Observation:
        with torch.set_grad_enabled("gradients" in self.aspects):
            output = call.on(self.function)
        outputs = leaves.of_output(output)
        kept = {name: snapshot(value) for name, value in outputs.values.items()}
        scene = Scene(self.model, leaves.of_inputs(call), outputs, self.earlier, kept)
        records = {x.name: x.record(scene) for x in ASPECTS if x.name in self.aspects}
        self.earlier, scene.earlier = [*self.earlier, scene][-CALLS_BACK:], []
        classes = leaves.dataclasses_in([output, call])
        return Observation(
            outputs.structure, records, classes, _addresses(outputs), _addresses(scene.inputs)
        )


def _addresses(found: Leaves) -> tuple[Address, ...]:
    return tuple(found.addresses[name] for name in found.tensors())


def judged_aspects(promised: Collection[str], turned: dict[Any, bool]) -> set[str]:
    return {x.name for x in ASPECTS if turned.get(x.name, x.by_default or x.name in promised)}


def wants_gradients(call: Call, training: bool) -> bool:
    return training or any(x.requires_grad for x in leaves.of_inputs(call).tensors().values())
