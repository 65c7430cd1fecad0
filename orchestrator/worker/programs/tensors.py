"""Copy, cut down and describe tensors without losing their strides."""

from __future__ import annotations

import hashlib

import torch

from orchestrator.worker.narrow_floats import computable, is_packed_float
from orchestrator.worker.subclasses import inner_tensors

SAMPLED_ABOVE = 2**16
MOST_TO_GRADE = 4096
EXACT_DTYPES = (torch.int64, torch.bool)  # usual too, but less so than float32
USUAL_DTYPES = (torch.float32, torch.complex64, *EXACT_DTYPES)
# Grades of values: all 0 or all 1; 1, 2, 3 and so on; one digit; two digits; any.
UNIFORM, COUNTING, WHOLE, ROUNDED, ARBITRARY = range(5)


def is_dense(x: object) -> bool:
    """Whether it has plain numbers and strides: not sparse, nested, packed or quantized."""
    if not isinstance(x, torch.Tensor) or inner_tensors(x):
        return False
    return x.layout == torch.strided and not (
        x.is_nested or x.is_quantized or is_packed_float(x.dtype)
    )


def span_length(x: torch.Tensor) -> int:
    """How many elements of storage lie from the tensor's first to its last."""
    last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return last + 1 if x.numel() else 0


def span(x: torch.Tensor) -> torch.Tensor:
    return x.as_strided((span_length(x),), (1,))


def snapshot(x: torch.Tensor) -> torch.Tensor:
    if not is_dense(x):
        return x.detach().clone()
    x = x.detach().resolve_conj().resolve_neg()
    return span(x).clone().as_strided(x.shape, x.stride())


def like(values: torch.Tensor, old: torch.Tensor) -> torch.Tensor:
    """`values`, laid out as `old` is: the same order of dimensions, gaps and broadcasts."""
    strides, step, reach = [0] * old.dim(), 1, 1
    # An axis of size 1 keeps its place too, since torch guesses a memory format from its stride.
    for axis in sorted(range(old.dim()), key=lambda i: (old.stride(i), old.shape[i] != 1, -i)):
        if old.stride(axis) or old.shape[axis] == 1:
            has_gap = old.stride(axis) > reach and old.shape[axis] > 1
            strides[axis] = step = step * (2 if has_gap else 1)
            step *= max(values.shape[axis], 1)
            reach = max(reach, old.stride(axis) * old.shape[axis])
    packed = values.new_zeros(step).as_strided(values.shape, strides)
    once = tuple(slice(None) if stride else slice(1) for stride in strides)
    packed[once] = values[once]
    return snapshot(packed)


def is_packed(x: torch.Tensor) -> bool:
    return x.is_contiguous() and x.storage_offset() == 0


def counting(x: torch.Tensor) -> torch.Tensor:
    return torch.arange(1, x.numel() + 1, device=x.device).reshape(x.shape).to(x.dtype)


def small_whole_numbers(x: torch.Tensor) -> torch.Tensor:
    lowest = -2 if x.is_signed() else 0
    return (torch.arange(x.numel(), device=x.device) * 7 % 5 + lowest).reshape(x.shape).to(x.dtype)


def storage_of(x: torch.Tensor) -> int:
    """The same for two tensors that share their memory."""
    return int(x.untyped_storage()._cdata) if x.layout == torch.strided else id(x)


def are_equal(x: torch.Tensor, y: torch.Tensor) -> bool:
    return torch.equal(computable(x), computable(y))


def has_digits(x: torch.Tensor, digits: int) -> bool:
    """Whether no element needs more."""
    return torch.equal(x.double().nan_to_num(), rounded(x, digits).double().nan_to_num())


def has_only_finite(x: torch.Tensor) -> bool:
    return bool(computable(x).isfinite().all())


def grade(x: torch.Tensor) -> int:
    """How far the values are from plain ones."""
    if not is_dense(x):
        return ARBITRARY
    if not x.numel() or bool((x == 1).all()) or not bool(x.any()):
        return UNIFORM
    if x.numel() > MOST_TO_GRADE or x.is_complex():
        return ARBITRARY
    if are_equal(x, counting(x)):
        return COUNTING
    finite = x.double().nan_to_num(0, 0, 0)
    if bool(((finite == finite.round()) & (finite.abs() < 10)).all()):
        return WHOLE
    return ROUNDED if has_digits(x, 2) else ARBITRARY


def complexity(x: torch.Tensor) -> int:
    """An unusual dtype weighs most, then the grade, then single elements and strides."""
    if not is_dense(x):
        return ARBITRARY
    level = grade(x)
    unusual = int(((x != 0) & (x != 1)).sum()) if level > COUNTING and x.numel() <= 64 else 0
    dtype = 500 if x.dtype in EXACT_DTYPES else 0 if x.dtype in USUAL_DTYPES else 1000
    return dtype + 100 * level + unusual + (not is_packed(x))


def rounded(x: torch.Tensor, digits: int) -> torch.Tensor:
    """To this many significant digits."""
    wide = x.double()
    scale = 10 ** (wide.abs().log10().floor() + 1 - digits)
    result = (wide / scale).round() * scale
    result = result if x.is_floating_point() else result.round()
    return torch.where(result.isfinite(), result, wide).to(x.dtype)


def within_one_digit(number: float) -> int:
    """Its first digit and then zeros. It is never further from 0, so an index stays valid."""
    digits = str(abs(int(number)))
    return int(digits[0].ljust(len(digits), "0")) * (-1 if number < 0 else 1)


def fingerprint(x: torch.Tensor) -> object:
    if not is_dense(x):
        return id(x)
    flat = span(x.resolve_conj().resolve_neg())
    sample = flat[:: 1 + flat.numel() // SAMPLED_ABOVE].clone()
    content = bytes(sample.view(torch.uint8).tolist()) if sample.numel() < 512 else _sums(sample)
    return tuple(x.shape), x.stride(), x.storage_offset(), x.dtype, hashlib.sha1(content).digest()


def _sums(sample: torch.Tensor) -> bytes:
    # Weighted by position, so that the order counts too. torch has no hash, and NumPy is optional.
    data = sample.view(torch.uint8).long()
    weights = torch.arange(1, data.numel() + 1)
    return repr([int((data * (weights * k % 1_000_003)).sum()) for k in (1, 7919)]).encode()
