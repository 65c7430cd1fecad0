"""A compiler that starts from torch.export, and hands an artifact from stage to stage."""

from __future__ import annotations

import copy
import inspect
import re
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch.utils import _pytree as pytree

from orchestrator.model.fingerprint import HINT
from orchestrator.model.trials import Stage
from orchestrator.worker.compilers import built
from orchestrator.worker.compilers.base import Compiler, Function, OpenSizes
from orchestrator.worker.compilers.live import ANY_MODEL, LiveScript
from orchestrator.worker.compilers.names import resolve
from orchestrator.worker.compilers.planting import Definition
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.failures import CannotRun, Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.literals import call
from orchestrator.worker.portable import inspection
from orchestrator.worker.portable.case import Call, Case, register_dataclasses

BEFORE_LOWERING = ("quantize", "export")
CHECKS_OF_TEXT = {"check", "check_not", "check_count", "check_node_count", "max_undelegated"}
# What str() makes of a function, a partial or an object that has no text of its own.
DEFAULT_REPR = re.compile(r"(functools\.partial\()?<[^\n]* at 0x[0-9a-f]+>.*", re.DOTALL)
# In the order of the exported program. `keywords` are those that it was exported with.
FLAT_INPUTS = "tree_leaves((inputs, [given[name] for name in keywords]))"
CACHE_CLASS = re.compile(r"\btransformers\.cache_utils\.|\w*Cache'>")
CACHE_ADVICE = (
    "torch.export neither takes nor returns a cache object. Keep the cache in buffers, "
    "as regress's recipe examples/decoder does, or turn it off with use_cache=False"
)


