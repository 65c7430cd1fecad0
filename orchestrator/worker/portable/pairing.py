"""Tell which weight of a case's ModelNew is which of its Model, and make the two equal."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING or __package__:
    from orchestrator.worker.portable.variation import is_dense, weights_of
else:
    from variation import is_dense, weights_of

Tensors = dict[str, torch.Tensor]


def tensors_of(model: torch.nn.Module) -> Tensors:
    found = {**dict(model.named_parameters()), **dict(model.named_buffers()), **weights_of(model)}
    return {name: x for name, x in found.items() if is_dense(x)}


def paired(reference: Any, kernel: Any, equal_only: bool) -> dict[str, str]:
    """For each weight of the reference, the kernel's name for it. One that is in doubt has none.

    Namesakes belong together. So do equal weights, and then parameters of one shape, in order.
    """
    ours, theirs, pairs = tensors_of(reference), tensors_of(kernel), {}

    def pair_by(mark: Callable[[str], object], fits: Callable[..., bool], in_order: bool) -> None:
        def fitting(name: str, x: torch.Tensor, others: Tensors) -> list[str]:
            alike = (k for k, y in others.items() if mark(k) == mark(name) and x.shape == y.shape)
            return [k for k in alike if fits(x, others[k])]

        for name, x in list(ours.items()):
            found = fitting(name, x, theirs)
            rivals = fitting(found[0], theirs[found[0]], ours) if found else []
            if found and len(found) == len(rivals) and (in_order or len(found) == 1):
                pairs[name] = found[0]
                del ours[name], theirs[found[0]]

    pair_by(str, _are_equal if equal_only else _are_not_rearranged, in_order=False)
    pair_by(lambda name: name.rpartition(".")[2].rpartition("_")[2], _are_equal, in_order=False)
    pair_by(type, _are_equal, in_order=False)
    if not equal_only:
        pair_by(type, _are_parameters, in_order=True)
    return pairs


def copy_weights(reference: Any, kernel: Any, pairs: dict[str, str]) -> None:
    for ours, theirs in pairs.items():
        operator.attrgetter(theirs)(kernel).data.copy_(operator.attrgetter(ours)(reference).data)


class Renamed:
    """A kernel's paired weights under the reference's names, for whoever compares the two."""

    def __init__(self, kernel: Any, pairs: dict[str, str]) -> None:
        self.kernel, self.names = kernel, {theirs: ours for ours, theirs in pairs.items()}

    def named_parameters(self) -> Iterator[tuple[str, Any]]:
        return self._renamed(self.kernel.named_parameters())

    def named_buffers(self) -> Iterator[tuple[str, Any]]:
        return self._renamed(self.kernel.named_buffers())

    def __getattr__(self, name: str) -> Any:
        return getattr(self.kernel, name)

    def _renamed(self, found: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        return ((self.names[name], x) for name, x in found if name in self.names)


def _are_equal(x: torch.Tensor, y: torch.Tensor) -> bool:
    if x.dtype == y.dtype and x.is_floating_point() and x.element_size() == 1:
        x, y = x.view(torch.uint8), y.view(torch.uint8)  # torch cannot compare these floats
    return x.dtype == y.dtype and torch.equal(x.cpu(), y.cpu())


def _are_not_rearranged(x: torch.Tensor, y: torch.Tensor) -> bool:
    """A kernel may keep the same draws transposed or packed, and they must then stay so."""
    if _are_equal(x, y) or x.is_complex():
        return True
    return not _are_equal(x.flatten().sort().values, y.flatten().sort().values)


def _are_parameters(x: torch.Tensor, y: torch.Tensor) -> bool:
    """Drawn ones, of which neither was made of the other, as by folding a scale in."""
    are_parameters = isinstance(x, torch.nn.Parameter) and isinstance(y, torch.nn.Parameter)
    if x.is_complex() or not (are_parameters and x.min() < x.max()):
        return False
    likeness = torch.stack([z.detach().flatten().double().cpu() for z in (x, y)]).corrcoef()[0, 1]
    is_related = x.numel() >= 16 and likeness.abs() > 0.9
    return not is_related and _are_not_rearranged(x, y)
