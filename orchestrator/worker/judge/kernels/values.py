"""New values for an argument of a kernel: like the example's at any shape, or changed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from orchestrator.worker.judge.kernels.structure import structures_of
from orchestrator.worker.narrow_floats import computable
from orchestrator.worker.portable.variation import give_both_signs

MOST_QUANTILES = 4096
GROSS = 0.05  # an error, as a share of the root mean square of the result


class Example:
    """The values of one tensor of the example."""

    def __init__(self, x: Tensor) -> None:
        self.tensor, self.dtype = computable(x.detach()), x.dtype
        self.structures = structures_of(self.tensor)

    @cached_property
    def quantiles(self) -> Tensor:
        flat = self.tensor.flatten()
        if len(flat) > MOST_QUANTILES:
            chosen = torch.randint(len(flat), (MOST_QUANTILES,), generator=_generator(0))
            flat = flat[chosen.to(flat.device)]
        if flat.is_complex():
            return flat.cpu()
        return flat.cpu().to(torch.float64 if flat.is_floating_point() else torch.int64).sort()[0]

    @cached_property
    def is_constant(self) -> bool:
        return bool((self.quantiles == self.quantiles[0]).all())

    @cached_property
    def is_mask(self) -> bool:
        kinds = 0 if self.tensor.is_complex() else len(self.quantiles.unique())
        return kinds == 2 < len(self.quantiles)

    @cached_property
    def is_continuous(self) -> bool:
        if not self.tensor.is_floating_point() or self.is_mask:
            return False
        return not bool((self.quantiles == self.quantiles.round()).all())

    @cached_property
    def is_offsets(self) -> bool:
        """As those at which packed sequences start, and the last ends."""
        x = self.tensor
        is_index = x.dtype in (torch.int32, torch.int64) and x.dim() == 1 and len(x) > 1
        return is_index and bool(x[0] == 0 and x[-1] >= len(x) and (x.diff() >= 0).all())

    @cached_property
    def is_permutation(self) -> bool:
        x = self.tensor
        if x.dtype not in (torch.int32, torch.int64) or x.dim() != 1 or len(x) < 4:
            return False
        return bool((x.sort().values == torch.arange(len(x), device=x.device)).all())

    def drawn(self, shape: Sequence[int], seed: int, resized: dict[int, int]) -> Tensor:
        """`resized` has the new size for each old one, to which integers may refer."""
        x, generator, count = self.tensor, _generator(seed), math.prod(shape)
        if self.is_offsets:
            if tuple(shape) != x.shape:
                raise ValueError("offsets keep their number")
            return (x.long() * resized.get(int(x[-1]), int(x[-1])) // x[-1]).to(x.dtype)
        if not seed and tuple(shape) == x.shape:
            values = x
        elif self.is_permutation:
            values, resized = torch.randperm(count, generator=generator), {}
        elif self.is_continuous:
            values = self._between_quantiles(count, generator)
        else:
            # Each comes once before any comes twice, since indices may have to differ.
            places = torch.randperm(max(count, len(self.quantiles)), generator=generator)[:count]
            values = self.quantiles[places % len(self.quantiles)]
        if x.dtype in (torch.int32, torch.int64):
            values = self._as_indices(values, resized)
        if values is x:
            return x
        return self.structured(values.to(x).reshape(tuple(shape)))

    def in_own_dtype(self, values: Tensor) -> Tensor:
        """Float8 is varied in float32. Past its range it saturates, as in a quantizer."""
        if values.dtype == self.dtype:
            return values
        most = torch.finfo(self.dtype).max
        return values.clamp(-most, most).where(values.isfinite(), values).to(self.dtype)

    def structured(self, values: Tensor) -> Tensor:
        for structure in self.structures:
            values = structure.imposed(values, self.tensor)
        return values

    def _between_quantiles(self, count: int, generator: torch.Generator) -> Tensor:
        """Values that repeat would make ties, and a period would hide a wrong index."""
        at = torch.rand(count, generator=generator, dtype=torch.float64) * (len(self.quantiles) - 1)
        low, high = self.quantiles[at.long()], self.quantiles[at.ceil().long()]
        return torch.where(low.isfinite() & high.isfinite(), low.lerp(high, at.frac()), low)

    def _as_indices(self, values: Tensor, resized: dict[int, int]) -> Tensor:
        """Indices and lengths stay within what has shrunk. Negative ones are marks, as -100 is."""
        most, low = int(self.quantiles[-1]), int(self.quantiles[0] > 0)
        ends = [new + (most == old) for old, new in resized.items() if most <= old and new < old]
        if not ends or min(ends) > most:
            return values
        return values.where(values < min(ends), low + values % max(1, min(ends) - low))


class Change(NamedTuple):
    said: str  # after the argument's name
    suits: Callable[[Example], bool]
    made: Callable[[Tensor], Tensor]
    has_gradient: bool = True  # that two sound kernels agree on
    slack: float = 0.0  # the error that rounding may then make, as a share of the usual size
    is_for_all: bool = True  # else only the first tensor gets it, or any product would overflow


def _both_signs(x: Tensor) -> Tensor:
    give_both_signs(x := x.clone(memory_format=torch.contiguous_format))
    return x


def _uneven(x: Tensor) -> Tensor:
    shares = 0.5 + torch.rand(x.shape, generator=_generator(1))
    return (x.where(x != 0, 1) * shares.to(x.device)).to(x.dtype)


def _about(size: float) -> Callable[[Tensor], Tensor]:
    def scaled(x: Tensor) -> Tensor:
        now = float(x.double().nan_to_num(0, 0, 0).square().mean().sqrt()) or 1.0
        power = round(math.log2(size / now))
        return x * 2.0 ** (max(power, 2) if size > 1 else min(power, -2))

    return scaled


def _below(top: float) -> Callable[[Tensor], Tensor]:
    return lambda x: top - _about(-top / 2)(x).abs()


def _half_zeros(x: Tensor) -> Tensor:
    (x := x.clone(memory_format=torch.contiguous_format)).view(-1)[: (x.numel() + 1) // 2] = 0
    return x


def _repeated(x: Tensor) -> Tensor:
    return x.flatten()[torch.arange(x.numel(), device=x.device) // 3].view(x.shape)


def _is_real(x: Example) -> bool:
    return x.tensor.is_floating_point() and not x.is_mask and bool(x.quantiles.isfinite().any())


def _has_one_sign(x: Example) -> bool:
    is_signed = _is_real(x) or x.tensor.dtype in (torch.int8, torch.int16, torch.int32, torch.int64)
    return is_signed and not (x.is_mask or x.quantiles[0] < 0 < x.quantiles[-1])


def _is_index(x: Example) -> bool:
    return x.tensor.dtype in (torch.int32, torch.int64) and not (x.is_offsets or x.is_constant)


def _huge(said: str, made: Callable[[Tensor], Tensor], **more: bool) -> Change:
    return Change(said, _is_real, made, slack=GROSS, **more)


EXTREME = {"has_gradient": False, "is_for_all": False}
BOTH_SIGNS, NEGATIVE = "both signs", "negative"
CHANGES = {
    "uneven": Change("is not constant", lambda x: _is_real(x) and x.is_constant, _uneven),
    BOTH_SIGNS: Change("has both signs", _has_one_sign, _both_signs),
    NEGATIVE: Change("is all negative", _is_real, lambda x: -x.abs()),
    "8": Change("has values of about 8", _is_real, _about(8), slack=GROSS / 25),
    "128": _huge("has large values, of about 128", _about(128)),
    "-128": _huge("has only large negative values, below -128", _below(-128), is_for_all=False),
    "4096": _huge("has large values, of about 4096", _about(4096), **EXTREME),
    # A kernel may take -10000 for minus infinity.
    "-16384": _huge("has only large negative values, below -16384", _below(-16384), **EXTREME),
    "small": Change("has small values, of about 0.01", _is_real, _about(0.01)),
    "zeros": Change("has zeros", _is_real, _half_zeros, has_gradient=False),
    "repeats": Change("has repeated values", _is_index, _repeated),
}


def _generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)
