"""Read and rewire exported graphs, float or quantized the PT2E way."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.worker.portable.accuracy_modules import ROOT, modules_of

Node = Any


def quantizes(node: Any) -> bool:
    return _name(node).startswith("quantize_")


def dequantizes(node: Any) -> bool:
    return _name(node).startswith("dequantize_")


def by_name(module: Any) -> dict[str, Node]:
    """Quantizing keeps the names of a graph's operators."""
    return {node.name: node for node in module.graph.nodes}


def layer_ends(module: Any, among: dict[str, Node]) -> dict[str, Node]:
    """For each module with operators of its own, in order, the last that gives a float tensor."""
    ends: dict[str, Node] = {}
    owners = set()
    for node in module.graph.nodes:
        value = node.meta.get("val")
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        is_kept = getattr(among.get(node.name), "target", None) == node.target
        if node.op == "call_function" and is_float and is_kept:
            owners.add(modules_of(node)[-1])
            for name in dict.fromkeys([*reversed(modules_of(node)), ROOT]):
                ends.pop(name, None)
                ends[name] = node
    return {name: node for name, node in ends.items() if name in owners}


def folded_norm(node: Node, quantized: dict[str, Node]) -> Node | None:
    """The batch norm after this float operator, if quantizing has folded it in."""
    norms = [x for x in node.users if "batch_norm" in _name(x) and x.name not in quantized]
    return norms[0] if norms and node.name in quantized else None


def as_passed_on(node: Node) -> Node:
    """Where this operator's value is read from: behind its quantization, if all users share one."""
    users = [user for user in node.users if not _name(user).startswith("choose_qparams")]
    is_static = len(users) == len(node.users)
    if is_static and len(users) == 1 and quantizes(users[0]):
        return next(iter(users[0].users))
    return node


def is_inside_a_kernel(node: Node) -> bool:
    """As a convolution is whose ReLU comes before the quantization. No runtime has its value."""
    if len(node.users) != 1 or as_passed_on(node) is not node:
        return False
    (user,) = node.users
    is_clamp = _name(user).startswith(("relu", "hardtanh", "clamp"))
    return is_clamp and as_passed_on(user) is not user


def tapped(module: Any, names: list[str]) -> Any:
    """A copy that takes the same inputs, and returns the values of these nodes."""
    module = copy.deepcopy(module)
    graph, nodes, taps = module.graph, by_name(module), []
    for node in map(nodes.__getitem__, names):
        with graph.inserting_after(node):
            if dequantizes(node):
                # A delegate wants a dequantization of its own for each user.
                taps.append(graph.node_copy(node))
            else:
                # A later operator may write in place.
                taps.append(graph.call_function(torch.ops.aten.clone.default, (node,)))
    (output,) = graph.find_nodes(op="output")
    output.args = (tuple(taps),)
    info = graph._codegen.pytree_info
    graph._codegen.pytree_info = info._replace(out_spec=pytree.tree_structure(taps))
    module.recompile()
    return module


def _name(node: Any) -> str:
    is_call = isinstance(node, torch.fx.Node) and node.op == "call_function"
    return getattr(node.target, "__name__", "") if is_call else ""
