"""How a right compiler's result may differ from eager's, operator by operator."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch


def _names(text: str) -> re.Pattern[str]:
    return re.compile("|".join(text.split()))


# These move, pick or make values, and compute none.
EXACT = _names(
    r"""(new_)?(empty|zeros|ones|full|rand|randn|randint)(_like|_strided)? eye scalar_tensor fill
    zero set resize(_as)? bernoulli uniform normal efficientzerotensor lift_fresh(_copy)? clone
    \w*copy unsafe_view unsafe_split\w* reshape_alias cat stack repeat\w* flip roll rot90 tri[lu]
    \w*pad_nd (reflection|replication)_pad\dd pixel_\w*shuffle channel_shuffle diag_embed im2col
    (unsafe_)?(masked_)?index index_(select|fill) gather take embedding (\w+_)?scatter
    masked_(fill|select) where abs neg sign sgn copysign relu threshold(_backward)? hardshrink
    hardtanh(_backward)? clamp\w* f?(max|min)(imum)? a(min|max|minmax) cum(min|max) (nan)?median
    \w*max_(un)?pool\dd(_with_indices)? upsample_nearest(_exact)?\dd floor ceil round trunc frac
    nan_to_num nextafter heaviside (select|slice|diagonal)_backward \w*unique\w* nonzero\w* conj\w*
    local_scalar_dense assert\w* dequantize\w* choose_qparams\w* to_(sparse|dense)\w* histc
    searchsorted bucketize eq ne [lg][te] is\w+ logical_\w+ bitwise_\w+ all any equal"""
)
# On whole numbers that are small enough, these are exact in any order.
ARITHMETIC = _names(
    r"""add r?sub mul sum cumsum (add|badd)?b?mm mv dot convolution arange floor_divide fmod
    remainder index_(add|put\w*) scatter_add"""
)
# Pointwise, but of several steps that may cancel or jump.
COMPOUND = _names(r"addc(mul|div) lerp fmod remainder floor_divide \w+_backward \w+_loss")
# Kernels get these right to the last places of 1, and not of a result that is far smaller.
APPROXIMATED = _names(
    r"""a?(sin|cos|tan)h? sinc erfc? expm1 log(1p|2|10|it|addexp2?|cumsumexp|_softmax)? xlogy
    (gelu|mish|[cs]?elu|softplus|hardswish|hardsigmoid|log_sigmoid)(_forward|_backward)?
    (lgamma|digamma|igammac?) special_\w+ linspace binary_cross_entropy\w*"""
)
PRODUCTS = _names(r"(add|badd)?b?mm (add)?mv v?dot \w*convolution")
REDUCTIONS = _names(r"(nan)?sum mean trace \w*avg_pool\dd")
RESAMPLING = _names(r"upsample\w+ grid_sampler\w+")
MOST_BACKWARD_TERMS = 10_000
WITHIN_ONE = _names(r"sin cos tanh erf (hard)?sigmoid (safe_)?softmax")
# Those that may round their factors, as to TF32: the setting that allows it, and which arguments.
FACTORS = {
    _names(r"b?mm mv v?dot matmul linear grouped_mm tensordot"): ("matmul", slice(2)),
    _names(r"(add|badd)b?mm(_activation)? addmv"): ("matmul", slice(1, 3)),
    _names(r"(cdist_forward|euclidean_dist|affine_grid_generator)"): ("matmul", slice(2)),
    _names(r"scaled_dot_product\w*_backward\w*"): ("matmul", slice(4)),
    _names(r"scaled_dot_product\w* (tri|bi)linear einsum"): ("matmul", slice(3)),
    _names(r"native_multi_head_attention transformer_encoder_layer_fwd"): ("matmul", slice(None)),
    _names(r"\w*convolution conv(_transpose)?\dd"): ("conv", slice(2)),
    _names(r"convolution_backward"): ("conv", slice(3)),
    _names(r"(cudnn|miopen|mkldnn)_rnn\w* lstm gru rnn_(tanh|relu)"): ("rnn", slice(None)),
}
# On a GPU these add with atomics: in any order, and each step rounded to the result's dtype.
SCATTERED_SUMS = _names(r"index_add scatter_add (unsafe_)?index_put(_impl)?")


@dataclass(frozen=True)
class Rule:
    name: str
    exact: bool
    arithmetic: bool
    pointwise: bool
    moves_operands: bool  # to stand for the roundings inside it
    approximated: bool
    within_one: bool
    is_product: bool
    factors: tuple[str, slice] | None
    is_scattered_sum: bool
    written: tuple[str | int, ...]  # the names and positions of the arguments that it writes to


@cache
def rule_of(func: Any) -> Rule:
    name = func.overloadpacket.__name__.strip("_").removeprefix("foreach_")
    approximated = bool(APPROXIMATED.fullmatch(name))
    pointwise = torch.Tag.pointwise in func.tags or "foreach" in func.__name__
    is_view = func.is_view or torch.Tag.inplace_view in func.tags
    arguments = enumerate(func._schema.arguments)
    written = [(i, x.name) for i, x in arguments if x.alias_info and x.alias_info.is_write]
    return Rule(
        name,
        exact=is_view or bool(EXACT.fullmatch(name)),
        arithmetic=bool(ARITHMETIC.fullmatch(name)),
        pointwise=pointwise,
        moves_operands=not pointwise or bool(COMPOUND.fullmatch(name)),
        approximated=approximated,
        within_one=bool(WITHIN_ONE.fullmatch(name)),
        is_product=bool(PRODUCTS.fullmatch(name)),
        factors=next((x for names, x in FACTORS.items() if names.fullmatch(name)), None),
        is_scattered_sum=bool(SCATTERED_SUMS.fullmatch(name)),
        written=tuple(key for pair in written for key in pair),
    )


def terms(rule: Rule, func: Any, args: Any, kwargs: Any, operands: list[torch.Tensor]) -> int:
    """About how many values are added up for one result. The error grows as its root."""
    if rule.pointwise or not operands:
        return 1
    first, longest = operands[0], max((n for x in operands for n in x.shape), default=1)
    if rule.is_product and "convolution" in rule.name:
        return int(args[1].numel() // max(1, min(args[1].shape[:2])))
    if rule.is_product:
        return int(operands[-2:][0].shape[-1])
    if REDUCTIONS.fullmatch(rule.name) and not rule.written:
        return int(first.numel() // max(1, func(*args, **kwargs).numel()))
    if RESAMPLING.fullmatch(rule.name):
        # A coordinate is rounded at the size of the image.
        return int(max(first.shape[2:]) ** 2)
    if "backward" in rule.name:
        return int(max(longest, min(first.numel(), MOST_BACKWARD_TERMS)))
    return int(longest)