class StagedCompiler(Compiler):
    """The stage `name` is the lines that the method `define_name` adds to a script."""

    is_flat = False  # known once `define_call` has run
    runs_files: ClassVar[dict[str, tuple[str, ...]]] = {built.PROGRAM: ("export",)}
    exported: Any = None  # in the gate, if a stage exports

    def compile(self, case: Case, model: Any, journal: Journal, eager_stream: bool) -> Function:
        self.case, self.journal, self.eager_stream = case, journal, eager_stream
        journal.report.methods = case.has_methods
        if case.has_methods and (obstacle := self.why_not_several_methods()):
            raise CannotRun(f"the case has get_methods(), and this backend has {obstacle}")
        with journal.step("load", "parse"):
            register_dataclasses(journal.expected.classes)
            (inputs, keywords), shapes = case.example()
            if case.has_artifact and not self.file:
                self.accept(case.artifact(), journal)
        kind = built.kind_of(self.file) if self.file else ""
        traits = replace(ANY_MODEL, methods=case.has_methods, built=kind)
        self.live = script = LiveScript(
            traits, case=case, model=model, inputs=inputs, keywords=keywords, dynamic_shapes=shapes
        )
        self.define_start(script)
        script.run()
        self.example = Call(script.variables["inputs"], script.variables["keywords"])
        with self.compiling():
            self._define_all(script)
            self.bare = compiled = script.run()
        return self.structured(compiled) if self.is_flat else compiled

    def structured(self, run: Function) -> Function:
        """One that returns what the model does, from one that returns a flat list."""
        if self.exported is None:
            taken, made = map(
                pytree.tree_structure, (tuple(self.example), self.live.variables["output"])
            )
        else:
            taken, made = self.exported.call_spec

        def compiled(*args: Any, **kwargs: Any) -> Any:
            flat_inputs(taken, self.example, Call(args, kwargs))  # refuses what would be misread
            outputs = run(*args, **kwargs)
            # A wrong count is left as it is, for the judge to report.
            return made.unflatten(outputs) if len(outputs) == made.num_leaves else outputs

        return compiled

    def open_sizes(self) -> OpenSizes:
        """A built file does not say what it was exported for, so the case does."""
        if not self.file:
            return OpenSizes({})
        places = {id(x): place for place, x in enumerate(pytree.tree_leaves(self.example))}
        axes, bounds = {}, set[int]()
        for x, axis, dim in self.case.dynamic_dimensions(
            self.live.variables["model"], self.example
        ):
            axes[places[id(x)], axis] = getattr(dim, "__name__", "")
            ends = getattr(dim, "min", None), getattr(dim, "max", None)
            bounds |= {end for end in ends if isinstance(end, int)}
        return OpenSizes(axes, frozenset(bounds))

    def guard_against(self, call: Call) -> str | None:
        try:
            if not hasattr(self, "_guarded"):
                example, shapes = self.case.example()
                self._guarded = torch.export.export(
                    self.case.model(), *example, dynamic_shapes=shapes
                ).module()
            with torch.no_grad():
                copy.deepcopy(call).on(self._guarded)
        except Exception as error:
            return str(error).strip().partition("\n")[0]
        return None

    def write(self, script: Script, eager_stream: bool) -> None:
        self.eager_stream = eager_stream
        if script.traits.original:
            script.add("case.register_dataclasses()")
        self.define_start(script)
        self._define_all(script)

    def returns_list(self) -> bool:
        return self.is_flat

    def why_not_several_methods(self) -> str | None:
        """Why it cannot make one program of several methods, with one state."""
        return "a compiler that takes one method"

    def define_start(self, script: Script) -> None:
        """What comes before the first stage."""

    def define_stages(self, script: Script) -> None:
        lowering = next((x for x in self.running if x.name not in BEFORE_LOWERING), None)
        replaced = [
            x for x in self.running if x.name in self.runs_files.get(script.traits.built, ())
        ]
        for stage in (x for x in self.running if x not in replaced[:-1]):
            define: Definition = partial(self.define_stage, stage)
            if stage in replaced:
                define = self._define_file
            if self.planting and stage is lowering:
                define = self.planting.around_stage(define)
            with script.watched(partial(self._in_stage, stage)):
                define(script)
            if self.check_line(script, stage):
                script.add(*self.check_line(script, stage, self.shown(stage, script)))
            # The script of a broken budget measures these.
            if script.failure.signature.cause in ("budgets.bytes", "budgets.memory"):
                script.add(f"ARTIFACTS.append({self.shown(stage, script)})")
        if self.planting and not (lowering or self.backend.stop):
            self.planting.plant(script)

    def define_stage(self, stage: Stage, script: Script) -> None:
        if stage.function is None:
            getattr(self, f"define_{stage.name}")(script, **stage.options)
            return
        offered = {"inputs": "inputs", "keywords": "keywords" if script.traits.keywords else "{}"}
        named = [f"{k}={v}" for k, v in named_by(resolve(stage.function), offered).items()]
        line = call(script.use_own(stage.function), script.artifact, *named, **stage.options)
        script.assign(self.variable_after(stage.name, script), line)

    def define_file(self, script: Script) -> None:
        """Makes, of the built file `path`, what the stages that it stands for would have made."""

    def shown(self, stage: Stage, script: Script) -> str:
        """An expression for what the stage's checks, dumps and figures look at."""
        return script.artifact

    def define_export(self, script: Script, strict: bool = False) -> None:
        arguments = ["model", "inputs"]
        if script.traits.keywords:
            arguments.append("keywords")
        if script.traits.dynamic:
            arguments.append("dynamic_shapes=dynamic_shapes")
        if strict:
            arguments.append("strict=True")
        script.assign("exported", call("torch.export.export", *arguments))

    def define_call(self, script: Script) -> str:
        """A function like the model, from the last artifact. If it gives a list, set `is_flat`."""
        return "exported.module()" if script.artifact == "exported" else script.artifact

    def variable_after(self, stage: str, script: Script) -> str:
        """What a script calls the artifact of a stage; its later lines go by that name."""
        return "exported" if stage == "export" else "compiled"

    def before_stage(self, stage: Stage) -> None:
        """In the gate only, as are the methods below."""

    def after_stage(self, stage: Stage, script: LiveScript, artifact: Any) -> None:
        pass

    def can_run(self, artifact: Any) -> bool:
        return callable(artifact)

    def load(self, artifact: Any) -> None:
        """Refuses a last artifact that `define_call` can make nothing of."""
        if self.can_run(artifact):
            return
        if self.backend.stop:
            raise CannotRun(f"nothing can run after {self.journal.stage}")
        raise TypeError(f"the last stage must give a callable, not {type(artifact).__name__}")

    @contextmanager
    def compiling(self) -> Iterator[None]:
        try:
            yield
        except (Failed, CannotRun):
            raise
        except Exception as error:
            raise _with_advice(self.failed_while_compiling(error, self.journal), error) from error

    def inspect(self, stage: Stage, artifact: Any, journal: Journal) -> None:
        if problem := _cannot_be_checked(artifact, self.checks_of(stage).keys()):
            message = f'the stage "{stage.name}" {problem}'
            raise Failed.because("infrastructure", stage.name, message)
        super().inspect(stage, artifact, journal)

    def _define_file(self, script: Script) -> None:
        script.needs_project = True
        script.given("path", "case.artifact()", lambda: self.file)
        if script.traits.built == built.PROGRAM:
            script.assign("exported", "torch.export.load(path)")
            return
        script.artifact = "path"
        self.define_file(script)

    def _define_all(self, script: Script) -> None:
        self.define_stages(script)
        if isinstance(script, LiveScript):
            self.load(script.run())
        compiled = self.define_call(script)
        if self.planting and (not script.is_live or self.planting.planted.sites):
            compiled = self.planting.around_run(script, compiled)
        script.finish(compiled)

    @contextmanager
    def _in_stage(self, stage: Stage, script: LiveScript) -> Iterator[None]:
        self.journal.enter(stage.name)
        self.before_stage(stage)
        yield
        artifact = script.variables[script.artifact]
        if stage.name == "export" and script.artifact != "path":
            self.exported = artifact
        self.after_stage(stage, script, artifact)
        self.inspect(stage, script.value_of(self.shown(stage, script)), self.journal)


