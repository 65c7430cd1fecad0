"""torch.compile, on the user's module as it is. Exporting it first would hide real bugs."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import torch
from torch._dynamo import exc

from orchestrator.worker.compilers.base import Compiler, Function, resolve, unknown
from orchestrator.worker.compilers.script import Script, call, literal
from orchestrator.worker.failures import Failed, failure_from, root_cause
from orchestrator.worker.journal import Journal
from orchestrator.worker.portable.case import Case
from orchestrator.worker.portable.spy import Spy

PUBLIC_BACKENDS = {"dynamo": "eager", "aot": "aot_eager", "inductor": "inductor"}
NOTHING_COMPILED = "nothing was compiled"
HOLD_FOR_RECOMPILES = ("check_not", "max_graph_breaks")
SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")


def configure_inductor() -> None:
    # A cached graph would skip the very stages under test, and could carry a planted bug.
    torch._inductor.config.fx_graph_cache = False
    torch._functorch.config.enable_autograd_cache = False
    torch._dynamo.config.automatic_dynamic_local_pgo = False
    # A pool of compile processes does not survive a fork.
    torch._inductor.config.compile_threads = 1


class Inductor(Compiler):
    promised = frozenset({"mutation", "buffers", "aliasing", "strides", "gradients"})
    has_eager_stream = compiles_on_first_call = True
    suppressing = False

    @classmethod
    def warm_up(cls, model: Any, inputs: tuple[Any, ...], exported: Any) -> None:
        configure_inductor()
        torch.compile(model)(*inputs)
        torch._dynamo.reset()

    def mark_dynamic(self, tensor: Any, axis: int) -> None:
        torch._dynamo.maybe_mark_dynamic(tensor, axis)

    def mark_dynamic_lines(self, tensor: str, axis: str | int) -> list[str]:
        return [f"torch._dynamo.maybe_mark_dynamic({tensor}, {axis})"]

    def compile(self, case: Case, model: Any, journal: Journal, eager_stream: bool) -> Function:
        configure_inductor()
        torch._dynamo.reset()
        # Where Dynamo would fall back to eager in silence, it must say so.
        self.suppressing = self.suppressing or torch._dynamo.config.suppress_errors
        torch._dynamo.config.suppress_errors = False
        torch._dynamo.config.fail_on_recompile_limit_hit = True
        self.swallowed: Exception | None = None
        self.runs = self.breaks = 0
        own = self._other_backend()
        last = self.stages[: self.backend.stop][-1].name
        self.spy = Spy(last, self._options(eager_stream), own, journal.enter)
        backend: Function = self.spy
        if self.planted and self.backend.stop is None:
            self.plant_natively()
            backend = self.planted.in_backend(backend)
        compiled = torch.compile(model, backend=self._watched(backend), **self._settings())

        def run(*args: Any, **kwargs: Any) -> Any:
            journal.enter("dynamo")
            return compiled(*args, **kwargs)

        return run

    def after_call(self, journal: Journal) -> None:
        # A recompile meets the same breaks again, so each call's are counted apart.
        breaks, self.breaks = self.spy.graph_breaks - self.breaks, self.spy.graph_breaks
        metrics = journal.report.metrics
        metrics["graph_breaks"] = max(breaks, metrics.get("graph_breaks", 0))
        if self.swallowed:
            raise self._suppressed(self.swallowed, journal)
        if self.spy.runs == self.runs:
            message = f"{NOTHING_COMPILED}: {_why_nothing()}"
            failure = Failed.because("check", "dynamo", message).failure
            raise Failed(replace(failure, reducible=False))
        for stage in self.stages[: self.backend.stop]:
            artifacts = self.spy.artifacts[stage.name]
            if self.runs == 0:
                self.inspect(stage, artifacts, journal, breaks)
            else:
                checks = self.checks_of(stage)
                bans = {key: checks[key] for key in HOLD_FOR_RECOMPILES if key in checks}
                self.hold_to(stage, bans, artifacts, breaks)
        self.runs = self.spy.runs

    def failed_while_running(self, error: Exception, journal: Journal) -> Failed:
        for stage, artifacts in self.spy.artifacts.items():
            self.keep(stage, artifacts)
        if isinstance(error, exc.FailOnRecompileLimitHit):
            message = "the recompile limit was hit, and further calls would run in eager"
            return Failed.because("check", "dynamo", message)
        is_dynamos = isinstance(error, exc.TorchDynamoException)
        if journal.stage == "run" and not is_dynamos:
            return journal.failed(error, "run")
        if journal.stage == "run":
            journal.enter("dynamo")
        if self.suppressing:
            return self._suppressed(error, journal)
        return self.failed_while_compiling(error, journal)

    def is_unsupported(self, error: Exception) -> bool:
        missing = (NotImplementedError, torch._inductor.exc.OperatorIssue)
        cause = root_cause(error)
        return isinstance(cause, missing) and "Lowering" not in type(cause).__name__

    def write(self, script: Script, eager_stream: bool) -> None:
        last, own = self.stages[-1].name, self.backend.torch_backend
        backend = literal(own or PUBLIC_BACKENDS[last])
        if own and ":" in own:
            backend = script.use_own(own)
        options = self._options(eager_stream) if last in ("inductor", "backend") else {}
        self.write_fault(script)
        checks = [
            line
            for stage in self.stages
            for line in self.check_line(
                script, stage, f'spy.artifacts["{stage.name}"]', "spy.graph_breaks"
            )
        ]
        planted = self.fault and not self.fault.native
        if checks or planted:
            script.use_portable("spy", "Spy")
            arguments = [literal(last), literal(options), *[backend] * bool(own)]
            script.add(*["global spy"] * bool(checks), call("spy = Spy", *arguments))
            backend, options = "fault.in_backend(spy)" if planted else "spy", {}
        script.after_calls += checks
        if script.failure.kind == "check" and not checks:
            script.add("torch._dynamo.config.suppress_errors = False")
            script.add("torch._dynamo.config.fail_on_recompile_limit_hit = True")
            graphs = 'torch._dynamo.utils.counters["stats"]["unique_graphs"]'
            script.after_calls.append(f'assert {graphs}, "{NOTHING_COMPILED}"')
        arguments = ["model", *[f"backend={backend}"] * (backend != '"inductor"')]
        more = self._settings() | ({"options": options} if options else {})
        script.add("return " + call("torch.compile", *arguments, **more))

    def _other_backend(self) -> Any:
        name = self.backend.torch_backend
        if name and ":" in name:
            return resolve(name)
        if name and name not in (known := torch.compiler.list_backends(exclude_tags=())):
            raise unknown("torch.compile backend", name, known)
        return name

    def _settings(self) -> dict[str, Any]:
        settings = {"fullgraph": self.backend.fullgraph or None, "dynamic": self.backend.dynamic}
        return {name: value for name, value in settings.items() if value is not None}

    def _options(self, eager_stream: bool) -> dict[str, Any]:
        if self.backend.torch_backend:
            return dict(self.backend.options)
        return inductor_options(self.backend.options, eager_stream)

    def _watched(self, backend: Function) -> Function:
        def watched(module: Any, inputs: list[Any]) -> Any:
            try:
                self.spy.enter(self.spy.last)
                compiled = backend(module, inputs)
            except (exc.RestartAnalysis, exc.SkipFrame):
                raise
            except Exception as error:
                self.swallowed = error
                raise

            def run(*arguments: Any) -> Any:
                self.spy.enter("run")
                return compiled(*arguments)

            return run

        return watched

    def _suppressed(self, error: Exception, journal: Journal) -> Failed:
        failure = failure_from(error, "check", journal.stage)
        message = f"a compile error is suppressed, so the model runs in eager: {failure.message}"
        return Failed(replace(failure, message=message, reducible=False))


def inductor_options(given: dict[str, Any], eager_stream: bool) -> dict[str, Any]:
    options, known = _dotted(given), torch._inductor.config._config
    for name in options.keys() - known.keys():
        raise unknown("Inductor option", name, known)
    return options | ({"fallback_random": True} if eager_stream else {})


def _dotted(options: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads an unquoted cpp.simdlen as a table, and Inductor wants the dotted name."""
    known = torch._inductor.config._config
    flat: dict[str, Any] = {}
    for name, value in options.items():
        is_section = isinstance(value, dict) and prefix + name not in known
        flat |= _dotted(value, f"{prefix}{name}.") if is_section else {prefix + name: value}
    return flat


def _why_nothing() -> str:
    for name in SWITCHES:
        if os.environ.get(name) == "1":
            return f"{name}=1 disables torch.compile"
    if torch._dynamo.config.disable:
        return "torch._dynamo.config.disable is set"
    counters = torch._dynamo.utils.counters
    for reason in (*counters["graph_break"], *counters["unimplemented"]):
        return f"Dynamo gave up: {reason.strip().splitlines()[0]}"
    return "Dynamo captured no operator. The model has none, or the compiler is disabled for it"
