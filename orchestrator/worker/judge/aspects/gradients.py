"""The gradients of a call's inputs and the model's parameters."""

from __future__ import annotations

from typing import Any

from orchestrator.worker.judge import leaves
from orchestrator.worker.judge.aspects.base import Aspect, Scene, dense_copies, owned
from orchestrator.worker.judge.leaves import Leaves
from orchestrator.worker.judge.untouched import mark_of

# The judge runs the very text that a script has. Any pattern in the weights would hide some bug:
# equal ones all behind a softmax, and periodic ones a shuffle by a multiple of their period.
HELPER = """def gradients(outputs, sources):
    seeded = torch.Generator().manual_seed(0)
    outputs = [y for y in outputs if y.requires_grad]
    weights = [torch.randn(y.shape, generator=seeded).to(y) for y in outputs]
    if not outputs:
        return [torch.zeros_like(x) for x in sources]
    return torch.autograd.grad(outputs, sources, weights, materialize_grads=True)"""
_defined: dict[str, Any] = {}
exec(f"import torch\n{HELPER}", _defined)
SPENT = "backward through the graph a second time"
OUTDATED = "modified by an inplace operation"


def _record(scene: Scene) -> Leaves:
    parameters = owned(scene.model.named_parameters(), "parameter")
    sources = Leaves()
    for group in (leaves.of_inputs(scene.call, whole=True), parameters):
        for name, x in group.tensors().items():
            if x.requires_grad:
                sources.add(f"gradient of {name}", x, group.addresses[name])
    if sources.values:
        outputs = scene.outputs.tensors().values()
        try:
            found = _defined["gradients"](outputs, list(sources.values.values()))
        except RuntimeError as error:
            # The call ran its own backward pass, whose results are in the model's state.
            if SPENT in str(error) or (OUTDATED in str(error) and _has_stepped(scene)):
                return Leaves()
            raise
        sources.values = dict(zip(sources.values, found, strict=True))
    return dense_copies(sources)


def _has_stepped(scene: Scene) -> bool:
    before = scene.before.get("parameters", {}).values()
    return bool(before) and any(mark_of(x) not in before for x in scene.model.parameters())


GRADIENTS = Aspect(
    "gradients",
    _record,
    expression=lambda side: f"gradients({side.outputs}, [{side.value}])[0]",
    helper=HELPER,
)
