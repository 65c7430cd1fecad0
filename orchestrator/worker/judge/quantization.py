"""Put a quantized graph's last quantizations one step off, to learn what a step is worth."""

from __future__ import annotations

from typing import Any

import torch

SIGNS = (1, -1, 0)  # 0: each element its own, since a softmax would swallow a common shift


def is_quantized(module: Any) -> bool:
    nodes = module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ()
    return any(map(_ends_a_fixed_quantization, nodes))


def one_step_off(module: Any, sign: int) -> Any:
    """Changes the module."""
    feeds_quantization = set()
    for node in reversed(list(module.graph.nodes)):
        later = [user for user in node.users if user not in feeds_quantization]
        if _is(node, "quantize_per_tensor") or not (later or node.op == "output"):
            feeds_quantization.add(node)
        elif _ends_a_fixed_quantization(node):
            with module.graph.inserting_after(node):
                moved = module.graph.call_function(_shifted, (node, node.args[1], sign))
            for user in later:
                user.replace_input_with(node, moved)
    module.recompile()
    return module


def _ends_a_fixed_quantization(node: Any) -> bool:
    return _is(node, "dequantize_per_tensor.default") and _is(node.args[0], "quantize_per_tensor")


def _is(node: Any, name: str) -> bool:
    return f"quantized_decomposed.{name}" in str(node.target)


def _shifted(x: torch.Tensor, scale: float, sign: int) -> torch.Tensor:
    signs = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).sign().to(x)
    return x + scale * (sign or signs)
