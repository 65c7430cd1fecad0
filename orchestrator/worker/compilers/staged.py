"""A compiler that starts from torch.export, and hands an artifact from stage to stage."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.protocol import Stage
from orchestrator.worker.compilers.base import Compiler, Function, resolve
from orchestrator.worker.compilers.script import Script, call
from orchestrator.worker.failures import CannotRun, Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.portable.case import Call, Case, register_dataclasses

BEFORE_LOWERING = ("quantize", "export")
# `flat_inputs` as a script has it. `keywords` are those that the model was exported with.
FLAT_INPUTS = "tree_leaves((inputs, [given[name] for name in keywords]))"


class StagedCompiler(Compiler):
    """The stage `name` is the method `do_name`, and `write_name` puts it into a reproducer."""

    def compile(self, case: Case, model: Any, journal: Journal, eager_stream: bool) -> Function:
        self.case, self.journal, self.eager_stream = case, journal, eager_stream
        with journal.step("load", "parse"):
            register_dataclasses(journal.expected.classes)
            example, self.dynamic_shapes = case.example()
        self.example = self.arranged(example)
        artifact, stages = model, self.stages[: self.backend.stop]
        try:
            for stage in stages:
                journal.enter(stage.name)
                if stage is self._planting_stage() and stage.name not in BEFORE_LOWERING:
                    self._plant(artifact)
                artifact = self._do(stage, artifact)
                if stage.name == "export":
                    self.exported = artifact
                self.after_stage(stage, artifact)
                self.inspect(stage, artifact, journal)
            if self.backend.stop is None and stages[-1].name in BEFORE_LOWERING:
                self._plant(artifact)
            compiled = self.load(artifact)
        except (Failed, CannotRun):
            raise
        except Exception as error:
            raise self.failed_while_compiling(error, journal) from error
        return self.planted.at_run_time(compiled) if self.planted else compiled

    def write(self, script: Script, eager_stream: bool) -> None:
        self.eager_stream = eager_stream
        script.add(*["case.register_dataclasses()"] * script.traits.original)
        self.write_fault(script)
        self.write_arrangement(script)
        for stage in self.stages:
            if stage is self._planting_stage() and stage.name not in BEFORE_LOWERING:
                self._write_planting(script)
            self._write(stage, script)
            self.write_after_stage(stage, script)
            script.add(*self.check_line(script, stage, script.artifact))
        if self.stages[-1].name in BEFORE_LOWERING:
            self._write_planting(script)
        compiled = self.write_load(script)
        planted = self.fault and not self.fault.native
        script.add(f"return fault.at_run_time({compiled})" if planted else f"return {compiled}")

    def arranged(self, example: Call) -> Call:
        """The inputs as the compiler's runtime will get them."""
        return example

    def write_arrangement(self, script: Script) -> None:
        pass

    def after_stage(self, stage: Stage, artifact: Any) -> None:
        pass

    def write_after_stage(self, stage: Stage, script: Script) -> None:
        pass

    def do_export(self, model: Any, strict: bool = False) -> Any:
        shapes = self.dynamic_shapes
        return torch.export.export(model, *self.example, dynamic_shapes=shapes, strict=strict)

    def write_export(self, script: Script, strict: bool = False) -> None:
        arguments = ["model", "inputs", *["keywords"] * script.traits.keywords]
        arguments += ["dynamic_shapes=dynamic_shapes"] * script.traits.dynamic
        script.assign(
            "exported", call("torch.export.export", *arguments, *["strict=True"] * strict)
        )

    def load(self, artifact: Any) -> Function:
        """Turns the artifact of the last stage into a function like the model."""
        if isinstance(artifact, torch.export.ExportedProgram):
            return artifact.module()
        if not callable(artifact):
            if self.backend.stop:
                raise CannotRun(f"nothing can run after {self.journal.stage}")
            raise TypeError(f"the last stage must give a callable, not {type(artifact).__name__}")
        return artifact

    def write_load(self, script: Script) -> str:
        return script.artifact + ".module()" * (script.artifact == "exported")

    def flat_inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """In the order of the exported program, whatever the order of the keywords."""
        ordered = {name: kwargs[name] for name in self.example.kwargs if name in kwargs}
        leaves, structure = pytree.tree_flatten((args, ordered | kwargs))
        if structure != (expected := self.exported.call_spec.in_spec):
            raise TypeError(f"the inputs are {structure}, but the program takes {expected}")
        return list(leaves)

    def structured(self, outputs: list[Any]) -> Any:
        """A wrong count is left as it is, for the judge to report."""
        structure = self.exported.call_spec.out_spec
        return structure.unflatten(outputs) if len(outputs) == structure.num_leaves else outputs

    def _do(self, stage: Stage, artifact: Any) -> Any:
        if stage.function is None:
            return getattr(self, f"do_{stage.name}")(artifact, **stage.options)
        function = resolve(stage.function)
        offered = {"inputs": self.example.args, "keywords": self.example.kwargs}
        return function(artifact, **named_by(function, offered), **stage.options)

    def _write(self, stage: Stage, script: Script) -> None:
        if stage.function is None:
            getattr(self, f"write_{stage.name}")(script, **stage.options)
            return
        offered = {"inputs": "inputs", "keywords": "keywords" if script.traits.keywords else "{}"}
        named = [f"{k}={v}" for k, v in named_by(resolve(stage.function), offered).items()]
        line = call(script.use_own(stage.function), script.artifact, *named, **stage.options)
        script.assign(self.variable_after(stage.name, script), line)

    def variable_after(self, stage: str, script: Script) -> str:
        """What a script calls the artifact of a stage; its later lines go by that name."""
        return "exported" if stage == "export" else "artifact"

    def _planting_stage(self) -> Stage:
        return next((x for x in self.stages if x.name not in BEFORE_LOWERING), self.stages[-1])

    def _plant(self, artifact: Any) -> None:
        self.plant_natively()
        if self.planted and hasattr(artifact, "graph_signature"):
            self.planted.in_program(artifact)

    def _write_planting(self, script: Script) -> None:
        if self.fault and not self.fault.native:
            script.add(f"fault.in_program({script.artifact})")


def named_by(function: Function, offered: dict[str, Any]) -> dict[str, Any]:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return {x.name: offered[x.name] for x in parameters if x.name in offered}
