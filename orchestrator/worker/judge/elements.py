"""Which elements of a tensor are wrong, and by how much."""

from __future__ import annotations

import math

import torch

from orchestrator.protocol import Statistics, Tolerance

DEFAULT_TOLERANCE = {
    torch.float64: 1e-6,
    torch.complex128: 1e-6,
    torch.float32: 1e-3,
    torch.complex64: 1e-3,
    torch.float16: 4e-3,
    torch.complex32: 4e-3,
    torch.bfloat16: 2e-2,
}
# How much further from float64 than eager a result may be: against the same element's error,
# against the mean error of elements of like size, and over the whole tensor.
OWN_ERROR_FACTOR, LIKE_ERROR_FACTOR, OVERALL_FACTOR = 2, 8, 3
LIKE_SIZED = 32


def is_exact(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def bounds(dtype: torch.dtype, tolerance: Tolerance) -> tuple[float, float]:
    """Absolute and relative tolerance."""
    if is_exact(dtype):
        return 0.0, 0.0
    default = DEFAULT_TOLERANCE.get(dtype) or torch.finfo(dtype).eps
    atol, rtol = tolerance.atol, tolerance.rtol
    return default if atol is None else atol, default if rtol is None else rtol


def differing(
    actual: torch.Tensor, expected: torch.Tensor, atol: float, rtol: float
) -> torch.Tensor:
    if is_exact(expected.dtype):
        return actual != expected
    return ~torch.isclose(_wide(actual), _wide(expected), rtol=rtol, atol=atol, equal_nan=True)


def unexcused(
    wrong: torch.Tensor,
    actual: torch.Tensor,
    eager: torch.Tensor,
    precise: torch.Tensor,
    atol: float,
    rtol: float,
) -> torch.Tensor:
    """Those of the `wrong` elements that are not about as close to float64 as eager's are."""
    if is_exact(eager.dtype):
        return wrong & (actual != precise)
    # Rounded, so that a value too large for the dtype stands for infinity.
    rounded = precise.to(eager.dtype)
    wrong = wrong & differing(actual, precise, atol, rtol) & differing(actual, rounded, 0, 0)
    actual, eager, precise = _wide(actual), _wide(eager), _wide(precise)
    error, eager_error = (actual - precise).abs(), (eager - precise).abs()
    # Where eager overflowed, or lost every digit on the way, its error is no measure of rounding.
    sound = eager_error.isfinite() & (eager_error <= torch.minimum(eager.abs(), precise.abs()))
    eager_error = eager_error.where(sound, 0)
    overall, eager_overall = error.where(sound, 0).norm(), eager_error.norm()
    if not overall <= OVERALL_FACTOR * eager_overall:
        return wrong
    allowed = torch.maximum(
        OWN_ERROR_FACTOR * eager_error, LIKE_ERROR_FACTOR * _like_error(eager_error, precise.abs())
    )
    return wrong & ~(eager.isfinite() & (error <= allowed + atol))


def statistics(
    name: str, actual: torch.Tensor, expected: torch.Tensor, wrong: torch.Tensor
) -> Statistics:
    signal = _wide(expected)
    deviation = _wide(actual) - signal
    finite = deviation.isfinite()
    if not finite.all():
        deviation, signal = deviation[finite], signal[finite]
    count = max(deviation.numel(), 1)
    noise, power = _number(deviation.norm()), _number(signal.norm())
    first = None
    if wrong.any():
        position = wrong.flatten().byte().argmax()
        first = tuple(map(int, torch.unravel_index(position, wrong.shape))) if wrong.dim() else ()
    return Statistics(
        output=name,
        elements=expected.numel(),
        differing=int(wrong.sum()),
        max_error=_number(deviation.abs().max()) if deviation.numel() else 0.0,
        mean_error=_number(deviation.abs().sum() / count),
        mean_deviation=_number(deviation.sum().real / count),
        l2_norm=noise,
        sqnr=20 * (math.log10(power) - math.log10(noise)) if noise and power else None,
        first_index=first,
        expected=None if first is None else _show(expected[first].item()),
        actual=None if first is None else _show(actual[first].item()),
    )


def _like_error(error: torch.Tensor, size: torch.Tensor) -> torch.Tensor:
    """For each element, the mean error of those nearest to it in size.

    Much larger elements are left out, or their rounding would excuse a bug in a small one.
    """
    sizes, order = size.nan_to_num().flatten().sort()
    count = len(sizes)
    rank = torch.arange(count)
    low = (rank - LIKE_SIZED).clamp(min=0)
    high = torch.minimum(rank + LIKE_SIZED, torch.searchsorted(sizes, 4 * sizes, right=True))
    # The smallest elements, which come from cancellation, have few of their own size.
    high = high.clamp(min=min(LIKE_SIZED // 4, count // 4), max=count)
    totals = torch.cat([error.new_zeros(1), error.flatten()[order].cumsum(0)])
    means = (totals[high] - totals[low]) / (high - low)
    return torch.empty_like(means).index_copy_(0, order, means).view(size.shape)


def _wide(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def _number(x: torch.Tensor) -> float:
    return float(x.nan_to_num())


def _show(value: object) -> str:
    return f"{value:.7g}" if isinstance(value, float | complex) else str(value)
