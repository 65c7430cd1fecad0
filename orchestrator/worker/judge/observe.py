"""Record all that one call does: what it returns, changes, aliases and back-propagates."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from orchestrator.worker.portable.case import Call

DEEPEST_NESTING = 12


@dataclass
class Observation:
    structure: str
    outputs: dict[str, Any]
    classes: set[type]  # the dataclasses among its inputs and outputs
    inputs: dict[str, Any] = field(default_factory=dict)
    buffers: dict[str, Any] = field(default_factory=dict)
    gradients: dict[str, Any] = field(default_factory=dict)
    aliases: dict[str, list[str]] = field(default_factory=dict)
    strides: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def values(self) -> Iterator[tuple[str, str, Any]]:
        """Aspect, name and value of all that is compared element by element."""
        groups = {
            "values": self.outputs,
            "mutation": self.inputs,
            "buffers": self.buffers,
            "gradients": self.gradients,
        }
        for aspect, group in groups.items():
            for name, value in group.items():
                yield aspect, name, value


def wants_gradients(call: Call, training: bool) -> bool:
    return training or any(x.requires_grad for x in _tensors(named_inputs(call)).values())


def observe(
    function: Callable[..., Any], model: Any, call: Call, aspects: Collection[str]
) -> Observation:
    """Call `function`, whose state lives in `model`."""
    with torch.set_grad_enabled("gradients" in aspects):
        output = call.on(function)
    structure, outputs = flatten(output, "output")
    inputs = _tensors(named_inputs(call))
    seen = Observation(structure, _snapshots(outputs), dataclasses_in([output, call]))
    if "mutation" in aspects:
        seen.inputs = _snapshots(inputs)
    if "buffers" in aspects:
        seen.buffers = _snapshots({f"buffer {name}": x for name, x in model.named_buffers()})
    if "aliasing" in aspects:
        seen.aliases = _aliases(_tensors(outputs), inputs)
    if "strides" in aspects:
        seen.strides = {name: _strides(x) for name, x in _tensors(outputs).items() if _is_dense(x)}
    if "gradients" in aspects:
        sources = {**inputs, **dict(model.named_parameters())}
        seen.gradients = _gradients(_tensors(outputs), sources)
    return seen


def named_inputs(call: Call) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for key, value in (*enumerate(call.args), *call.kwargs.items()):
        _walk(value, f"input {key}", named, 0)
    return named


def flatten(value: Any, name: str) -> tuple[str, dict[str, Any]]:
    """A description of the value's structure, and its leaves by name."""
    leaves: dict[str, Any] = {}
    structure = _walk(value, "", leaves, 0)
    return structure, {f"{name} {path.lstrip('.') or 0}": leaf for path, leaf in leaves.items()}


def _walk(value: Any, path: str, leaves: dict[str, Any], depth: int) -> str:
    parts = _parts(value) if depth < DEEPEST_NESTING else None
    if parts is None:
        leaves[path] = value
        return "Tensor" if isinstance(value, torch.Tensor) else type(value).__name__
    inner = [
        ("" if isinstance(value, list | tuple) else f"{key}=")
        + _walk(part, f"{path}.{key}", leaves, depth + 1)
        for key, part in parts
    ]
    return f"{type(value).__name__}({', '.join(inner)})"


def _parts(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if isinstance(value, torch.Tensor) or callable(value):
        return None
    if dataclasses.is_dataclass(value):
        return [(part.name, getattr(value, part.name)) for part in dataclasses.fields(value)]
    if hasattr(value, "__dict__") and type(value).__eq__ is object.__eq__:
        return sorted(item for item in vars(value).items() if not item[0].startswith("__"))
    return None


def dataclasses_in(value: Any, depth: int = 0) -> set[type]:
    parts = _parts(value) if depth < DEEPEST_NESTING else None
    inner = [dataclasses_in(part, depth + 1) for _, part in parts or ()]
    return set().union({type(value)} if dataclasses.is_dataclass(value) else (), *inner)


def _tensors(named: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}


def _snapshots(named: dict[str, Any]) -> dict[str, Any]:
    def snapshot(x: torch.Tensor) -> torch.Tensor:
        x = x.dequantize() if x.is_quantized else x.detach().to_dense()
        return torch.empty(x.shape, dtype=x.dtype).copy_(x)

    return {**named, **{name: snapshot(x) for name, x in _tensors(named).items()}}


def _is_dense(x: torch.Tensor) -> bool:
    return x.layout == torch.strided and x.numel() > 0


def _strides(x: torch.Tensor) -> tuple[int, ...]:
    """The stride of a dimension of size 1 means nothing."""
    return tuple(step if size > 1 else 0 for size, step in zip(x.shape, x.stride(), strict=True))


def _aliases(
    outputs: dict[str, torch.Tensor], inputs: dict[str, torch.Tensor]
) -> dict[str, list[str]]:
    earlier = {name: x for name, x in inputs.items() if _is_dense(x)}
    aliases = {}
    for name, x in outputs.items():
        if _is_dense(x):
            aliases[name] = [other for other, y in earlier.items() if _overlap(x, y)]
            earlier[name] = x
    return aliases


def _overlap(x: torch.Tensor, y: torch.Tensor) -> bool:
    # Disjoint pieces of one allocation, as a memory planner hands out, are no aliases.
    def end(t: torch.Tensor) -> int:
        last = sum((size - 1) * step for size, step in zip(t.shape, t.stride(), strict=True))
        return int(t.data_ptr() + (last + 1) * t.element_size())

    return torch._C._is_alias_of(x, y) and x.data_ptr() < end(y) and y.data_ptr() < end(x)


def _gradients(
    outputs: dict[str, torch.Tensor], sources: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    sources = {name: x for name, x in sources.items() if x.requires_grad}
    roots = [x for x in outputs.values() if x.requires_grad]
    found: Any = [None] * len(sources)
    if roots and sources:
        # Equal weights would hide every error behind a softmax, whose outputs sum to a constant.
        weights = [(torch.arange(x.numel()) % 3 + 1).view(x.shape).to(x) for x in roots]
        found = torch.autograd.grad(roots, list(sources.values()), weights, allow_unused=True)
    return _snapshots(
        {
            f"gradient of {name}": torch.zeros_like(x) if gradient is None else gradient
            for (name, x), gradient in zip(sources.items(), found, strict=True)
        }
    )
