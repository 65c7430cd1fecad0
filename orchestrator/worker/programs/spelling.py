"""Write a tensor as an expression: the very same tensor, or one like it."""

from __future__ import annotations

from typing import Any

import torch

from orchestrator.model.plain_values import with_one_digit
from orchestrator.worker.literals import call, literal
from orchestrator.worker.narrow_floats import is_float8
from orchestrator.worker.programs import tensors
from orchestrator.worker.programs.privacy import Privacy, is_plain

MOST_LITERAL_ELEMENTS, MOST_NUMPY_ELEMENTS = 64, 16


def exactly(x: torch.Tensor, device: str = "cpu") -> str | None:
    """With the same values and strides. None if it is too large or too odd for a literal."""
    if not tensors.is_dense(x) or x.is_conj() or x.is_neg():
        return None
    if tensors.is_packed(x):
        return _dense(x, device)
    # A transposed tensor is a permutation of a packed one. Only gaps and overlaps need strides.
    order = sorted(range(x.dim()), key=lambda axis: (-x.stride(axis), x.shape[axis] == 1))
    if tensors.is_packed(x.permute(order)):
        back = ", ".join(str(order.index(axis)) for axis in range(x.dim()))
        return (text := _dense(x.permute(order), device)) and f"{text}.permute({back})"
    whole = x.as_strided((x.storage_offset() + tensors.span_length(x),), (1,), 0)
    offset = f", {x.storage_offset()}" if x.storage_offset() else ""
    text = _dense(whole, device)
    return text and f"{text}.as_strided({list(x.shape)}, {list(x.stride())}{offset})"


def _dense(x: torch.Tensor, device: str) -> str | None:
    shape, grade = ", ".join(map(str, x.shape)) or "()", tensors.grade(x)
    dtype = "" if x.dtype == torch.float32 else f", dtype={x.dtype}"
    place = "" if device == "cpu" else f', device="{device}"'
    reshape = "" if x.dim() == 1 else f".reshape({shape})"
    if grade == tensors.UNIFORM:
        return f"torch.{'ones' if x.numel() and x.any() else 'zeros'}({shape}{dtype}{place})"
    if grade == tensors.COUNTING and x.dtype in (torch.float32, torch.int64):
        start = "1.0" if x.is_floating_point() else "1"
        return f"torch.arange({start}, {x.numel() + 1}{place}){reshape}"
    if x.numel() > MOST_LITERAL_ELEMENTS:
        return None
    inferred = x.dtype in (torch.int64, torch.bool)
    return f"torch.tensor({literal(x.flatten())}{'' if inferred else dtype}{place}){reshape}"


def alike(x: torch.Tensor, privacy: Privacy) -> str:
    """With the same shape, dtype and device. Values that are many or private are drawn anew."""
    options = options_of(x) | ({"requires_grad": True} if x.requires_grad and x.is_leaf else {})
    x, shape = x.detach(), ", ".join(map(str, x.shape)) or "()"
    if not x.any() or (x == 1).all():
        return call("torch.ones" if x.any() else "torch.zeros", shape, **options)
    if x.numel() <= MOST_LITERAL_ELEMENTS and (not privacy.reads_data or is_plain(x)):
        if x.dtype in tensors.EXACT_DTYPES:
            del options["dtype"]
        return call("torch.tensor", literal(x), **options)
    then = ".requires_grad_()" if "requires_grad" in options else ""
    if is_float8(x.dtype):  # which torch cannot draw
        return f"{alike(x.float(), privacy)}.to({x.dtype}){then}"
    # Made-up values must keep to the range of real ones, which may be ids or variances.
    if privacy.reads_data and (text := _in_its_range(x)):
        return text + then
    return call("torch.randn" if x.is_floating_point() else "torch.ones", shape, **options)


def in_numpy(x: torch.Tensor) -> str | None:
    """With the same values, for a script that has no torch. None if it is too large."""
    shape, grade = tuple(x.shape), tensors.grade(x)
    dtype = literal(str(x.dtype).removeprefix("torch."))
    if grade == tensors.UNIFORM:
        return f"np.{'ones' if x.any() else 'zeros'}({shape}, {dtype})"
    if x.numel() <= MOST_NUMPY_ELEMENTS:
        return f"np.array({literal(x)}, {dtype})"
    if grade == tensors.COUNTING:
        return f"np.arange(1, {x.numel() + 1}).astype({dtype}).reshape{shape}"
    return None


def options_of(x: torch.Tensor) -> dict[str, Any]:
    options: dict[str, Any] = {} if x.dtype == torch.get_default_dtype() else {"dtype": x.dtype}
    return options if x.is_cpu else options | {"device": str(x.device)}


def _in_its_range(x: torch.Tensor) -> str | None:
    """The range is given to one digit, since its ends are real values. None if randn will do."""
    if x.is_complex():
        return None
    low, high = (float(end) for end in x.double().nan_to_num(0, 0, 0).aminmax())
    if not x.is_floating_point():
        ends = tensors.within_one_digit(min(low, 0)), tensors.within_one_digit(max(high, 0)) + 1
        return call("torch.randint", *map(str, ends), literal(x.shape), **options_of(x))
    if low < 0 < high and 1 <= high - low <= 10:
        return None
    empty = call("torch.empty", literal(x.shape), **options_of(x))
    return f"{empty}.uniform_({with_one_digit(low)}, {with_one_digit(high)})"
