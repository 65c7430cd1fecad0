"""A quantized graph with some layers put back in float, without calibrating again.

It comes close to what the quantizer would make, which is enough to choose layers by.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch

from orchestrator.worker.accuracy import graphs
from orchestrator.worker.accuracy.graphs import Node
from orchestrator.worker.portable.accuracy_modules import modules_of

FLOAT = "float_model"


def quantized_layers(quantized: Any) -> list[str]:
    """The modules whose own operators the quantizer chose, in order."""
    chosen = (x for x in quantized.graph.nodes if _annotation(x) and not _follows_its_input(x))
    return list(dict.fromkeys(modules_of(node)[-1] for node in chosen))


def annotated_layers(quantized: Any) -> list[str]:
    """With those that are only quantized if their input is."""
    return list(dict.fromkeys(modules_of(x)[-1] for x in quantized.graph.nodes if _annotation(x)))


def mixed(quantized: Any, graph: Any, in_float: Callable[[Node], bool]) -> Any:
    """`graph` is the float one."""
    module = copy.deepcopy(quantized)
    setattr(module, FLOAT, graph)
    nodes, floats = graphs.by_name(module), graphs.by_name(graph)

    def is_quantized(node: Node) -> bool:
        if _annotation(node) and _follows_its_input(node):
            return gives_integers(_source(node.args[0]))
        return bool(_annotation(node)) and not in_float(node)

    def gives_integers(node: Node) -> bool:
        return is_quantized(node) and _annotation(node).output_qspec is not None

    staying = {node: gives_integers(node) for node in nodes.values() if is_quantized(node)}
    for node in nodes.values():
        if node not in staying:
            for given in filter(graphs.dequantizes, node.all_input_nodes):
                if (source := _source(given)) is not given and not staying.get(source):
                    node.replace_input_with(given, source)
    for node in nodes.values():
        if node not in staying and node.name in floats and any(map(_is_weight, node.args)):
            _restore_weights(node, floats[node.name], nodes)
    for node in reversed(nodes.values()):
        if (graphs.quantizes(node) or graphs.dequantizes(node)) and not node.users:
            module.graph.erase_node(node)
    module.recompile()
    return module


def _restore_weights(node: Node, original: Node, nodes: dict[str, Node]) -> None:
    graph = node.graph

    def copied(operator: Node, given: tuple[Any, ...]) -> Node:
        args = list(operator.args)
        for index, arg in enumerate(args):
            if isinstance(arg, torch.fx.Node) and arg.op == "get_attr":
                args[index] = graph.create_node("get_attr", f"{FLOAT}.{arg.target}")
            elif isinstance(arg, torch.fx.Node | list | tuple):
                args[index] = given[index]
        return graph.call_function(operator.target, tuple(args), operator.kwargs)

    with graph.inserting_before(node):
        new = copied(original, node.args)
        if norm := graphs.folded_norm(original, nodes):
            new = copied(norm, (new,))
    node.replace_all_uses_with(new)
    graph.erase_node(node)


def _source(node: Any) -> Any:
    """The float value that a dequantization stands for. A weight's is gone."""
    if graphs.dequantizes(node) and graphs.quantizes(node.args[0]):
        return node.args[0].args[0]
    return node


def _is_weight(arg: Any) -> bool:
    return graphs.dequantizes(arg) and arg.args[0].op == "get_attr"


def _annotation(node: Node) -> Any:
    found = node.meta.get("quantization_annotation") if node.op == "call_function" else None
    return found if found and (found.input_qspec_map or found.output_qspec) else None


def _follows_its_input(node: Node) -> bool:
    """As a view or a pooling does, which shares its input's scale."""
    specs = _annotation(node).input_qspec_map.values()
    return all(hasattr(spec, "edge_or_node") for spec in specs)
