"""torch.compile, on the user's module as it is. Exporting it first would hide real bugs."""

from __future__ import annotations

import pkgutil
import tempfile
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from orchestrator.model.device_names import is_cpu
from orchestrator.model.reports import Lead
from orchestrator.model.trials import Backend, Fault
from orchestrator.worker.compilers.base import Compiler, Function
from orchestrator.worker.compilers.inductor import (
    private,
    private_locating,
    private_tracing,
    switches,
)
from orchestrator.worker.compilers.inductor.health import CaseHealth, write_limit
from orchestrator.worker.compilers.inductor.private_joining import JOINER
from orchestrator.worker.compilers.inductor.wrong_values import Locator
from orchestrator.worker.compilers.live import LiveScript
from orchestrator.worker.compilers.names import hook_not_called, missing_name, require, unknown
from orchestrator.worker.compilers.planting import Planting
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.failures import Failed, failure_from, root_cause
from orchestrator.worker.journal import Journal
from orchestrator.worker.literals import call, literal
from orchestrator.worker.portable.case import Case

PUBLIC_BACKENDS = {"dynamo": "eager", "aot": "aot_eager", "inductor": "inductor"}
NOTHING_COMPILED = "nothing was compiled"


class Graphs(NamedTuple):
    cache: str  # a folder
    recorder: Any  # that saw them made
    builds: list[private_locating.Build]


class InductorPlanting(Planting):
    """Inductor has planted bugs of its own."""

    def declare(self, script: Script) -> None:
        super().declare(script)
        if self.fault.native:
            script.add(f"{private.relu_bug(self.backend.device)} = {literal(self.fault.fault)}")


class HasInductorParts(Compiler):
    def known_parts(self) -> Collection[str]:
        return switches.known_parts(self.backend.disable)

    def workaround(self, names: tuple[str, ...]) -> str:
        return switches.workaround(names)

    def switch_and_trace(self, journal: Journal) -> None:
        """Before each piece of compiling, since a reference backend takes turns with this one."""
        private_tracing.report_to(journal if self.backend.traced else None, self.running[-1].name)
        switches.switch_off(self.backend.disable)


