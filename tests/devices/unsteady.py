"""Kernels and compilers that behave on a CPU as atomics, races and CUDA graphs do on a GPU."""

import random

import torch

chance = random.SystemRandom()


def scattered(index, x, loses=0.0):
    """Adds rows in any order, in their own dtype. `loses`: how often a call drops one."""
    order = chance.sample(range(len(x)), len(x))
    total = x.new_zeros(4, *x.shape[1:])
    for row in order[chance.random() < loses :]:
        total[index[row]] += x[row]
    return total


def atomics(program, loses=0.0):
    module = program.module()
    for node in module.graph.find_nodes(
        op="call_function", target=torch.ops.aten.index_add.default
    ):

        def index_add(start, _, index, x):
            return start + scattered(index.tolist(), x, loses)

        node.target = index_add
    module.recompile()
    return module


class Replaying:
    """It warms up, records, and then replays into the same outputs from its own inputs.

    With `stale`, a replay reads the memory that the recorded call's last input lay in.
    """

    def __init__(self, function, stale=False, warm_ups=1):
        self.function, self.stale, self.warm_ups = function, stale, warm_ups
        self.calls, self.recorded = {}, {}

    def __call__(self, *args):
        key = tuple(getattr(x, "shape", x) for x in args)
        self.calls[key] = self.calls.get(key, 0) + 1
        if self.calls[key] <= self.warm_ups:
            return self.function(*args)
        if key not in self.recorded:
            self.recorded[key] = args, self.function(*args)
            return self.recorded[key][1]
        then, output = self.recorded[key]
        new = self.function(*args[:-1], then[-1] if self.stale else args[-1])
        torch.utils._pytree.tree_map(torch.Tensor.copy_, output, new)
        return output


def cuda_graphs(program, stale=False, warm_ups=1, needs=""):
    return Replaying(program.module(), stale and needs in str(program), warm_ups)
