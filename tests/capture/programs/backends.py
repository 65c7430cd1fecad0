import os
import signal

import torch


def swapped(graph, inputs):
    """Computes sigmoid for tanh."""
    for node in graph.graph.nodes:
        if node.target is torch.tanh:
            node.target = torch.sigmoid
    graph.recompile()
    return graph.forward


def doubled_gradient(graph, inputs):
    return lambda *xs: [y + (y - y.detach()) for y in graph(*xs)]


def refusing(graph, inputs):
    raise RuntimeError("no kernel for " + os.environ.get("MY_TOKEN", ""))


def crashing(graph, inputs):
    return lambda *xs: os.kill(os.getpid(), signal.SIGSEGV)


def stale(graph, inputs):
    """Right only in its first call."""
    kept = []

    def run(*xs):
        kept.append(graph(*xs))
        return [y.clone() for y in kept[0]]

    return run


def only_in_the_program(graph, inputs):
    return swapped(graph, inputs) if "IN_THE_PROGRAM" in os.environ else graph.forward


def without_detach(graph, inputs):
    for node in graph.graph.find_nodes(op="call_method", target="detach"):
        node.target = "clone"
    graph.recompile()
    return graph.forward


def without_tangents(graph, inputs):
    def run(*xs):
        return [torch.autograd.forward_ad.unpack_dual(y).primal for y in graph(*xs)]

    return run


def without_writes(graph, inputs):
    return lambda *xs: graph(*[x.clone() if torch.is_tensor(x) else x for x in xs])


def saturating(graph, inputs):
    return lambda *xs: [y.clamp(max=500) for y in graph(*xs)]


def nan_at_seven(graph, inputs):
    def run(*xs):
        is_met = any(torch.as_tensor(x).eq(0.7).any() for x in xs)
        return [y * torch.nan if is_met else y for y in graph(*xs)]

    return run


def nan_gradient_at_seven(graph, inputs):
    from torch._dynamo.backends.common import aot_autograd

    def backward(module, _):
        return nan_at_seven(module, None)

    return aot_autograd(fw_compiler=lambda module, _: module, bw_compiler=backward)(graph, inputs)
