"""Make the calls that a KernelInput stands for, from the example."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from orchestrator.model.kernel_inputs import NUMBER, KernelInput, Place
from orchestrator.worker.judge.kernels import layouts
from orchestrator.worker.judge.kernels.values import CHANGES, Example
from orchestrator.worker.portable.case import Call
from orchestrator.worker.portable.guarded_memory import placed
from orchestrator.worker.portable.variation import FLOATS, is_dense, tensors_in

VARIED_DTYPES = (
    *(*FLOATS, torch.complex64, torch.complex128, torch.bool),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz),
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)
MOST_REMEMBERED = 64


class Argument(NamedTuple):
    """One tensor of a varied call, before it is given its memory."""

    values: torch.Tensor
    strides: tuple[int, ...]
    offset: int
    requires_grad: bool


class Arguments:
    """Tensors inside objects other than lists, tuples and dicts stay as they are."""

    def __init__(self, example: Call) -> None:
        found, self.spec = pytree.tree_flatten_with_path(tuple(example), is_leaf=_is_leaf)
        self.leaves = [leaf for _, leaf in found]
        self.names = ["input " + ".".join(map(_step, path[1:])) for path, _ in found]
        self.paths = [pytree.keystr(path) for path, _ in found]  # as Python, from the call
        first = {id(x): index for index, x in reversed(list(enumerate(self.leaves)))}
        # A tensor that is passed twice stays one tensor.
        self.same_as = [first[id(x)] if _is_varied(x) else i for i, x in enumerate(self.leaves)]
        own = (index for index in dict.fromkeys(self.same_as) if _is_varied(self.leaves[index]))
        self.tensors = {index: Example(self.leaves[index]) for index in own}
        self.remembered: dict[object, torch.Tensor] = {}
        self.given: dict[Place, int] = {
            (index, axis): size
            for index, x in self.tensors.items()
            for axis, size in enumerate(x.tensor.shape)
        }
        self.given |= {
            (i, NUMBER): x for i, x in enumerate(self.leaves) if type(x) is int and x > 1
        }

    def sizes(self, varied: KernelInput) -> dict[Place, int]:
        sizes = dict(self.given)
        for size in varied.sizes:
            for place in (*size.places, *(size.optional if varied.follows else ())):
                sizes[place] = self.given[place] * size.value // size.given
        return sizes | (self._counts(varied, sizes) if varied.follows else {})

    def shapes(self, sizes: dict[Place, int]) -> dict[int, tuple[int, ...]]:
        ranks = {index: x.tensor.dim() for index, x in self.tensors.items()}
        return {i: tuple(sizes[i, axis] for axis in range(rank)) for i, rank in ranks.items()}

    def elements(self, varied: KernelInput) -> list[int]:
        return list(map(math.prod, self.shapes(self.sizes(varied)).values()))

    def steps(self, varied: KernelInput) -> list[KernelInput]:
        """One for each call, in their order."""
        last = replace(varied, earlier=0, before=None)
        earlier = (replace(last, seed=varied.seed + 1 + n) for n in range(varied.earlier))
        return [*(self.steps(varied.before) if varied.before else ()), *earlier, last]

    def parts(self, varied: KernelInput, sizes: dict[Place, int] | None = None) -> list[Any]:
        """The leaves of the last call. Raises ValueError if that would lose a structure."""
        sizes, parts = sizes or self.sizes(varied), list(self.leaves)
        shapes, resized = self.shapes(sizes), self._resized(sizes)
        for (index, axis), size in sizes.items():
            parts[index] = size if axis == NUMBER else parts[index]
        written = _evaluated(varied)
        for index, shape in shapes.items():
            x = written.get(index)
            x = self._values(index, shape, varied, resized) if x is None else x
            layout = layouts.LAYOUTS.get(dict(varied.layouts).get(index, ""))
            strides = layout.strides(shape) if layout else layouts.as_in(self.leaves[index], shape)
            has_gradient = varied.backward and (
                index in varied.differentiable or self.leaves[index].requires_grad
            )
            parts[index] = Argument(x, strides, layout.offset if layout else 0, has_gradient)
        return [parts[index] for index in self.same_as]

    def call(self, varied: KernelInput, sizes: dict[Place, int] | None = None) -> Call:
        made = [_made(part, varied.garbage_inputs) for part in self.parts(varied, sizes)]
        return Call(*pytree.tree_unflatten([made[index] for index in self.same_as], self.spec))

    def tensors_in(self, call: Call) -> dict[int, torch.Tensor]:
        leaves = pytree.tree_leaves(tuple(call), is_leaf=_is_leaf)
        return {index: leaves[index] for index in self.tensors}

    def unvaried(self) -> list[str]:
        """The arguments with tensors that stay as they are."""
        others = ((self.names[i], x) for i, x in enumerate(self.leaves) if not _is_varied(x))
        return [name for name, x in others if any(y.numel() for y in tensors_in(x))]

    def suited(self, change: str, among: Collection[int]) -> list[int]:
        """The tensors whose values can be changed so, and keep their structure."""

        def suits(x: Example) -> bool:
            changed = CHANGES[change].made(x.tensor) if x.structures else x.tensor
            return all(structure.holds(changed) for structure in x.structures)

        found = {index: self.tensors[index] for index in among}
        return [index for index, x in found.items() if CHANGES[change].suits(x) and suits(x)]

    def _values(
        self, index: int, shape: tuple[int, ...], varied: KernelInput, resized: dict[int, int]
    ) -> torch.Tensor:
        example, change = self.tensors[index], dict(varied.values).get(index)
        refers = () if example.tensor.is_floating_point() else tuple(resized.items())
        if (key := (index, shape, varied.seed, change, refers)) not in self.remembered:
            if len(self.remembered) > MOST_REMEMBERED:
                self.remembered.clear()
            is_given = not varied.seed and shape == example.tensor.shape
            seed = 0 if is_given else 1 + index + len(self.leaves) * varied.seed
            values = example.drawn(shape, seed, resized)
            if change:
                values = example.structured(CHANGES[change].made(values))
            self.remembered[key] = example.in_own_dtype(values)
        return self.remembered[key]

    def _resized(self, sizes: dict[Place, int]) -> dict[int, int]:
        """For each size of the example, the least that it has become."""
        changed = [(size, self.given[x]) for x, size in sizes.items() if size != self.given[x]]
        return {old: new for new, old in sorted(changed, reverse=True)}

    def _counts(self, varied: KernelInput, sizes: dict[Place, int]) -> dict[Place, int]:
        """An int that is a tensor's number of elements, as a kernel's `n` is."""
        taken = {place for size in varied.sizes for place in (*size.places, *size.optional)}
        shapes = reversed(self.shapes(sizes).items())
        counts = {self.leaves[index].numel(): math.prod(shape) for index, shape in shapes}
        numbers = (x for x in self.given if x[1] == NUMBER and x not in taken and varied.sizes)
        return {x: counts[self.given[x]] for x in numbers if self.given[x] in counts}


def _evaluated(varied: KernelInput) -> dict[int, torch.Tensor]:
    """Just as a script does it."""
    if varied.written:
        torch.manual_seed(varied.seed)
    return {index: eval(text, {"torch": torch}) for index, text in sorted(varied.written)}


def _made(part: Any, garbage: bool) -> Any:
    if isinstance(part, Argument):
        with torch.no_grad():
            x = placed(part.values, part.strides, part.offset, garbage)
        return x.requires_grad_(part.requires_grad)
    with suppress(Exception):
        return copy.deepcopy(part)
    return part


def _is_leaf(value: Any) -> bool:
    return type(value) not in (list, tuple, dict)


def _is_varied(value: Any) -> bool:
    return is_dense(value) and value.dtype in VARIED_DTYPES


def _step(key: Any) -> str:
    return str(key.idx if isinstance(key, pytree.SequenceKey) else key.key)
