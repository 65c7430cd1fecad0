"""Compilers that multiply as tensor cores do, on a CPU: the factors lose their last bits."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
FACTORS = {
    aten.mm: (0, 1),
    aten.bmm: (0, 1),
    aten.addmm: (1, 2),
    aten.convolution: (0, 1),
    aten.convolution_backward: (0, 1, 2),
}


def shortened(x, bits=10, cuts=False):
    """cuBLAS rounds to the nearest, and Triton cuts off."""
    unit = 2 ** (23 - bits)
    return ((x.view(torch.int32) + (0 if cuts else unit // 2)) & -unit).view(torch.float32)


class TensorCores(TorchDispatchMode):
    def __init__(self, bits=10, cuts=False):
        super().__init__()
        self.bits, self.cuts = bits, cuts

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        args = list(args)
        for place in FACTORS.get(func.overloadpacket, ()):
            if args[place].dtype == torch.float32:
                args[place] = shortened(args[place], self.bits, self.cuts)
        return func(*args, **kwargs or {})


def compiler(program, bits=10, cuts=False, scale=1.0, sets=""):
    exec(sets)
    module = program.module()

    def run(*args):
        with TensorCores(bits, cuts):
            return module(*args) * scale

    return run


def backend(graph, inputs, scale=1.0):
    """For torch.compile. The backward pass runs on tensor cores too."""
    from torch._dynamo.backends.common import aot_autograd

    def on_cores(module, _):
        def run(args):
            with TensorCores(cuts=True):
                return [y if y is None else y * scale for y in module(*args)]

        run._boxed_call = True
        return run

    return aot_autograd(fw_compiler=on_cores)(graph, inputs)
