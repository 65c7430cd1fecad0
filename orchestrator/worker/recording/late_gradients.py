"""Notice the first NaN or infinity among the gradients of a graph in a call that nobody chose.

The next call would tell nothing: its weights are NaN by then, and eager agrees.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from orchestrator.worker.recording import private
from orchestrator.worker.recording.backward import UNNAMED, Gradients, Pass, source_of

# Makes the pass, given the names of what a gradient may flow to.
PassOf = Callable[[dict[object, str]], Pass]


def can_watch(outputs: Any) -> bool:
    """Only where one node is the graph's whole backward pass, as AOTAutograd makes it."""
    found = list(_differentiable(outputs).values()) if isinstance(outputs, tuple | list) else []
    node: Any = found[0].grad_fn if found else None
    # Asking a GPU for a value would make the program wait for it.
    is_one = all(x.grad_fn is node and x.is_cpu for x in found)
    return bool(node and is_one and node.name() == private.COMPILED_BACKWARD)


def _differentiable(outputs: Any) -> dict[int, torch.Tensor]:
    return {i: x for i, x in enumerate(outputs) if type(x) is torch.Tensor and x.grad_fn}


def watch(outputs: Any, found: Callable[[PassOf], None]) -> None:
    tensors = _differentiable(outputs)
    node: Any = next(iter(tensors.values())).grad_fn
    names, waiting = {x.output_nr: f"output {i}" for i, x in tensors.items()}, [found]

    def look(outgoing: Gradients, incoming: Gradients) -> None:
        def as_pass(sources: dict[object, str]) -> Pass:
            done, edges = Pass(), torch._C._current_autograd_node().next_functions
            done.incoming = {x: y for i, x in names.items() if (y := incoming[i]) is not None}
            for (after, place), gradient in zip(edges, outgoing, strict=False):
                if gradient is not None and (name := source_of(after, place, sources)):
                    done.outgoing[name] = gradient
            done.unasked = set(sources.values()) - done.outgoing.keys()
            done.obstacle = UNNAMED if UNNAMED in done.outgoing else None
            return done

        while waiting:  # the call is let go of here, before the program's graph is
            tell = waiting.pop()
            if not _are_finite(outgoing) and _are_finite(incoming):
                tell(as_pass)

    with private.uncounted_hooks():
        node.register_hook(private.untraced(look))


def _are_finite(gradients: Gradients) -> bool:
    with private.unnoticed():
        plain: list[Any] = [x for x in gradients if type(x) is torch.Tensor]
        plain = [x for x in plain if x.is_cpu and not x.is_sparse]
        try:
            return not plain or bool(torch.stack(torch._foreach_norm(plain)).isfinite().all())
        except RuntimeError:  # under vmap, or of a dtype without a norm
            return True
