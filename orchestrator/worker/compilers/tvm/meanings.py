"""What Relax's operators mean, said in PyTorch, so that a module can be evaluated unbuilt.

Those whose result is not unique, such as a sort, are left out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

Meaning = Callable[..., Any]  # takes the call's attributes, and then its arguments

NAMESAKES = (
    "abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor"
    " broadcast_to ceil clip cos cosh erf exp floor floor_divide greater greater_equal isfinite"
    " isinf isnan less less_equal log logical_and logical_not logical_or logical_xor maximum"
    " minimum multiply negative not_equal ones_like outer reshape round rsqrt sigmoid sign sin sinh"
    " sqrt square subtract tan tanh tril triu trunc where zeros_like ones zeros arange"
)
WITHOUT_ATTRIBUTES: dict[str, Meaning] = {
    **{name: getattr(torch, name) for name in NAMESAKES.split()},
    "astype": lambda x: x,  # each result gets the dtype that the module declares
    "divide": lambda x, y: x / y if x.is_floating_point() else x.div(y, rounding_mode="trunc"),
    "equal": torch.eq,
    "floor_mod": torch.remainder,
    "full": lambda shape, x: x.expand(shape),
    "full_like": lambda like, x: x.expand(like.shape),
    "index_tensor": lambda x, indices: x[tuple(indices)],
    "log_add_exp": torch.logaddexp,
    "matmul": torch.matmul,
    "mod": torch.fmod,
    "nn.gelu": functional.gelu,
    "nn.gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "nn.relu": torch.relu,
    "nn.silu": functional.silu,
    "power": torch.pow,
}


class Undefined(Exception):
    """Relax leaves the result open."""


def _within(indices: Any, size: int) -> Any:
    if ((indices < 0) | (indices >= size)).any():
        raise Undefined
    return indices.long()


def _take(a: Any, x: Any, indices: Any) -> Any:
    x, axis = (x.flatten(), 0) if a.axis is None else (x, a.axis % x.dim())
    if a.mode == "wrap":
        indices = indices % x.shape[axis]
    elif a.mode == "clip":
        indices = indices.clamp(0, x.shape[axis] - 1)
    elif a.mode != "fast":
        raise NotImplementedError
    taken = x.index_select(axis, _within(indices, x.shape[axis]).flatten())
    return taken.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _strided_slice(_: Any, x: Any, axes: Any, begin: Any, end: Any, steps: Any = None) -> Any:
    for axis, *bounds in zip(axes, begin, end, steps or [1] * len(axes), strict=True):
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[slice(*bounds)], dtype=int))
    return x


def _expand_dims(a: Any, x: Any) -> Any:
    for axis in sorted(axis % (x.dim() + len(a.axis)) for axis in a.axis):
        x = x.unsqueeze(axis)
    return x


def _pad(a: Any, x: Any) -> Any:
    widths = [n for axis in reversed(range(x.dim())) for n in a.pad_width[2 * axis : 2 * axis + 2]]
    if a.pad_mode == "constant":
        return functional.pad(x, widths, value=a.pad_value)
    while not any(widths[-2:]):
        widths = widths[:-2]
    return functional.pad(x, widths, a.pad_mode)


def _reduction(function: Meaning, **options: Any) -> Meaning:
    def reduce(a: Any, x: Any) -> Any:
        if a.axis == []:
            raise NotImplementedError
        return function(x, dim=a.axis, keepdim=a.keepdims, **options)

    return reduce


def _scan(function: Meaning) -> Meaning:
    def scan(a: Any, x: Any) -> Any:
        if a.exclusive:
            raise NotImplementedError
        return function(x.flatten(), 0) if a.axis is None else function(x, a.axis)

    return scan


def _even(padding: list[int]) -> list[int]:
    """Relax lists all that comes before, and then all that comes after."""
    before = padding[: len(padding) // 2]
    if before * 2 != padding:
        raise NotImplementedError
    return before


def _windows(rank: int) -> dict[str, Meaning]:
    def own(name: str) -> Meaning:
        return getattr(functional, f"{name}{rank}d")

    return {
        f"nn.conv{rank}d": lambda a, x, w: own("conv")(
            x, w, None, a.strides, _even(a.padding), a.dilation, a.groups
        ),
        f"nn.conv{rank}d_transpose": lambda a, x, w: own("conv_transpose")(
            x, w, None, a.strides, _even(a.padding), a.output_padding, a.groups, a.dilation
        ),
        f"nn.avg_pool{rank}d": lambda a, x: own("avg_pool")(
            x, a.pool_size, a.strides, _even(a.padding), a.ceil_mode, a.count_include_pad
        ),
        f"nn.max_pool{rank}d": lambda a, x: own("max_pool")(
            x, a.pool_size, a.strides, _even(a.padding), a.dilation, a.ceil_mode
        ),
        f"nn.adaptive_avg_pool{rank}d": lambda a, x: own("adaptive_avg_pool")(x, a.output_size),
    }


def _batch_norm(a: Any, x: Any, scale: Any, shift: Any, mean: Any, variance: Any) -> Any:
    """In training, the other two results are the running statistics, moved by the momentum."""
    x = x.movedim(a.axis, 1)
    stored = (None, None) if a.training else (mean, variance)
    y = functional.batch_norm(x, *stored, scale, shift, a.training, eps=a.epsilon)
    if a.training:
        rows = x.transpose(0, 1).flatten(1)
        mean = mean.lerp(rows.mean(1), a.momentum)
        variance = variance.lerp(rows.var(1, correction=0), a.momentum)
    return [y.movedim(1, a.axis), mean, variance]


def _resize(a: Any, x: Any, size: Any) -> Any:
    corners = {"half_pixel": False, "align_corners": True}[a.coordinate_transformation_mode]
    mode = {"linear": "bilinear", "cubic": "bicubic"}[a.method]
    return functional.interpolate(x, size, mode=mode, align_corners=corners)


def _grid_sample(a: Any, x: Any, grid: Any) -> Any:
    return functional.grid_sample(x, grid.movedim(1, -1), a.method, a.padding_mode, a.align_corners)


def _ignoring_attributes(function: Meaning) -> Meaning:
    return lambda _, *arguments: function(*arguments)


MEANINGS: dict[str, Meaning] = {
    **{name: _ignoring_attributes(x) for name, x in WITHOUT_ATTRIBUTES.items()},
    **_windows(1),
    **_windows(2),
    **_windows(3),
    "concat": lambda a, xs: torch.cat(xs, a.axis),
    "cumprod": _scan(torch.cumprod),
    "cumsum": _scan(torch.cumsum),
    "expand_dims": _expand_dims,
    "flip": lambda a, x: x.flip(a.axis),
    "gather_elements": lambda a, x, at: x.gather(a.axis, _within(at, x.shape[a.axis])),
    "image.grid_sample": _grid_sample,
    "image.resize2d": _resize,
    "max": _reduction(torch.amax),
    "mean": _reduction(torch.mean),
    "min": _reduction(torch.amin),
    "nn.batch_norm": _batch_norm,
    "nn.group_norm": lambda a, x, *own: functional.group_norm(x, a.num_groups, *own, a.epsilon),
    "nn.layer_norm": lambda a, x, w, b: functional.layer_norm(x, w.shape, w, b, a.epsilon),
    "nn.leakyrelu": lambda a, x: functional.leaky_relu(x, a.alpha),
    "nn.log_softmax": lambda a, x: x.log_softmax(a.axis),
    "nn.pad": _pad,
    "nn.softmax": lambda a, x: x.softmax(a.axis),
    "permute_dims": lambda a, x: x.permute(a.axes or list(reversed(range(x.dim())))),
    "split": lambda a, x: list(x.tensor_split(a.indices_or_sections, a.axis)),
    "squeeze": lambda a, x: x.squeeze() if a.axis is None else x.squeeze(a.axis),
    "stack": lambda a, xs: torch.stack(xs, a.axis),
    "std": _reduction(torch.std, correction=0),
    "strided_slice": _strided_slice,
    "sum": _reduction(torch.sum),
    "take": _take,
    "tile": lambda a, x: x.tile(a.repeats),
    "variance": _reduction(torch.var, correction=0),
}
