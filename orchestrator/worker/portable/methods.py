"""Export each method of a model, and call what a runtime makes of them as the model is called."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

Examples = Mapping[str, tuple[Any, Any]]  # by method: a call, and its dynamic shapes


def export_methods(model: Any, examples: Examples, strict: bool = False) -> dict[str, Any]:
    return {
        name: torch.export.export(
            model.only(name),
            *pytree.tree_map_only(torch.Tensor, torch.Tensor.contiguous, tuple(call)),
            dynamic_shapes=shapes,
            strict=strict,
        )
        for name, (call, shapes) in examples.items()
    }


def caller(loaded: Any, exported: Mapping[str, Any], examples: Examples) -> Callable[..., Any]:
    """Loading a method sets the shared state to its first value, so all are loaded here."""
    methods = {name: loaded.load_method(name) for name in exported}
    written = {name: _inputs_written_by(program) for name, program in exported.items()}

    def compiled(name: str, /, *args: Any, **kwargs: Any) -> Any:
        given = pytree.tree_leaves((args, [kwargs[key] for key in examples[name][0].kwargs]))
        outputs = methods[name].execute(pytree.tree_map_only(torch.Tensor, _packed, given))
        structure = exported[name].call_spec.out_spec
        if len(outputs) == len(written[name]) + structure.num_leaves:
            for index in written[name]:  # these come first
                given[index].detach().copy_(outputs.pop(0))
        return structure.unflatten(outputs) if len(outputs) == structure.num_leaves else outputs

    vars(compiled)["program"] = loaded  # whose bytes the methods read as they run
    return compiled


def _inputs_written_by(program: Any) -> list[int]:
    signature = program.run_decompositions({}).graph_signature
    return [signature.user_inputs.index(x) for x in signature.user_inputs_to_mutate.values()]


def _packed(x: torch.Tensor) -> torch.Tensor:
    return x.detach().clone(memory_format=torch.contiguous_format)
