"""A compiler of the user's own: one function, or a list of functions that are its stages."""

from __future__ import annotations

import inspect
from typing import Any

from orchestrator.protocol import Stage
from orchestrator.worker.compilers.base import resolve
from orchestrator.worker.compilers.script import Script, call
from orchestrator.worker.compilers.staged import StagedCompiler, named_by
from orchestrator.worker.failures import Failed, root_cause


class Plugin(StagedCompiler):
    def declared_stages(self) -> tuple[Stage, ...]:
        self.found = resolve(self.backend.compiler)
        is_list = isinstance(self.found, list | tuple)
        functions = self.found if is_list else [self.found]
        if not functions or not all(map(callable, functions)):
            raise self._misdeclared("is neither a function nor a list of functions")
        self.functions = {x.__name__ if is_list else "compile": x for x in functions}
        self.promised = frozenset(getattr(functions[-1], "promises", ()))
        given = {stage.name: stage for stage in self.backend.stages}
        names = ["export", *self.functions]
        for name in (*given, *self.backend.checks):
            if name not in names:
                raise self._misdeclared(f'has no stage "{name}". It has {", ".join(names)}')
        chosen = dict.fromkeys(["export", *(given or names)])
        return tuple(given.get(name) or Stage(name) for name in chosen)

    def is_unsupported(self, error: Exception) -> bool:
        return any(isinstance(x, NotImplementedError) for x in (error, root_cause(error)))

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
        """One function gets all of the backend's options. A stage gets those that it names."""
        function, options = self.functions[stage.name], self.backend.options
        if function is not self.found and not inspect.getfullargspec(function).varkw:
            options = named_by(function, options)
        return options | stage.options

    def _misdeclared(self, text: str) -> Failed:
        return Failed.because("infrastructure", None, f'"{self.backend.compiler}" {text}')
