"""Read the higher-order operators of an FX graph. Their bodies become closures."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

from orchestrator.worker.programs import control_flow
from orchestrator.worker.programs.program import Body, Ref

WITHOUT_MASK = 1 << 30  # the block size that flex_attention gives itself


class Graph(Protocol):
    def read(self, module: Any, arguments: list[Any]) -> Any:
        """Adds the module's operators, and returns its outputs."""

    def body(self, module: Any, parameters: list[str], closed_over: Any) -> Body: ...

    def add(self, node: Any, target: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Ref: ...


def read(graph: Graph, node: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = node.target.__name__
    if name in WRAPPERS:
        module, arguments = WRAPPERS[name](*args)
        return graph.read(module, list(arguments))
    if name not in READERS:
        raise NotImplementedError(f"a graph with {name} cannot be cut")
    # The bodies themselves show what they change.
    kwargs = {key: value for key, value in kwargs.items() if key != "mutated_arg_indices"}
    return READERS[name](graph, node, *args, **kwargs)


def _cond(graph: Graph, node: Any, predicate: Any, true: Any, false: Any, operands: Any) -> Any:
    branches = [graph.body(module, [], operands) for module in (true, false)]
    return _results(graph.add(node, control_flow.COND, (predicate, *branches), {}), branches[0])


def _while_loop(graph: Graph, node: Any, test: Any, step: Any, carried: Any, more: Any) -> Any:
    bodies = [graph.body(module, ["carry"] * len(carried), more) for module in (test, step)]
    loop = graph.add(node, control_flow.WHILE_LOOP, (*bodies, list(carried), []), {})
    return _results(loop, bodies[1])


def _scan(
    graph: Graph, node: Any, step: Any, carried: Any, rows: Any, additional_inputs: Any
) -> Any:
    body = graph.body(step, ["carry"] * len(carried) + ["row"] * len(rows), additional_inputs)
    target = control_flow.SCAN if carried else control_flow.MAP
    return _results(graph.add(node, target, (body, list(carried), list(rows)), {}), body)


def _map(graph: Graph, node: Any, step: Any, rows: Any, more: Any) -> Any:
    return _scan(graph, node, step, [], rows, more)


def _checkpoint(graph: Graph, node: Any, module: Any, *operands: Any, **options: Any) -> Any:
    body = graph.body(module, [], operands)
    kwargs = {"use_reentrant": True} if options.get("use_reentrant") else {}
    return _results(graph.add(node, control_flow.CHECKPOINT, (body,), kwargs), body)


def _region(graph: Graph, node: Any, module: Any, _name: Any, *operands: Any) -> Any:
    body = graph.body(module, [], operands)
    return _results(graph.add(node, control_flow.REGION, (body,), {}), body)


def _flex_attention(graph: Graph, node: Any, *args: Any) -> Any:
    score_mod, block_mask, scale, _, score_operands, mask_operands = args[3:]
    query, key = (x.meta.get("val", x.meta.get("example_value")) for x in node.args[:2])
    used = {user.args[1] for user in node.users if user.users}
    if 2 in used:
        raise NotImplementedError("a graph with the largest scores of flex_attention cannot be cut")
    place = ["batch", "head", "q_index", "kv_index"]
    options: dict[str, Any] = {}
    if (score := graph.body(score_mod, ["score", *place], score_operands)).ops:
        options["score_mod"] = score
    if block_mask[-2] != WITHOUT_MASK:
        options["mask_mod"] = graph.body(block_mask[-1], place, mask_operands)
    if scale != 1 / math.sqrt(query.size(-1)):
        options["scale"] = scale
    if query.size(1) != key.size(1):
        options["enable_gqa"] = True
    if 1 in used:
        options["return_lse"] = True
    name = graph.add(node, control_flow.FLEX_ATTENTION, args[:3], options).name
    # The operator gives logarithms to base 2, and the public function natural ones.
    sums = None
    if 1 in used:
        sums = graph.add(node, "aten.div.Tensor", (Ref(name, (1,)), control_flow.LN_2), {})
    return [Ref(name, (0,)), sums, None]


def _results(op: Ref, body: Body) -> list[Ref]:
    return [Ref(op.name, (index,)) for index in range(len(body.outputs))]


READERS: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
    "tag_activation_checkpoint": _checkpoint,
    "wrap_activation_checkpoint": _checkpoint,
    "invoke_subgraph": _region,
    "flex_attention": _flex_attention,
}
# These only say something about their body, which is read in their place: it, and its arguments.
WRAPPERS: dict[str, Callable[..., tuple[Any, Any]]] = {
    "wrap": lambda body, *arguments: (body, arguments),
    "wrap_with_set_grad_enabled": lambda _, body, *arguments: (body, arguments),
    "wrap_with_autocast": lambda *args: (args[4], args[5:]),
    "hints_wrapper": lambda body, arguments, *_: (body, arguments),
    "strict_mode": lambda body, arguments: (body, arguments),
}
