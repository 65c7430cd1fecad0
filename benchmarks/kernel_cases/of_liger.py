"""Real kernels, of the library Liger Kernel, as it is released."""

from functools import partial

import torch
import torch.nn.functional as F
import triton.language as tl
from liger_kernel import ops
from liger_kernel.transformers import functional as liger

# Triton's interpreter has no libdevice, from which these two take their rsqrt.
if not torch.cuda.is_available():
    ops.rms_norm.rsqrt = ops.layer_norm.rsqrt = lambda x: tl.rsqrt(x)

import kernel_cases
from kernel_cases import layer_norm, random, rms_norm, softmax

kernel = partial(kernel_cases.kernel, form="Liger Kernel")
ROWS = random((4, 32))


def probabilities():
    return [torch.randn(4, 32).log_softmax(-1), torch.randn(4, 32).softmax(-1)]


@kernel(rms_norm, random((4, 32), (32,)))
def liger_rms_norm(x, weight):
    return liger.liger_rms_norm(x, weight, 1e-6, in_place=False)


@kernel(layer_norm, random((4, 32), (32,), (32,)))
def liger_layer_norm(x, weight, bias):
    return liger.liger_layer_norm(x, weight, bias, 1e-5)


def rotated(q, k, cos, sin):
    def one(x):
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return torch.cat([one(q), one(k)], 1)


def heads_and_tables():
    angles = torch.randn(1, 4, 8).repeat(1, 1, 2)
    return [torch.randn(2, 2, 4, 16), torch.randn(2, 2, 4, 16), angles.cos(), angles.sin()]


# It may rotate its inputs in place, by design.
@kernel(rotated, heads_and_tables)
def liger_rope(q, k, cos, sin):
    return torch.cat(liger.liger_rope(q.clone(), k.clone(), cos, sin), 1)


@kernel(softmax, ROWS)
def liger_softmax(x):
    return liger.liger_softmax(x)


@kernel(lambda x: x.relu().square(), ROWS)
def liger_relu_squared(x):
    return liger.liger_relu_squared(x)


@kernel(partial(F.kl_div, reduction="batchmean"), probabilities)
def liger_kl_div(x, target):
    return liger.liger_kl_div(x, target, reduction="batchmean")


@kernel(
    lambda p, q: (p - q).abs().sum() / (2 * len(p)),
    lambda: [torch.randn(4, 32).softmax(-1) for _ in "pq"],
)
def liger_tvd(p, q):
    return liger.liger_tvd(p, q, reduction="batchmean")


# It keeps the gradient in the memory of its logits, by design.
@kernel(F.cross_entropy, lambda: [torch.randn(4, 32), torch.randint(32, (4,))])
def liger_cross_entropy(x, target):
    return liger.liger_cross_entropy(x.clone(memory_format=torch.contiguous_format), target)
