"""Real CUDA graphs, recorded by hand."""

import torch


def recorded(function, stale=False):
    """With `stale`, it forgets to copy a replay's inputs to where the graph reads them."""
    graph, calls, kept = torch.cuda.CUDAGraph(), [], {}

    def run(*args):
        calls.append(None)
        if len(calls) == 1:
            return function(*args)
        if len(calls) == 2:
            kept["inputs"] = [x.clone() for x in args]
            with torch.cuda.graph(graph):
                kept["output"] = function(*kept["inputs"])
        elif not stale:
            torch._foreach_copy_(kept["inputs"], args)
        graph.replay()
        return kept["output"]

    return run


def compiler(program, stale=False):
    return recorded(program.module(), stale)


def stale_backend(graph, inputs):
    return recorded(graph.forward, stale=True)