class Inductor(HasInductorParts):
    promised = frozenset(
        {"mutation", "buffers", "aliasing", "strides", "gradients", "state", "types"}
    )
    has_eager_stream = compiles_on_first_call = True
    late_imports = private.LATE_IMPORTS
    planting_class = InductorPlanting
    suppressing = False
    locator: Locator | None = None

    def __init__(self, backend: Backend, fault: Fault | None = None) -> None:
        super().__init__(backend, fault)
        self.health = CaseHealth()
        self.graphs: Graphs | None = None  # of its last compile
        self.inherited: Graphs | None = None

    @classmethod
    def warm_up(cls, model: Any, inputs: tuple[Any, ...], exported: Any) -> None:
        private.compile_in_this_process()
        require(*private.NAMES, "orchestrator.worker.portable.stage_recorder")
        with tempfile.TemporaryDirectory() as folder, private.graphs_kept_in(folder):
            torch.compile(model)(*inputs)
        private.reset()

    def for_other_weights(self) -> Compiler:
        """Weights are inputs of a graph that is not frozen, so Inductor's cache may serve it."""
        other = type(self)(self.backend.unchecked())
        other.locates = self.locates
        if not (self.backend.options.get("freezing") or private.freezes()):
            other.inherited = self.graphs
        return other

    def quicker_backend(self) -> Backend | None:
        """Every pass, but eager's kernels in place of generated ones, so no C++ is compiled."""
        if self.backend.torch_backend or "fallback_by_default" not in private.known_options():
            return None
        # A probe's graph is never met again, and its key for the cache takes a tenth of its time.
        options = {"fallback_by_default": True, "fx_graph_cache": False}
        return replace(self.backend, options=self.backend.options | options)

    def prepare_to_locate(self) -> None:
        self.locates = True

    def locate_wrong_value(self, call: Callable[[], object]) -> list[Lead]:
        self.locator = Locator(self.builds)
        return self.locator.leads(call)

    def locate_error(self, error: Exception) -> list[Lead]:
        code = ["", *self.recorder.artifacts["inductor"]][-1]
        return private_locating.in_error(self.builds, error, code)

    def reuses_outputs(self) -> bool:
        """A CUDA graph writes to the same memory each time that it is replayed."""
        backend, options = self.backend, _dotted(self.backend.options)
        is_on = options.get("triton.cudagraphs", private.uses_cuda_graphs())
        return not is_cpu(backend.device) and bool(is_on or backend.torch_backend == "cudagraphs")

    def mark_dynamic(self, tensor: Any, axis: int) -> None:
        pkgutil.resolve_name(private.MARK_DYNAMIC)(tensor, axis)

    def mark_dynamic_lines(self, tensor: str, axis: str | int) -> list[str]:
        return [call(private.MARK_DYNAMIC, tensor, str(axis))]

    def write(self, script: Script, eager_stream: bool) -> None:
        last, own = self.running[-1].name, self.backend.torch_backend
        backend = literal(own or PUBLIC_BACKENDS[last])
        if own and ":" in own:
            backend = script.use_own(own)
        options = self._options(eager_stream)
        if last in ("inductor", "backend") and not script.is_live:
            private.write_own_cache(script)
        switches.write(script, self.backend.disable)
        write_limit(script, self.backend)
        has_checks = self._write_checks(script)
        planting = None if self.backend.stop else self.planting
        if planting:
            planting.declare(script)
        is_planted = planting and planting.takes_part(script)
        if script.is_live or has_checks or is_planted:
            script.use_portable("stage_recorder", "StageRecorder")
            arguments = [literal(last), literal(options), *([backend] if own else [])]
            script.add(call("recorder = StageRecorder", *arguments))
            backend, options = "fault.in_backend(recorder)" if is_planted else "recorder", {}
        if script.is_live:
            backend = f"watched({backend})"
        arguments = ["model"] if backend == '"inductor"' else ["model", f"backend={backend}"]
        settings = {
            "fullgraph": self.backend.fullgraph or None,
            "dynamic": self.backend.dynamic,
            "options": options if options and last in ("inductor", "backend") else None,
        }
        stated = {name: value for name, value in settings.items() if value is not None}
        script.finish(call("torch.compile", *arguments, **stated))

    def compile(self, case: Case, model: Any, journal: Journal, eager_stream: bool) -> Function:
        require(*private.NAMES)
        private.compile_in_this_process(self.backend.cores if is_cpu(self.backend.device) else 1)
        private.reset()
        name = self.backend.torch_backend
        if name and ":" not in name and name not in (known := torch.compiler.list_backends(())):
            raise unknown("torch.compile backend", name, known)
        self.suppressing = self.suppressing or private.suppresses_errors()
        self.suppressed_error: Exception | None = None
        self.runs = 0
        self.builds: list[private_locating.Build] = []
        # The copy that compiles again for eager's random stream tells nothing new.
        self.health = CaseHealth(is_on=False) if eager_stream else self.health.for_next_compile()
        self.switch_and_trace(journal)
        script = LiveScript(model=model, watched=self._watched)
        self.write(script, eager_stream)
        self.bare = compiled = script.run()
        self.recorder = script.variables["recorder"]
        self.recorder.enter = journal.enter

        if self.inherited:
            cache, self.builds = self.inherited.cache, list(self.inherited.builds)
            for stage, made in self.inherited.recorder.artifacts.items():
                self.recorder.artifacts[stage] += made
        else:
            cache = tempfile.mkdtemp(prefix="graphs", dir=journal.folder)
        self.graphs = Graphs(cache, self.recorder, self.builds)

        def run(*args: Any, **kwargs: Any) -> Any:
            # For each call, since a reference backend takes turns with this one.
            private.keep_graphs_in(cache)
            private_locating.BUILDS.keep_in(self.builds if self.locates else None)
            JOINER.use(self.backend.shared_builds, self.backend.cores)
            self.switch_and_trace(journal)
            journal.enter("dynamo")
            return compiled(*args, **kwargs)

        return run

    def after_call(self, journal: Journal) -> None:
        recorder = self.recorder
        self.health.after_call(self.backend, journal)
        if self.suppressed_error:
            raise self._suppressed(self.suppressed_error, journal)
        if recorder.runs == self.runs:
            raise _nothing_compiled(private.why_disabled() or private.why_nothing_was_compiled())
        for stage in self.running:
            artifacts, checks = recorder.artifacts[stage.name], self.checks_of(stage)
            # With that option Inductor writes no code to show.
            has_code = stage.name != "inductor" or not self.backend.options.get("fx_wrapper")
            if stage.name in recorder.silent and (has_code or checks):
                raise hook_not_called(f"it did not call {recorder.silent[stage.name]}", stage.name)
            if self.runs:
                self.apply_checks(stage, {"check_not": checks.get("check_not", ())}, artifacts)
            else:
                self.inspect(stage, artifacts, journal)
        self.runs = recorder.runs

    def after_runs(self, journal: Journal) -> None:
        self.health.conclude(self.backend, journal)

    def keep(self, stage: str, artifact: Any) -> None:
        """Inductor rewrites AOTAutograd's graph once before the stage ends."""
        if stage == "aot" and (traced := self.recorder.before_joint_passes):
            super().keep("aot_after_joint_passes", artifact)
            artifact = traced
        super().keep(stage, artifact)

    def before_call(self) -> None:
        self.health.before_call()

    def after_error(self) -> None:
        if reason := private.why_disabled():
            raise _nothing_compiled(reason)
        self.suppressed_error = None

    def failed_while_running(self, error: Exception, journal: Journal) -> Failed:
        self.health.after_call(self.backend, journal)
        for stage, artifacts in self.recorder.artifacts.items():
            self.keep(stage, artifacts)
        if isinstance(error, private.RecompileLimit):
            self.health.hold_to_limits(self.backend, journal)
            message = "the recompile limit was hit, and further calls would run in eager"
            return Failed.because("check", "dynamo", message)
        if journal.stage == "run" and not isinstance(error, private.DynamoError):
            return journal.failed(error, "run")
        # An error of Dynamo's while a graph runs comes from compiling the code after a break.
        if journal.stage == "run":
            journal.enter("dynamo")
        if self.suppressing:
            return self._suppressed(error, journal)
        return self.failed_while_compiling(error, journal)

    def is_unsupported(self, error: Exception) -> bool:
        return private.lacks_operator(root_cause(error))

    def _write_checks(self, script: Script) -> bool:
        """Returns whether the script holds a stage to a check."""
        checks = []
        for stage in self.stages:
            artifacts = f'recorder.artifacts["{stage.name}"]'
            checks += self.check_line(script, stage, artifacts)
        if checks:
            script.add("global recorder")
            script.after_calls += checks
        elif script.is_live or (script.failure.kind == "check" and not script.failure.is_of_health):
            script.add(*private.NO_FALLBACK)
            script.after_calls.append(f'assert {private.COMPILED_GRAPHS}, "{NOTHING_COMPILED}"')
        return bool(checks)

    def _options(self, eager_stream: bool) -> dict[str, Any]:
        if self.backend.torch_backend:
            return dict(self.backend.options)
        return inductor_options(self.backend.options, eager_stream)

    def _watched(self, backend: Function) -> Function:
        def watched(module: Any, inputs: list[Any]) -> Any:
            try:
                self.recorder.enter(self.recorder.last)
                compiled = backend(module, inputs)
            except private.NOT_ERRORS:
                raise
            except Exception as error:
                self.suppressed_error = error  # Dynamo may catch it and fall back to eager
                raise

            traced = [module, *self.recorder.artifacts["dynamo"]][-1]

            def run(*arguments: Any) -> Any:
                self.recorder.enter("run")
                if self.locator:
                    self.locator.on_graph(traced, arguments)
                return compiled(*arguments)

            return run

        return watched

    def _suppressed(self, error: Exception, journal: Journal) -> Failed:
        failure = failure_from(error, "check", journal.stage)
        message = f"a compile error is suppressed, so the model runs in eager: {failure.message}"
        return missing_name(error) or Failed(replace(failure, message=message, reducible=False))


def _nothing_compiled(reason: str) -> Failed:
    failure = Failed.because("check", "dynamo", f"{NOTHING_COMPILED}: {reason}").failure
    return Failed(replace(failure, reducible=False))


def inductor_options(given: dict[str, Any], eager_stream: bool) -> dict[str, Any]:
    options, known = _dotted(given), private.known_options()
    for name in options.keys() - known.keys():
        raise unknown("Inductor option", name, known)
    return options | ({"fallback_random": True} if eager_stream else {})


def _dotted(options: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads an unquoted cpp.simdlen as a table, and Inductor wants the dotted name."""
    flat: dict[str, Any] = {}
    for name, value in options.items():
        is_section = isinstance(value, dict) and prefix + name not in private.known_options()
        flat |= _dotted(value, f"{prefix}{name}.") if is_section else {prefix + name: value}
    return flat