def _cannot_be_checked(artifact: Any, keys: Set[str]) -> str | None:
    """Why one of these checks could never fail. A pass would then promise what nobody saw."""
    if not keys & {*CHECKS_OF_TEXT, "max_bytes"}:
        return None
    text = inspection.text_of(artifact)
    if text and not DEFAULT_REPR.fullmatch(text):
        return None
    advice = "on a stage that gives a graph, a text or a file"
    if of_text := sorted(keys & CHECKS_OF_TEXT):
        return f"gave no text to check. Put {of_text[0]} {advice}"
    if inspection.bytes_of(artifact) == text.encode():
        return f"gave no bytes to count. Put max_bytes {advice}"
    return None


def _with_advice(failed: Failed, error: Exception) -> Failed:
    failure = failed.failure
    if failure.signature.stage not in BEFORE_LOWERING or not CACHE_CLASS.search(str(error)):
        return failed
    return Failed(replace(failure, message=f"{failure.message}{HINT}{CACHE_ADVICE}"))


def named_by(function: Function, offered: dict[str, Any]) -> dict[str, Any]:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return {x.name: offered[x.name] for x in parameters if x.name in offered}


def flat_inputs(expected: Any, example: Call, given: Call) -> list[Any]:
    """In the order of the structure `expected`, whatever the order of the keywords."""
    ordered = {name: given.kwargs[name] for name in example.kwargs if name in given.kwargs}
    leaves, structure = pytree.tree_flatten((given.args, ordered | given.kwargs))
    if structure != expected:
        raise TypeError(f"the inputs are {structure}, but the program takes {expected}")
    return list(leaves)
