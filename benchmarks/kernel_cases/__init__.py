"""Kernels with their references and one example each. Importing a module here adds its own."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Kernel:
    name: str
    function: Callable
    reference: Callable
    example: Callable[[], list]
    form: str
    fault: str = ""  # the kind of fault. Empty for a sound kernel
    report: str = ""  # a public report of such a fault


KERNELS: list[Kernel] = []


def random(*shapes, dtype=torch.float32, draw=torch.randn):
    return lambda: [draw(shape).to(dtype) for shape in shapes]


def kernel(reference, example, fault="", report="", form="Python", name=None):
    def add(function):
        own = name or getattr(function, "_name", None) or function.__name__
        KERNELS.append(Kernel(own, function, reference, example, form, fault, report))
        return function

    return add


def rms_norm(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def layer_norm(x, weight, bias):
    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias)


def softmax(x):
    return x.softmax(-1)


def swiglu(x, y):
    return torch.nn.functional.silu(x) * y


def gelu(x):
    return torch.nn.functional.gelu(x, approximate="tanh")


def row_sum(x):
    return x.sum(-1)


def row_max(x):
    return x.amax(-1)


def attention(q, k, v):
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


def logits_and_targets():
    return [torch.randn(8, 32), torch.randint(32, (8,))]
