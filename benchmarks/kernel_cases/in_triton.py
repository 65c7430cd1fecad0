"""Triton kernels. Without a GPU they need TRITON_INTERPRET=1."""

from functools import partial

import torch
import triton
import triton.language as tl

import kernel_cases
from kernel_cases import random, softmax
from kernel_cases.in_python import ROWS

kernel = partial(kernel_cases.kernel, form="Triton")
VECTOR = random((512,))


@triton.jit
def square_relu(x, out, count, MASKED: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = at < count if MASKED else at >= 0
    value = tl.maximum(tl.load(x + at, mask=mask), 0.0)
    tl.store(out + at, value * value, mask=mask)


@triton.jit
def row_softmax(x, out, stride, columns, OTHER: tl.constexpr, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    value = tl.load(x + row * stride + at, mask=at < columns, other=OTHER)
    powers = tl.exp(value - tl.max(value, 0))
    tl.store(out + row * columns + at, powers / tl.sum(powers, 0), mask=at < columns)


@triton.jit
def add_blocks(x, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + at, mask=at < count, other=0.0), 0))


def squared(x, masked=True):
    x, out = x.contiguous(), x.new_empty(x.shape)
    square_relu[(triton.cdiv(x.numel(), 256),)](x, out, x.numel(), masked, 256)
    return out


def softened(x, other=-float("inf"), block=None):
    out, columns = x.new_empty(x.shape), x.shape[1]
    block = block or triton.next_power_of_2(columns)
    row_softmax[(len(x),)](x, out, x.stride(0), columns, other, block)
    return out


def summed(x, out):
    add_blocks[(triton.cdiv(x.numel(), 256),)](x.contiguous(), out, x.numel(), 256)
    return out


def relu_squared(x):
    return x.relu().square()


# Wrong.


@kernel(relu_squared, VECTOR, "memory", "fla-org/flash-linear-attention#1103")
def tail_has_no_mask(x):
    return squared(x, masked=False)


@kernel(torch.sum, random((256,)), "memory", "ByteDance-Seed/Triton-distributed#182")
def blocks_add_to_empty_memory(x):
    return summed(x, x.new_empty(()) if x.numel() > 256 else x.new_zeros(()))


@kernel(softmax, ROWS, "size", "flagos-ai/FlagGems#951")
def softmax_pads_with_zeros(x):
    return softened(x.contiguous(), other=0.0)


@kernel(softmax, ROWS, "size")
def softmax_of_a_fixed_block(x):
    return softened(x.contiguous(), block=1024)


@kernel(softmax, ROWS, "layout", "pytorch/executorch#22193")
def softmax_without_column_stride(x):
    return softened(x)


# Sound.


@kernel(relu_squared, VECTOR)
def tail_has_a_mask(x):
    return squared(x)


@kernel(softmax, ROWS)
def softmax_of_rows(x):
    return softened(x if x.stride(1) == 1 else x.contiguous())


@kernel(torch.sum, VECTOR)
def sum_by_atomics(x):
    return summed(x, x.new_zeros(()))
