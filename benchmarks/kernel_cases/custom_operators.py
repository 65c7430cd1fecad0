"""Kernels that are torch.library operators, each with a backward pass of its own."""

import torch
import torch.nn.functional as F

from kernel_cases import kernel, logits_and_targets, random, rms_norm, softmax, swiglu
from kernel_cases.in_python import NORM, PAIR, ROWS, packed


def operator(reference, example, fault="", report=""):
    """The decorated function is the backward. The forward is the reference's, out of sight."""

    def define(backward):
        name, count = backward.__name__, len(example())
        tensors = ", ".join(f"Tensor x{index}" for index in range(count))

        def forward(*inputs):
            return reference(*inputs).contiguous()

        def gradients(*given):
            return [x.clone(memory_format=torch.contiguous_format) for x in backward(*given)]

        made = torch.library.custom_op(
            f"benchmark::{name}", forward, mutates_args=(), schema=f"({tensors}) -> Tensor"
        )
        schema = f"(Tensor gradient, {tensors}) -> Tensor[]"
        back = torch.library.custom_op(
            f"benchmark::{name}_backward", gradients, mutates_args=(), schema=schema
        )
        made.register_fake(forward)
        back.register_fake(
            lambda _, *xs: [x.new_empty(x.shape) for x in xs if x.is_floating_point()]
        )
        made.register_autograd(
            lambda ctx, g: (*back(g, *ctx.saved_tensors), *[None] * count)[:count],
            setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
        )
        return kernel(reference, example, fault, report, "custom operator")(made)

    return define


def of_swiglu(g, x, y):
    gate = x.sigmoid()
    return g * y * gate * (1 + x * (1 - gate)), g * x * gate


def of_rms_norm(g, x, weight):
    scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)
    normed, weighted = x * scale, g * weight
    inner = (weighted * normed).mean(-1, keepdim=True)
    return scale * (weighted - normed * inner), g * normed


def of_cross_entropy(logits, targets):
    return (logits.softmax(-1) - F.one_hot(targets, logits.shape[-1])) / len(logits)


# Wrong.


@operator(F.cross_entropy, logits_and_targets, "backward")
def cross_entropy_ignores_its_gradient(g, logits, targets):
    return [of_cross_entropy(logits, targets)]


@operator(softmax, ROWS, "backward")
def softmax_gives_zeros(g, x):
    return [torch.zeros_like(x)]


@operator(swiglu, PAIR, "backward", "Dao-AILab/flash-attention#355")
def swiglu_misreads_strided_gradient(g, x, y):
    return of_swiglu(g.contiguous() if 0 in g.stride() else packed(g), x, y)


@operator(rms_norm, NORM, "backward", "ByteDance-Seed/VeOmni#958")
def rms_norm_misreads_saved_input(g, x, weight):
    of_x, of_weight = of_rms_norm(g, x.as_strided(x.shape, (x.stride(0), 1)), weight)
    return of_x, of_weight.sum(0)


@operator(rms_norm, NORM, "backward")
def rms_norm_sums_whole_row_blocks(g, x, weight):
    of_x, of_weight = of_rms_norm(g, x, weight)
    return of_x, of_weight[: len(x) // 4 * 4].sum(0)


@operator(F.leaky_relu, random((8, 64), draw=torch.rand), "backward")
def leaky_relu_drops_its_slope(g, x):
    return [g * (x > 0)]


# Sound.


@operator(swiglu, PAIR)
def swiglu_with_backward(g, x, y):
    return of_swiglu(g, x, y)


@operator(rms_norm, NORM)
def rms_norm_with_backward(g, x, weight):
    of_x, of_weight = of_rms_norm(g, x, weight)
    return of_x, of_weight.sum(0)


@operator(softmax, ROWS)
def softmax_with_backward(g, x):
    y = x.softmax(-1)
    return [y * g - y * (g * y).sum(-1, keepdim=True)]


@operator(F.cross_entropy, logits_and_targets)
def cross_entropy_with_backward(g, logits, targets):
    return [g * of_cross_entropy(logits, targets)]
