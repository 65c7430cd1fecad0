"""A torch.compile backend that runs a real one, and keeps what each of its stages made."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop
from torch._dynamo.utils import counters
from torch._inductor import compile_fx
from torch._inductor.graph import GraphLowering


class StageRecorder:
    """`last` is the stage to stop at. `enter` is told of each stage."""

    def __init__(self, last: str, options: dict[str, Any], backend: Any = None) -> None:
        self.last, self.options, self.backend = last, options, backend
        self.enter: Callable[[str], None] = lambda stage: None
        self.silent: dict[str, str] = {}  # for a stage that went unseen, the hook that did not fire
        self.artifacts: dict[str, list[Any]] = defaultdict(list)
        self.sources: dict[str, Any] = {}  # for each piece of code, the graph that it was made of
        self.before_joint_passes: list[Any] = []
        self.runs = 0

    def __call__(self, module: Any, inputs: list[Any]) -> Callable[..., Any]:
        self._keep("dynamo", module)
        compiled = self._compile(module, inputs)
        self.enter("dynamo")

        def run(*arguments: Any) -> Any:
            self.runs += 1
            return compiled(*arguments)

        return run

    def _compile(self, module: Any, inputs: list[Any]) -> Any:
        if self.last == "dynamo":
            return module.forward
        if self.last == "backend":
            self.enter("backend")
            self._keep("backend", module)
            options = {"options": self.options} if self.options else {}
            return torch._dynamo.lookup_backend(self.backend)(module, inputs, **options)
        self.enter("aot")
        if self.last == "aot":
            backend = aot_autograd(fw_compiler=self._interpret, keep_inference_input_mutations=True)
            with self._expecting("aot", "fw_compiler"):
                return backend(module, inputs)
        with self._expecting("aot", "inner_compile"), self._recalling(), self._keeping_traces():
            return compile_fx.compile_fx(module, inputs, self._lower, config_patches=self.options)

    def _interpret(self, module: Any, inputs: list[Any]) -> Any:
        self._keep("aot", module)
        return boxed_nop(module, inputs)

    def _lower(self, module: Any, *arguments: Any, **keywords: Any) -> Any:
        self._keep("aot", module)
        self.enter("inductor")
        GraphLowering.save_output_code = self.artifacts["inductor"].append
        # A graph that calls nothing gets no code.
        calls = any(node.op.startswith("call") for node in module.graph.nodes)
        with self._expecting("inductor", "save_output_code") if calls else nullcontext():
            compiled = compile_fx.compile_fx_inner(module, *arguments, **keywords)
        if calls and self.artifacts["inductor"]:
            self.sources[self.artifacts["inductor"][-1]] = self.artifacts["aot"][-1]
        # The backward graph is compiled when it first runs.
        self.enter("run" if keywords.get("is_backward") else "aot")
        return compiled

    @contextmanager
    def _expecting(self, stage: str, hook: str) -> Iterator[None]:
        before, hits = len(self.artifacts[stage]), _cache_hits()
        yield
        # The cache starts empty, so it can only give what the hook has shown before.
        if len(self.artifacts[stage]) == before and not (before and _cache_hits() > hits):
            self.silent[stage] = hook

    @contextmanager
    def _recalling(self) -> Iterator[None]:
        """A cached graph counts once more, though only its code is shown again."""
        before, hits = len(self.artifacts["inductor"]), _cache_hits()
        yield
        if _cache_hits() > hits:
            shown = self.artifacts["inductor"][before:]
            self.artifacts["aot"] += [self.sources[code] for code in shown if code in self.sources]

    @contextmanager
    def _keeping_traces(self) -> Iterator[None]:
        passes = compile_fx._recursive_joint_graph_passes

        def keep_and_run(module: Any, *arguments: Any, **keywords: Any) -> Any:
            self.before_joint_passes.append(_copy(module))
            return passes(module, *arguments, **keywords)

        compile_fx._recursive_joint_graph_passes = keep_and_run
        try:
            yield
        finally:
            compile_fx._recursive_joint_graph_passes = passes

    def _keep(self, stage: str, module: Any) -> None:
        self.artifacts[stage].append(_copy(module))


def _copy(module: Any) -> Any:
    """Later passes rewrite the graph in place."""
    return torch.fx.GraphModule(module, copy.deepcopy(module.graph))


def _cache_hits() -> int:
    return int(counters["aot_autograd"]["autograd_cache_hit"])
