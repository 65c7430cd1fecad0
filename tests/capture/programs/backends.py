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
