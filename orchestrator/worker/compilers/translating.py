"""A compiler that translates a program into a graph of another project, for a runtime to run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, ClassVar

from orchestrator.model.blame import DETOUR, PRODUCT, RULE, Part
from orchestrator.model.reports import Failure
from orchestrator.model.trials import Stage
from orchestrator.worker.compilers import detours
from orchestrator.worker.compilers.base import Function, Loss, OpenSizes
from orchestrator.worker.compilers.live import LiveScript
from orchestrator.worker.compilers.opinions import TRANSLATE, UNSURE, Opinions
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.compilers.staged import StagedCompiler
from orchestrator.worker.failures import CannotRun, Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.portable import inspection
from orchestrator.worker.portable.case import Call, Case


class TranslatingCompiler(StagedCompiler):
    """Only the runtime can run its graphs, so a second opinion tells which stage is at fault."""

    takes_arrays = True
    translator: ClassVar[str]  # whose the translations are
    either: ClassVar[str]  # whose the fault is, where no second opinion is to be had

    def compile(self, case: Case, model: Any, journal: Journal, eager_stream: bool) -> Function:
        try:
            compiled = super().compile(case, model, journal, eager_stream)
        except Failed as failed:
            if self.backend.traced:
                self._name_after(failed.failure)
            raise
        if self.is_flat:
            with self.compiling():
                self.loss = self.loss_of(compiled)
        if not self.is_audited:
            return compiled

        def audited(*args: Any, **kwargs: Any) -> Any:
            try:
                opinions = self._opinions(Call(args, kwargs))
            except Exception:  # which the compiled side is to raise too
                return compiled(*args, **kwargs)
            at_fault = self._audit(opinions)
            if not self._ends_early():
                return compiled(*args, **kwargs)
            if at_fault == UNSURE:
                raise CannotRun("no second opinion tells which stage is at fault")
            if at_fault in [stage.name for stage in self.running]:
                failed = Failed.because("compute", at_fault, "its graph is wrong, whatever runs it")
                raise Failed(replace(failed.failure, reducible=False))
            return opinions.output

        return audited

    @property
    def is_audited(self) -> bool:
        return self.backend.traced or self._ends_early()

    def loss_of(self, compiled: Function) -> Loss | None:
        raise NotImplementedError

    def provider_for(self, defaults: dict[str, str]) -> str:
        """`defaults` go by the kind of the backend's `device`."""
        kind = self.backend.device.partition(":")[0]
        if provider := self.backend.provider or defaults.get(kind):
            return provider
        raise Failed.because("infrastructure", None, f'a backend on "{kind}" needs a `provider`')

    @contextmanager
    def checking_provider(self, script: LiveScript) -> Iterator[None]:
        try:
            yield
        except AssertionError as error:
            failed = Failed.because("check", self.journal.stage, str(error))
            raise Failed(replace(failed.failure, reducible=False)) from error

    def caveat(self, text: str) -> None:
        if text not in self.journal.report.caveats:  # a varied run compiles again
            self.journal.report.caveats.append(text)

    def blame(self, shows: Callable[..., bool | None]) -> str | None:
        if shows(replace(self.backend, stop=1)):
            return self.stages[0].name
        for stop, stage in enumerate(self.stages, start=1):
            if stage.name in self.audited_stages():
                if (shown := shows(replace(self.backend, stop=stop), anyhow=True)) is None:
                    return None
                if shown:
                    return stage.name
        return self.stages[-1].name

    def audited_stages(self) -> Collection[str]:
        """Those before the last that `stage_at_fault` may name."""
        return (TRANSLATE,)

    def stage_at_fault(self, opinions: Opinions) -> str | None:
        """None if the call comes out right. In a traced probe, it tells the journal the parts."""
        raise NotImplementedError

    def translation_of(self, operator: Any) -> str:
        """Where it is written."""
        return ""

    def translated_operators(self) -> dict[Any, str]:
        return detours.operators_in(self.live.variables.get("exported"))

    def known_parts(self) -> Collection[str]:
        return detours.decompositions().keys() if self.stages[0].name == "export" else ()

    def failed_while_running(self, error: Exception, journal: Journal) -> Failed:
        if isinstance(error, CannotRun):
            raise error
        return super().failed_while_running(error, journal)

    def failed_while_compiling(self, error: Exception, journal: Journal) -> Failed:
        failed = super().failed_while_compiling(error, journal)
        # A runtime refuses a bad graph whichever stage made it, so that is yet to be found out.
        if failed.failure.kind == "compile" and journal.stage == self.stages[-1].name != "export":
            journal.enter("run")
            return journal.failed(error, "run")
        return failed

    def open_sizes(self) -> OpenSizes:
        declared = super().open_sizes()
        if not self.is_flat:
            return declared
        axes, bounds = dict[tuple[int, int], str](), set(declared.bounds)
        for place, shape in zip(self.live.variables["places"], self.input_shapes(), strict=True):
            axes |= {(place, axis): x for axis, x in enumerate(shape) if isinstance(x, str)}
        for limits in getattr(self.exported, "range_constraints", {}).values():
            bounds |= {int(x) for x in (limits.lower, limits.upper) if x.is_Integer}
        return OpenSizes(axes, frozenset(bounds))

    def input_shapes(self) -> list[list[int | str]]:
        """As the runtime has them. A size that is open is its name, or an empty text."""
        raise NotImplementedError

    def define_stage(self, stage: Stage, script: Script) -> None:
        if stage.name == TRANSLATE:
            detours.define(script, self.backend.disable)
        super().define_stage(stage, script)

    def define_call(self, script: Script) -> str:
        if self._ends_early():
            return "model"
        self.is_flat = script.artifact != "exported"
        if not self.is_flat:
            return super().define_call(script)
        self.define_compiled(script, self.is_exported(script))
        return "compiled"

    def define_compiled(self, script: Script, is_exported: bool) -> None:
        """The function `compiled`, from the last stage's artifact."""
        raise NotImplementedError

    def is_exported(self, script: Script) -> bool:
        replaced = self.runs_files.get(script.traits.built, ())
        return self.stages[0].name == "export" and TRANSLATE not in replaced

    def runner_with(self, **variables: Any) -> Function:
        """A function like the compiled one, on another artifact."""
        script = LiveScript(self.live.traits, **self.live.variables | variables)
        self.define_compiled(script, self.is_exported(script))
        return self.structured(script.value_of("compiled"))

    def can_run(self, artifact: Any) -> bool:
        return self.running[-1].name != "trace"

    def runs(self, name: str, script: Script) -> Stage | None:
        """The stage, if its own lines are in the script."""
        replaced = self.runs_files.get(script.traits.built, ())
        stages = (x for x in self.running if not (x.function or x.name in replaced))
        return next((stage for stage in stages if stage.name == name), None)

    def _ends_early(self) -> bool:
        return 1 < len(self.running) < len(self.stages)

    def _opinions(self, call: Call) -> Opinions:
        return Opinions(self.live.variables["model"], self.example, call)

    def _audit(self, opinions: Opinions) -> str | None:
        at_fault = self.stage_at_fault(opinions)
        if opinions.writes_state:
            part = Part("the writes to buffers", "", RULE, optional=False, one_fault=True)
            self.journal.touched(replace(part, owner="which the file does not keep"))
        if at_fault and self.exported and (guard := self.guard_against(opinions.call)):
            part = Part("the guards of torch.export", "", RULE, after=guard, optional=False)
            self.journal.touched(replace(part, unfinished=True, owner="which the file lacks"))
            return TRANSLATE
        if self.backend.traced and at_fault in (TRANSLATE, UNSURE):
            for part in self.translations(opinions.wrong_node):
                self.journal.touched(
                    replace(part, owner=self.either) if at_fault == UNSURE else part
                )
        return at_fault

    def _name_after(self, failure: Failure) -> None:
        if (stage := failure.signature.stage) == "run":
            with suppress(Exception):
                self._audit(self._opinions(self.example))
        elif stage == TRANSLATE:
            parts = list(self.translations())
            named = [x for x in parts if x.name.removeprefix(detours.PREFIX) in failure.message]
            for part in named or parts:
                self.journal.touched(part)

    def translations(self, wrong: Any = None) -> Iterator[Part]:
        """The ways round them, and then the code: of the node `wrong`, or else of every node."""
        exported = detours.operators_in(self.live.variables.get("exported"))
        suspects = (
            {wrong.target: detours.subject_of(wrong)} if wrong else self.translated_operators()
        )
        graph, owner = "", self.translator
        with suppress(Exception):  # a translation that raised has no graph
            graph = inspection.text_of(self.artifacts[TRANSLATE])
        for target, subject in suspects.items():
            name, where = detours.name_of(target), self.translation_of(target)
            if target in exported and detours.PREFIX + name in detours.decompositions():
                yield Part(detours.PREFIX + name, where, DETOUR, subject=subject, owner=owner)
            yield Part(name, where, RULE, "", graph, False, subject, owner=owner)
        yield Part(PRODUCT, after=graph, optional=False)
