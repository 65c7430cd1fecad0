"""TorchScript as a compiler of three stages. Each takes what the one before it returned."""

import io

import torch


def trace(program):
    inputs, keywords = program.example_inputs
    if keywords:
        raise NotImplementedError("torch.jit.trace takes no keywords beside other inputs")
    return _with_text(torch.jit.trace(program.module(), inputs, strict=False, check_trace=False))


def freeze(module, fold_weights=True):
    return _with_text(torch.jit.freeze(module.eval(), optimize_numerics=fold_weights))


def load(module):
    """From its bytes, as a server would."""
    file = io.BytesIO()
    torch.jit.save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def _with_text(module):
    """What checks and dumps look at."""
    module.as_text = lambda: str(module.inlined_graph)
    return module


STAGES = [trace, freeze, load]
