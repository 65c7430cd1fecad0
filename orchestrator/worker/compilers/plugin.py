"""A compiler of the user's own: one function, or a list of functions that are its stages."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, get_args

import torch

from orchestrator.model.errors import no_such
from orchestrator.model.trials import Promise, Stage
from orchestrator.worker.compilers import plugin_parts
from orchestrator.worker.compilers.base import Function
from orchestrator.worker.compilers.excerpts import excerpt
from orchestrator.worker.compilers.names import resolve
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.compilers.staged import FLAT_INPUTS, StagedCompiler, named_by
from orchestrator.worker.failures import Failed, root_cause
from orchestrator.worker.literals import call


class Plugin(StagedCompiler):
    def declared_stages(self) -> tuple[Stage, ...]:
        self.found = resolve(self.backend.compiler)
        is_list = isinstance(self.found, list | tuple)
        functions = self.found if is_list else [self.found]
        if not functions or not all(map(callable, functions)):
            raise self._declaration_error("is neither a function nor a list of functions")
        self.functions = {
            getattr(x, "__name__", "") if is_list else "compile": x for x in functions
        }
        if len(self.functions.keys() - {"", "export"}) < len(functions):
            raise self._declaration_error(
                'needs a name of its own for each stage, other than "export"'
            )
        self.promised = frozenset(getattr(functions[-1], "promises", ()))
        for promise in self.promised - set(get_args(Promise)):
            raise self._declaration_error(
                f"has {no_such('promise', str(promise), get_args(Promise))}"
            )
        try:
            self.parts = {name: plugin_parts.parts_of(x) for name, x in self.functions.items()}
        except ValueError as error:
            raise self._declaration_error(str(error)) from None
        given = {stage.name: stage for stage in self.backend.stages}
        names = ["export", *self.functions]
        for name in (*given, *self.backend.checks):
            if name not in names:
                raise self._declaration_error(f'has no stage "{name}". It has {", ".join(names)}')
        chosen = dict.fromkeys(["export", *(given or names)])
        for name in self.backend.checks.keys() - chosen:
            raise self._declaration_error(f'does not run its stage "{name}", which has checks')
        running = (function for name, function in self.functions.items() if name in chosen)
        taken = {name for function in running for name in self._taken_by(function)}
        for name in self.backend.options.keys() - taken:
            raise self._declaration_error(f'has no stage that takes the option "{name}"')
        return tuple(given.get(name) or Stage(name) for name in chosen)

    def known_parts(self) -> Collection[str]:
        return [name for parts in self.parts.values() for name in parts]

    def refuse_unknown_parts(self) -> None:
        if self.backend.disable and not self.known_parts():
            raise self._declaration_error(
                f'declares no parts, so "{self.backend.disable[0]}" cannot be disabled.'
                " List them in the attribute `parts` of its function"
            )
        super().refuse_unknown_parts()

    def workaround(self, names: tuple[str, ...]) -> str:
        without = Plugin(replace(self.backend, disable=(*self.backend.disable, *names)))

        def define(script: Script) -> None:
            script.add("# `exported` is what torch.export.export gave.")
            script.artifact = "exported"
            for stage in without.stages[1:]:
                without.define_stage(stage, script)

        return excerpt(define)

    def is_unsupported(self, error: Exception) -> bool:
        return any(isinstance(x, NotImplementedError) for x in (error, root_cause(error)))

    def define_stage(self, stage: Stage, script: Script) -> None:
        if stage.function or stage.name == "export":
            super().define_stage(stage, script)
            return
        function, module = self.functions[stage.name], self.backend.compiler.partition(":")[0]
        if function is self.found:
            name = script.use_own(self.backend.compiler)
        elif getattr(sys.modules[module], stage.name, None) is function:
            name = script.use_own(f"{module}:{stage.name}")
        else:
            name = f"{script.use_own(self.backend.compiler)}[{self.found.index(function)}]"
        options, disable = self._taken_by(function) | stage.options, self.backend.disable
        if own := [part for part in disable if part in self.parts[stage.name]]:
            options["disable"] = [*options.get("disable", ()), *own]
        line = call(name, script.artifact, **options)
        traced = script.watched(lambda _: plugin_parts.traced(function, disable, self.journal))
        with traced if self.backend.traced else nullcontext():
            script.assign(self.variable_after(stage.name, script), line)

    def variable_after(self, stage: str, script: Script) -> str:
        return "run" if self._is_flat(stage) else super().variable_after(stage, script)

    def define_call(self, script: Script) -> str:
        name, self.is_flat = script.artifact, self._is_flat(self.running[-1].name)
        if not (self._runs_last_stage() or name == "exported"):
            script.add(f"if isinstance({name}, torch.export.ExportedProgram):")
            script.add(f"    {name} = {name}.module()")
        if not self.is_flat:
            return super().define_call(script)
        script.use("torch.utils._pytree", "tree_leaves")
        if not script.traits.keywords:
            return "lambda *inputs: tree_leaves(run(*inputs))"
        script.add("", "def compiled(*inputs, **given):")
        script.add(f"    tensors = filter(torch.is_tensor, {FLAT_INPUTS})")
        script.add("    return tree_leaves(run(*tensors))", "")
        return "compiled"

    def load(self, artifact: Any) -> None:
        if self._runs_last_stage() and isinstance(artifact, torch.export.ExportedProgram):
            raise TypeError("the compiler must give a callable, such as program.module()")
        if not (self._runs_last_stage() or self.backend.stop or callable(artifact)):
            raise self._declaration_error(
                f'has nothing to run after its stage "{self.stages[-1].name}"'
            )
        super().load(artifact)

    def _runs_last_stage(self) -> bool:
        return self.running[-1].name == list(self.functions)[-1]

    def _is_flat(self, stage: str) -> bool:
        return bool(getattr(self.functions.get(stage), "flat", False))

    def _taken_by(self, function: Function) -> dict[str, Any]:
        """One function gets all of the backend's options. A stage gets those that it names."""
        takes_all = function is self.found or inspect.getfullargspec(function).varkw
        return self.backend.options if takes_all else named_by(function, self.backend.options)

    def _declaration_error(self, text: str) -> Failed:
        return Failed.because("infrastructure", None, f'"{self.backend.compiler}" {text}')
