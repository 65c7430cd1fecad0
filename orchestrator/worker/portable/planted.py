"""A bug planted on the compiler's side. It fires only where the graph in hand has the operator."""

from __future__ import annotations

import ctypes
import operator
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx
from torch.utils._pytree import tree_map

aten = torch.ops.aten
ANY_SIZE = 2  # for one that is ragged, or depends on data


class PlantedError(RuntimeError):
    pass


@dataclass
class PlantedFault:
    fault: str | None  # None only counts the sites
    op: str
    delay: float = 0.0  # of a slowdown, in seconds at each site
    sites: int = 0

    def in_program(self, program: Any) -> Any:
        """Plant the fault in an exported program, on its way into the compiler."""
        if not hasattr(program, "graph_signature"):
            return program
        nodes = [node for part in _graph_modules(program.graph_module) for node in part.graph.nodes]
        with program.graph_module._set_replace_hook(program.graph_signature.get_replace_hook()):
            self._plant(list(filter(self._is_mine, nodes)), program.graph_module)
        return program

    def in_backend(self, backend: Callable[..., Any]) -> Callable[..., Any]:
        """Plant the fault in every graph that Dynamo gives to a torch.compile backend."""

        def faulty_backend(module: Any, inputs: list[Any]) -> Callable[..., Any]:
            sites = self._dynamo_sites(module, inputs)
            for body in _graph_modules(module)[1:]:
                sites += self._dynamo_sites(
                    body, list(map(_blank, body.graph.find_nodes(op="placeholder")))
                )
            self._plant(sites, module)
            compiled = backend(module, inputs)
            return self.at_run_time(compiled, len(sites)) if sites else compiled

        return faulty_backend

    def at_run_time(self, compiled: Callable[..., Any], sites: int = 0) -> Callable[..., Any]:
        delay = self.delay * (sites or self.sites)

        def run(*args: Any, **kwargs: Any) -> Any:
            if self.fault == "runtime_error":
                raise PlantedError(f"planted run-time error in {self.op}")
            if self.fault == "crash":
                ctypes.string_at(0)
            while self.fault == "hang":
                time.sleep(1)
            until = time.thread_time() + delay
            while time.thread_time() < until:
                pass
            return compiled(*args, **kwargs)

        return run if self.sites else compiled

    def is_named(self, target: str) -> bool:
        return is_operator(target, self.op)

    def found(self, sites: int) -> bool:
        """Whether the results at these sites are to be corrupted."""
        self.sites += sites
        if sites and self.fault == "compile_error":
            raise PlantedError(f"planted compile error in {self.op}")
        return self.fault == "accuracy"

    def _is_mine(self, node: Any) -> bool:
        return node.op == "call_function" and self.is_named(str(node.target))

    def _plant(self, sites: list[Any], module: Any) -> None:
        if self.found(len(sites)):
            for node in sites:
                _corrupt(node)
            for part in _graph_modules(module):
                part.recompile()

    def _dynamo_sites(self, module: Any, inputs: list[Any]) -> list[Any]:
        """Dynamo's nodes are Python calls such as x[:, 0], so trace to see their operators."""
        sites, is_mine = [], self._is_mine

        class PlantingInterpreter(torch.fx.Interpreter):
            def run_node(self, node: Any) -> Any:
                # Control flow and checkpoints cannot be traced here. Their bodies are, one by one.
                if isinstance(node.target, torch._ops.HigherOrderOperator):
                    return _blank(node)
                graph = get_proxy_mode().tracer.graph
                before = len(graph.nodes)
                try:
                    result = super().run_node(node)
                except Exception:
                    # It cannot take a stand-in, or cannot be traced. Its operator stays unknown.
                    return _blank(node)
                if any(map(is_mine, list(graph.nodes)[before:])):
                    sites.append(node)
                return result

        def sample(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return _zeros_like(value) if value.is_nested else value.detach().clone()
            return _number(value)

        gpus = {x.device.index for x in inputs if torch.is_tensor(x) and x.is_cuda}
        with torch._guards.tracing(None), torch.random.fork_rng(devices=list(gpus)):
            trace = make_fx(
                lambda *values: PlantingInterpreter(module).run(*values), pre_dispatch=True
            )
            trace(*map(sample, inputs))
        return sites


def is_operator(target: str, op: str) -> bool:
    """`relu` names aten.relu.default and aten.relu_.default; `aten.add.Tensor` names only that."""
    dotted = f".{target}."
    return f".{op}." in dotted or f".{op}_." in dotted


def _graph_modules(module: Any) -> list[Any]:
    return [part for part in module.modules() if isinstance(part, torch.fx.GraphModule)]


def _example(node: Any) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def _blank(node: Any) -> Any:
    """A stand-in for the node's value."""
    return tree_map(lambda x: _zeros_like(x) if torch.is_tensor(x) else _number(x), _example(node))


def _zeros_like(x: torch.Tensor) -> torch.Tensor:
    """Dense in place of jagged, which cannot be traced here."""
    shape, strides = (list(map(_number, sizes)) for sizes in (x.shape, x.stride()))
    if x.is_nested:
        return torch.zeros(shape, dtype=x.dtype, device=x.device)
    return torch.empty_strided(shape, strides, dtype=x.dtype, device=x.device).zero_()


def _number(x: Any) -> Any:
    if not isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool):
        return x
    hint = getattr(x.node, "hint", None)
    return hint if isinstance(hint, int | float) else ANY_SIZE


def _corrupt(node: Any) -> None:
    value = _example(node)
    if isinstance(value, list | tuple):
        for user in list(node.users):
            if user.target is operator.getitem:
                _corrupt(user)
    if not isinstance(value, torch.Tensor):
        return
    users, added = list(node.users), [node]

    def append(target: Any, *args: Any) -> Any:
        with node.graph.inserting_after(added[-1]):
            added.append(node.graph.call_function(target, args))
        added[-1].meta.update(node.meta)
        return added[-1]

    if value.dtype == torch.bool:
        wrong = append(aten.logical_not.default, node)
    elif value.is_floating_point():
        # A plain shift or scale would vanish in the next softmax or normalisation.
        doubled = append(aten.add.Tensor, node, append(aten.abs.default, node))
        wrong = append(aten.add.Tensor, doubled, 1.0)
    else:
        wrong = append(aten.add.Tensor, node, 1)
    node.replace_all_uses_with(wrong, users.__contains__)
