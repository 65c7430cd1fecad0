"""Kernels for a real GPU, each with a switch that makes it wrong."""

import torch
import triton
import triton.language as tl


@triton.jit
def _total(source, target, count, atomic: tl.constexpr):
    places = tl.program_id(0) * 64 + tl.arange(0, 64)
    part = tl.sum(tl.load(source + places, mask=places < count, other=0.0), axis=0)
    if atomic:
        tl.atomic_add(target, part)
    else:
        tl.store(target, tl.load(target) + part)


def total(x, atomic=True):
    x, result = x.contiguous(), x.new_zeros(())
    _total[(triton.cdiv(x.numel(), 64),)](x, result, x.numel(), atomic)
    return result


def racing_total(x):
    return total(x, atomic=False)


@triton.jit
def _product(left, right, target, precision: tl.constexpr):
    places = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    x, y = tl.load(left + places), tl.load(right + places)
    tl.store(target + places, tl.dot(x, y, input_precision=precision))


def product(x, y, precision="ieee"):
    if not x.shape == y.shape == (32, 32):
        raise ValueError("it takes one tile")
    result = torch.empty(32, 32, device=x.device)
    _product[(1,)](x.contiguous(), y.contiguous(), result, precision)
    return result


def product_in_tf32(x, y):
    return product(x, y, "tf32")
