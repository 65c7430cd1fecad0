"""A Relax case as a subject of reduction."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from orchestrator.model.plain_values import literals_in
from orchestrator.model.privacy import SCRIPT
from orchestrator.model.reports import Failure
from orchestrator.model.requests import Reduce
from orchestrator.model.trials import Backend, CaseRef, Trial
from orchestrator.worker.compilers.tvm.compiler import Tvm
from orchestrator.worker.formats.relax import inference, loading, tracing
from orchestrator.worker.formats.relax.case import CODE, ERROR, INPUTS, PARAMS, PASSES, read_case
from orchestrator.worker.formats.relax.reading import Unreadable, read_program
from orchestrator.worker.formats.relax.reproducer import RelaxScript
from orchestrator.worker.formats.relax.writing import Source, is_inline, save_data
from orchestrator.worker.programs.privacy import Privacy
from orchestrator.worker.programs.program import Flow, Program
from orchestrator.worker.programs.subject import Subject
from orchestrator.worker.scripts import references
from orchestrator.worker.scripts.evidence import without_values
from orchestrator.worker.scripts.project_files import ProjectFiles

# Such failures, by kind or by aspect, do not repay a build to learn the real values.
WHATEVER_THE_VALUES = {"compile", "check", "dtype"}


class RelaxSubject(Subject):
    def __init__(self, request: Reduce) -> None:
        super().__init__()
        assert request.report.failure
        self.original, self.failure = request.trial, request.report.failure
        self.case = read_case(self.original)
        self.loaded = loading.load(self.case, self.failure.run)
        self.backend = self.latest = self.case.tested(self.original.backend)
        self.dataflow = ".dataflow(" in self.case.text
        self.unoptimized = tracing.UnoptimizedValues(self.original)
        own = [self.case.file.with_name(x) for x in (ERROR, PASSES, INPUTS, PARAMS)]
        self.project_files = ProjectFiles(
            Path(self.original.root), self.case.file, request.report.reads, map(str, own)
        )
        # Every constant of its operators stands in its text, which is code.
        constants = literals_in(ast.parse(self.case.text))
        self.privacy = Privacy(bool(self.case.inputs or self.case.params), constants)

    def programs(self) -> Iterator[Program]:
        try:
            program = replace(read_program(self.loaded), passes=self.case.passes)
        except Unreadable as reason:
            self.notes.append(f"only a main of operators can be reduced, and {reason}")
            return
        self.operators = len(program.ops)
        leaves = program.leaves.values()
        # Few bugs need a symbolic size, and a graph without any is easier to cut.
        yield program.with_leaves(replace(leaf, dynamic=frozenset()) for leaf in leaves)
        if any(leaf.dynamic for leaf in leaves):
            dynamic = [leaf.first.shape[axis] for leaf in leaves for axis in leaf.dynamic]
            yield self._with_dynamic_results(program, set(dynamic))

    def flow(self, program: Program) -> Flow | None:
        if (variables := inference.infer(program)) is None:
            return None
        signature = self.failure.signature
        if {signature.kind, signature.cause} & WHATEVER_THE_VALUES and (
            made := tracing.invented(program, variables)
        ):
            return [made]
        if (values := self.unoptimized.values(program, variables)) is None:
            made = tracing.invented(program, variables)
            return [made] if made else None
        return None if any(inference.out_of_range(program, variables, values)) else [values]

    def refitted(self, program: Program) -> Program | None:
        return inference.refitted(program)

    def trial(self, program: Program, folder: Path) -> Trial:
        """The level and the passes go in the backend, where `blame` can change them."""
        Source(program, self.dataflow).save(folder)
        case = CaseRef("fuzzer", str(folder))
        backend, signature = self._backend(program), self.failure.signature
        if (signature.kind, signature.stage) == ("compile", "optimize"):
            backend = replace(backend, stop=len(backend.stages) - 1)
        return replace(self.original, case=case, backend=backend, runs=1)

    def write_reproducer(
        self, program: Program | None, failure: Failure, folder: Path
    ) -> list[str]:
        self.latest = self._backend(program)
        if program is None:
            text, inputs, params = self.case.text, self.loaded.inputs, self.loaded.params
            save_data(folder, inputs, params)
        else:
            source = Source(program, self.dataflow)
            text, inputs, params = source.text, source.inputs, source.params
        if program and program.passes is not None:
            (folder / PASSES).write_text("".join(f"{x}\n" for x in program.passes), "utf-8")
        trial = replace(self.original, backend=self.latest)
        private = self._private(program, folder)
        failure = without_values(failure) if private else failure
        writer = RelaxScript(trial, failure, text, inputs, params, may_spell=not private)
        modules, project = writer.script.portable, writer.script.needs_project
        imported = references.in_lines(writer.script.imports)
        files = self.project_files.of_compiler(imported) if project else set()
        private += self.project_files.pack(folder, files, modules)
        search_path = self.project_files.search_path(project) if project or modules else []
        script = writer.text(search_path, modules | self.project_files.modules())
        (folder / SCRIPT).write_text(script, encoding="utf-8")
        return private

    def _private(self, program: Program | None, folder: Path) -> list[str]:
        arrays = [name for name in (INPUTS, PARAMS) if (folder / name).exists()]
        if program is None:
            return arrays if self.privacy.reads_data else []
        leaves = list(filter(self.privacy.leaf_has_data, program.leaves.values()))
        if any(map(is_inline, leaves)):
            return [*arrays, CODE, SCRIPT]
        return arrays if leaves else []

    def blame(self, shows: Callable[[Backend], bool | None]) -> str | None:
        if not Tvm(self.latest).optimizes():
            return "build"
        # Level 0 has the same build, so as the reference it has cleared that stage already.
        plain = replace(self.latest, passes=(), opt_level=0)
        return "build" if self.latest.reference and shows(plain) else "optimize"

    def _backend(self, program: Program | None) -> Backend:
        if program is None or program.passes is None:
            return self.backend
        return replace(self.backend, passes=program.passes)

    def _with_dynamic_results(self, program: Program, sizes: set[int]) -> Program:
        """A cut must give an input that is as dynamic as the value that it stands for."""
        variables, ops = inference.infer(program) or {}, []
        for op in program.ops:
            result = variables[op.name]
            shape = () if isinstance(result, list) else inference.shape_of(result) or ()
            dynamic = frozenset(axis for axis, size in enumerate(shape) if size in sizes)
            ops.append(replace(op, dynamic=dynamic))
        return replace(program, ops=tuple(ops))
