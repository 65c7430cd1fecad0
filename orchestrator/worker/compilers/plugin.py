"""A compiler of the user's own: one function, or a list of functions that are its stages."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.protocol import Stage
from orchestrator.worker.compilers.base import Function, resolve
from orchestrator.worker.compilers.script import Script, call
from orchestrator.worker.compilers.staged import FLAT_INPUTS, StagedCompiler, named_by
from orchestrator.worker.failures import Failed, root_cause


class Plugin(StagedCompiler):
    def declared_stages(self) -> tuple[Stage, ...]:
        self.found = resolve(self.backend.compiler)
        is_list = isinstance(self.found, list | tuple)
        functions = self.found if is_list else [self.found]
        if not functions or not all(map(callable, functions)):
            raise self._misdeclared("is neither a function nor a list of functions")
        self.functions = {
            getattr(x, "__name__", "") if is_list else "compile": x for x in functions
        }
        if len(self.functions.keys() - {"", "export"}) < len(functions):
            raise self._misdeclared('needs a name of its own for each stage, other than "export"')
        self.promised = frozenset(getattr(functions[-1], "promises", ()))
        taken = {name for x in functions for name in self._taken_by(x)}
        for name in self.backend.options.keys() - taken:
            raise self._misdeclared(f'has no stage that takes the option "{name}"')
        given = {stage.name: stage for stage in self.backend.stages}
        names = ["export", *self.functions]
        for name in (*given, *self.backend.checks):
            if name not in names:
                raise self._misdeclared(f'has no stage "{name}". It has {", ".join(names)}')
        chosen = dict.fromkeys(["export", *(given or names)])
        return tuple(given.get(name) or Stage(name) for name in chosen)

    def is_unsupported(self, error: Exception) -> bool:
        return any(isinstance(x, NotImplementedError) for x in (error, root_cause(error)))

    def returns_list(self) -> bool:
        return self._is_flat(self.stages)

    def load(self, artifact: Any) -> Function:
        stages = self.stages[: self.backend.stop]
        if self._is_whole(stages) and isinstance(artifact, torch.export.ExportedProgram):
            raise TypeError("the compiler must give a callable, such as program.module()")
        if not (self._is_whole(stages) or self.backend.stop or callable(artifact)):
            raise self._misdeclared(f'has nothing to run after its stage "{stages[-1].name}"')
        run = super().load(artifact)
        if not self._is_flat(stages):
            return run

        def compiled(*args: Any, **kwargs: Any) -> Any:
            tensors = filter(torch.is_tensor, self.flat_inputs(args, kwargs))
            return self.structured(pytree.tree_leaves(run(*tensors)))

        return compiled

    def write_load(self, script: Script) -> str:
        name = script.artifact
        if self._is_flat(self.stages):
            script.use("torch.utils._pytree", "tree_leaves")
            if not script.traits.keywords:
                return f"lambda *inputs: tree_leaves({name}(*inputs))"
            script.add("", "def run(*inputs, **given):")
            script.add(f"    tensors = filter(torch.is_tensor, {FLAT_INPUTS})")
            script.add(f"    return tree_leaves({name}(*tensors))", "")
            return "run"
        if self._is_whole(self.stages) or name == "exported":
            return super().write_load(script)
        return f"{name}.module() if isinstance({name}, torch.export.ExportedProgram) else {name}"

    def _is_whole(self, stages: tuple[Stage, ...]) -> bool:
        return stages[-1].name == list(self.functions)[-1]

    def _is_flat(self, stages: tuple[Stage, ...]) -> bool:
        return bool(getattr(self.functions.get(stages[-1].name), "flat", False))

    def _do(self, stage: Stage, artifact: Any) -> Any:
        if stage.function or stage.name == "export":
            return super()._do(stage, artifact)
        return self.functions[stage.name](artifact, **self._options(stage))

    def _write(self, stage: Stage, script: Script) -> None:
        if stage.function or stage.name == "export":
            super()._write(stage, script)
            return
        name = script.use_own(self.backend.compiler)
        if isinstance(self.found, list | tuple):
            function, module = self.functions[stage.name], self.backend.compiler.partition(":")[0]
            is_named = getattr(resolve(module), stage.name, None) is function
            name = f"{module}.{stage.name}" if is_named else f"{name}[{self.found.index(function)}]"
        script.assign("compiled", call(name, script.artifact, **self._options(stage)))

    def _options(self, stage: Stage) -> dict[str, Any]:
        return self._taken_by(self.functions[stage.name]) | stage.options

    def _taken_by(self, function: Function) -> dict[str, Any]:
        """One function gets all of the backend's options. A stage gets those that it names."""
        takes_all = function is self.found or inspect.getfullargspec(function).varkw
        return self.backend.options if takes_all else named_by(function, self.backend.options)

    def _misdeclared(self, text: str) -> Failed:
        return Failed.because("infrastructure", None, f'"{self.backend.compiler}" {text}')
