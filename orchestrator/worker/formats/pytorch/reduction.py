"""A PyTorch case as a subject of reduction."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.model.device_names import is_cpu
from orchestrator.model.reports import Failure
from orchestrator.model.requests import Reduce
from orchestrator.model.trials import Backend, CaseRef, Trial, Variation
from orchestrator.worker import devices
from orchestrator.worker.compilers.built import BUILT_STAGE
from orchestrator.worker.compilers.flat_calls import is_array
from orchestrator.worker.compilers.live import ANY_MODEL
from orchestrator.worker.compilers.script import Traits
from orchestrator.worker.formats.pytorch.bundler import (
    CANDIDATE,
    ENTER_LOCAL,
    NO_CODE,
    Bundler,
    opening_line,
)
from orchestrator.worker.formats.pytorch.code_reduction import AroundGraph, ReducedGraph, WholeCode
from orchestrator.worker.formats.pytorch.device_eager import DeviceEager
from orchestrator.worker.formats.pytorch.eager import Captured, Eager
from orchestrator.worker.formats.pytorch.kernel_reduction import KernelSubject
from orchestrator.worker.formats.pytorch.source import Source
from orchestrator.worker.judge.examination import IMPORTING
from orchestrator.worker.literals import literal
from orchestrator.worker.portable.case import module_name
from orchestrator.worker.programs.code import effects
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.programs.program import Flow, Leaf, Program
from orchestrator.worker.programs.subject import Subject
from orchestrator.worker.scripts import layout
from orchestrator.worker.scripts.inlining import CannotInline
from orchestrator.worker.scripts.reproducer import Model, time_limit

# A probe that did not inherit the case loads it, for the operators that it defines.
LOADING_CASE = """import pathlib, sys
from orchestrator.worker.portable.case import import_file
if {module!r} not in sys.modules:
    import_file(pathlib.Path({path!r}))"""


class PyTorchSubject(Subject):
    def __init__(self, request: Reduce) -> None:
        super().__init__()
        assert request.report.failure
        self.failure = request.report.failure
        if is_cpu(request.trial.backend.device):
            devices.hide_gpus()
        self.request, self.original, self.bundler = request, request.trial, Bundler(request)
        self.file, self.notes = self.bundler.file, self.bundler.notes
        self.privacy = self.bundler.reads.privacy
        self.gradients = request.report.gradients

    def programs(self) -> Iterator[Program]:
        # What crashed or hung while it was loaded would take this process with it.
        if self.failure.in_case or self.failure.signature.stage == IMPORTING:
            return
        if self.bundler.compiler.runs_as_it_is:
            return
        kind = Eager if is_cpu(self.original.backend.device) else DeviceEager
        self._eager: Eager | DeviceEager = kind(self.request)
        for number in itertools.count():
            with self.bundler.limited():
                found = self._captured(number)
            self.operators = found.operators
            if found.program is None:
                break
            yield found.program
        self.notes += [f"a graph could not be captured: {text}" for text in found.obstacles]

    def flow(self, program: Program) -> Flow | None:
        with self.bundler.limited():
            return self._eager.flow(program)

    def refitted(self, program: Program) -> Program | None:
        with self.bundler.limited():
            return self._eager.refitted(program)

    def trial(self, program: Program, folder: Path) -> Trial:
        source = Source(program, self.privacy)
        source.save_data(folder)
        head = [*sorted(source.imports), "keep_devices = True"]
        if _has_own_operators(program):
            head.append(LOADING_CASE.format(module=module_name(self.file), path=str(self.file)))
        text = "\n".join([*head, source.definitions, ""])
        (folder / CANDIDATE).write_text(text, encoding="utf-8")
        case = CaseRef("python", str(folder / CANDIDATE))
        # The program has the values of the run that failed.
        trial = replace(self.original, runs=1, unseen_inputs=False, variation=Variation())
        return replace(trial, case=case, training=self.gradients)

    def write_reproducer(
        self, program: Program | None, failure: Failure, folder: Path
    ) -> list[str]:
        if failure.signature.stage == IMPORTING:
            return self._write_import(failure, folder)
        if program is None:
            return self.bundler.write(folder, self._whole(), failure)
        model, own = replace(self._reduced(program), last=failure.call), self._effects(program)
        if own is None and _has_own_operators(program):
            path = f"HERE / {literal(self.bundler.project.case_path)}"
            line = f"import_file({path})  # it registers its own operators"
            imports = model.imports | {"from case import import_file"}
            model = replace(model, imports=imports, first_lines=(line,))
        return self.bundler.write(folder, model, failure, own or NO_CODE)

    def blame(self, shows: Callable[[Backend], bool | None]) -> str | None:
        if self.bundler.compiler.runs_as_it_is:
            return "run"
        return BUILT_STAGE if self._built else self.bundler.compiler.blame(shows)

    @property
    def _built(self) -> str:
        return "" if self.original.variation.rebuilt else self.request.report.built

    def whole_code(self) -> WholeCode | None:
        """None for a case with a ModelNew too, which a cut would part from its Model."""
        has_kernel = self.request.report.kernel_inputs is not None
        if has_kernel or self.failure.signature.stage == IMPORTING:
            return None
        return WholeCode(self.bundler)

    def kernel(self) -> KernelSubject | None:
        is_of_call = self.failure.signature.stage == "run" and not self.failure.overruns
        return (
            KernelSubject(self.bundler)
            if self.request.report.kernel_inputs and is_of_call
            else None
        )

    def needing_code(self, program: Program, folder: Path) -> ReducedGraph | None:
        """None if nothing that the case does as it loads can have helped the graph to fail."""
        own, has_own_operators = self._effects(program), _has_own_operators(program)
        if own and (
            own.tree.body or has_own_operators or effects.may_change_settings(self.bundler.code)
        ):
            return ReducedGraph(self._reduced(program), folder, has_own_operators)
        return None

    def around(self, graph: ReducedGraph) -> AroundGraph:
        return AroundGraph(self.bundler, graph)

    def quicker_backend(self) -> Backend | None:
        is_apt = self.failure.kind in ("compute", "compile", "run")
        return (
            self.bundler.compiler.quicker_backend() if is_apt and not self.original.fault else None
        )

    def shorter_backends(self) -> list[Backend]:
        compiler, stage = self.bundler.compiler, self.failure.signature.stage
        if self.original.fault or not compiler.compiles_on_first_call:
            return []
        stops = enumerate(compiler.stages[:-1], start=1)
        return [replace(compiler.backend, stop=n) for n, x in stops if stage in ("run", x.name)]

    def _effects(self, program: Program) -> Code | None:
        with suppress(CannotInline):
            return effects.import_effects(self.bundler.code, _has_own_operators(program))
        return None

    def _write_import(self, failure: Failure, folder: Path) -> list[str]:
        compiler, project = self.original.backend.compiler, self.bundler.project
        private = project.pack(folder, project.of_compiler([compiler.partition(":")[0]]), ())
        imports = layout.import_block(
            ["import faulthandler"], self.bundler.project.search_path(True), ()
        )
        lines = [time_limit(self.original), f"import {compiler.partition(':')[0]}", ""]
        parts = [layout.docstring(compiler, failure.message), imports, "\n".join(lines)]
        (folder / "repro.py").write_text("\n\n".join(parts), encoding="utf-8")
        return private

    def _captured(self, number: int) -> Captured:
        if isinstance(self._eager, Eager):
            if found := self._eager.captured_without_gpu(number):
                return found
            # The case uses a GPU although its backend does not.
            devices.spoil_forks()
            self._eager = DeviceEager(self.request)
        return self._eager.captured(number)

    def _whole(self) -> Model:
        trial, path = self.original, f"HERE / {literal(self.bundler.project.case_path)}"
        lines = [ENTER_LOCAL, opening_line(path, trial)]
        imports = frozenset({"import os", "from case import Case"})
        if self.failure.kind == "timeout":
            lines.insert(0, time_limit(trial))
        traits = replace(ANY_MODEL, methods=self.request.report.methods, built=self._built)
        return Model("\n".join(lines), imports, traits, self.gradients)

    def _reduced(self, program: Program) -> Model:
        if not self.bundler.compiler.compiles_on_first_call:
            program = _with_varying_sizes(program)
        source = Source(program, self.privacy)
        mutates = any(op.mutates or "norm" in op.short_name for op in program.ops)
        inputs = source.inputs
        traits = Traits(
            dynamic=any(leaf.dynamic for leaf in inputs),
            strided=not all(x.is_contiguous() for leaf in inputs for x in leaf.values),
            mutates_inputs=any(op.mutates for op in program.ops),
            has_state=mutates and any(x.role == "buffer" for x in program.leaves.values()),
            sequence=program.calls > 1,
            special_values=self._has_special_values(program),
        )
        sizes = [sum(x.values[call].numel() for x in inputs) for call in range(program.calls)]
        return Model(
            source.definitions,
            frozenset(source.imports),
            traits,
            self.gradients,
            calls=program.calls,
            example=sizes.index(max(sizes)),
            dynamic_axes=tuple(
                (i, axis) for i, x in enumerate(inputs) for axis in sorted(x.dynamic)
            ),
            own_names=frozenset(),
            private=source.private,
        )

    def _has_special_values(self, program: Program) -> bool:
        if not (self.bundler.compiler.takes_arrays and (flow := self.flow(program))):
            return True
        inputs = [flow[0][name] for name, leaf in program.leaves.items() if leaf.role == "input"]
        return not all(map(is_array, [*inputs, *(x.within(flow[0]) for x in program.outputs)]))


def _with_varying_sizes(program: Program) -> Program:
    """Where none is declared, the gate exports with the sizes that vary from call to call."""

    def varying(leaf: Leaf) -> frozenset[int]:
        sizes = zip(*(x.shape for x in leaf.values), strict=False)
        return frozenset(axis for axis, each in enumerate(sizes) if len(set(each)) > 1)

    leaves = program.leaves.values()
    if program.calls == 1 or any(leaf.dynamic for leaf in leaves):
        return program
    return program.with_leaves(replace(leaf, dynamic=varying(leaf)) for leaf in leaves)


def _has_own_operators(program: Program) -> bool:
    return any(op.is_custom for op in program.every_op)
