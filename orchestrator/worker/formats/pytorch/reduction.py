"""A PyTorch case as a subject of reduction."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from orchestrator.shared.device_names import is_cpu
from orchestrator.shared.protocol import Backend, CaseRef, Failure, Reduce, Trial
from orchestrator.worker import cases, devices
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.compilers.base import Compiler
from orchestrator.worker.compilers.script import Traits
from orchestrator.worker.formats.pytorch.device_eager import DeviceEager
from orchestrator.worker.formats.pytorch.eager import Captured, Eager
from orchestrator.worker.formats.pytorch.source import Source
from orchestrator.worker.judge.examination import IMPORTING
from orchestrator.worker.literals import call, literal
from orchestrator.worker.portable.case import module_name
from orchestrator.worker.processes import tree
from orchestrator.worker.programs.program import Flow, Program
from orchestrator.worker.scripts import layout
from orchestrator.worker.scripts.project_files import ProjectFiles
from orchestrator.worker.scripts.reproducer import START_UP_SECONDS, Model, Writer, time_limit

CANDIDATE = "candidate.py"
BUILT_IN = ("aten", "prims", "torch", "operator", "math", "builtins", "Tensor")
ANY_TRAITS = Traits(True, True, True, True, True, original=True)
# A probe that did not inherit the case loads it, for the operators that it defines.
LOADING_CASE = """import pathlib, sys
from orchestrator.worker.processes import tree
from orchestrator.worker.portable.case import import_file
if {module!r} not in sys.modules:
    import_file(pathlib.Path({path!r}))"""


class PyTorchSubject:
    operators: int | None = None

    def __init__(self, request: Reduce) -> None:
        self.request, self.original, self.scratch = request, request.trial, Path(request.scratch)
        self.file = cases.case_file(self.original, self.scratch)
        self.notes: list[str] = []
        if is_cpu(self.original.backend.device):
            devices.hide_gpus()
        self.gradients = request.report.gradients

    @cached_property
    def compiler(self) -> Compiler:
        backend = self.original.backend
        with self._limited():
            return compiler_class(backend.compiler)(backend, self.original.fault)

    def programs(self) -> Iterator[Program]:
        assert self.request.report.failure
        # What crashed or hung while it was loaded would take this process with it.
        if self.request.report.failure.signature.stage in self._own_stages():
            return
        kind = Eager if is_cpu(self.original.backend.device) else DeviceEager
        self._eager: Eager | DeviceEager = kind(self.request)
        for number in itertools.count():
            with self._limited():
                found = self._captured(number)
            self.operators = found.operators
            if found.program is None:
                break
            yield found.program
        self.notes += [f"a graph could not be captured: {text}" for text in found.obstacles]

    def flow(self, program: Program) -> Flow | None:
        with self._limited():
            return self._eager.flow(program)

    def refitted(self, program: Program) -> Program | None:
        with self._limited():
            return self._eager.refitted(program)

    def trial(self, program: Program, folder: Path) -> Trial:
        source = Source(program)
        source.save_data(folder)
        head = [*sorted(source.imports), "keep_devices = True"]
        if _has_own_operators(program):
            head.append(LOADING_CASE.format(module=module_name(self.file), path=str(self.file)))
        text = "\n".join([*head, source.definitions, ""])
        (folder / CANDIDATE).write_text(text, encoding="utf-8")
        case = CaseRef("python", str(folder / CANDIDATE))
        return replace(
            self.original, case=case, runs=1, training=self.gradients, unseen_inputs=False
        )

    def write_reproducer(self, program: Program | None, failure: Failure, folder: Path) -> None:
        if failure.signature.stage == IMPORTING:
            self._write_import(failure, folder)
            return
        (folder / CANDIDATE).unlink(missing_ok=True)
        model = self._reduced(program) if program else self._whole()
        writer = Writer(self.original, self.compiler, model, failure)
        needs_case = program is None or _has_own_operators(program)
        modules = writer.script.portable | ({"case"} if needs_case else set())
        if "case" in modules:
            modules.add("placement")
        project = writer.script.needs_project or needs_case
        left_out = self._project_files.pack(folder, modules, project, whole=program is None)
        if left_out and program is None:
            self.notes.append(f"too large for the bundle: {', '.join(left_out)}")
        search_path = self._project_files.search_path(project) if project or modules else []
        text = writer.text(search_path, modules | self._project_files.modules())
        (folder / "repro.py").write_text(text, encoding="utf-8")

    def blame(self, shows: Callable[[Backend], bool | None]) -> str | None:
        return self.compiler.blame(shows)

    def _limited(self) -> AbstractContextManager[None]:
        """For users' code. A capture runs the model and traces it, so it gets two tests' time."""
        return tree.time_limit(2 * self.original.timeout + START_UP_SECONDS)

    def _own_stages(self) -> list[str]:
        return [IMPORTING, "load", *([] if self.original.backend.reference else ["reference"])]

    def _write_import(self, failure: Failure, folder: Path) -> None:
        self._project_files.pack(folder, (), project=True, whole=False)
        compiler = self.original.backend.compiler
        imports = layout.import_block(
            ["import faulthandler"], self._project_files.search_path(True), ()
        )
        lines = [time_limit(self.original), f"import {compiler.partition(':')[0]}", ""]
        parts = [layout.docstring(compiler, failure.message), imports, "\n".join(lines)]
        (folder / "repro.py").write_text("\n\n".join(parts), encoding="utf-8")

    def _captured(self, number: int) -> Captured:
        if isinstance(self._eager, Eager):
            if found := self._eager.captured_without_gpu(number):
                return found
            devices.spoil_forks()
            self._eager = DeviceEager(self.request)
        return self._eager.captured(number)

    @cached_property
    def _project_files(self) -> ProjectFiles:
        return ProjectFiles(Path(self.original.root), self.file, self.request.report.reads)

    def _whole(self) -> Model:
        trial, path = self.original, f"HERE / {literal(self._project_files.case_path)}"
        settings = {"parameters": trial.case.parameters, "training": trial.training}
        settings["device"] = trial.backend.device != "cpu" and trial.backend.device
        given = {name: value for name, value in settings.items() if value}
        lines = [f'os.chdir(HERE / "{layout.LOCAL}")', call("case = Case.from_file", path, **given)]
        imports = frozenset({"import os", "from case import Case"})
        if self.request.report.failure and self.request.report.failure.kind == "timeout":
            lines.insert(0, time_limit(trial))
        return Model("\n".join(lines), imports, ANY_TRAITS, self.gradients)

    def _reduced(self, program: Program) -> Model:
        source = Source(program)
        definitions, imports = source.definitions, set(source.imports)
        if _has_own_operators(program):
            imports.add("from case import import_file")
            path = f"HERE / {literal(self._project_files.case_path)}"
            definitions = (
                f"import_file({path})  # it registers its own operators\n\n\n{definitions}"
            )
        mutates = any(op.mutates or "norm" in op.short_name for op in program.ops)
        inputs = source.inputs
        traits = Traits(
            dynamic=any(leaf.dynamic for leaf in inputs),
            strided=not all(x.is_contiguous() for leaf in inputs for x in leaf.values),
            mutates_inputs=any(op.mutates for op in program.ops),
            has_state=mutates and any(x.role == "buffer" for x in program.leaves.values()),
            sequence=program.calls > 1,
        )
        sizes = [sum(x.values[call].numel() for x in inputs) for call in range(program.calls)]
        return Model(
            definitions,
            frozenset(imports),
            traits,
            self.gradients,
            calls=program.calls,
            example=sizes.index(max(sizes)),
            dynamic_axes=tuple(
                (i, axis) for i, x in enumerate(inputs) for axis in sorted(x.dynamic)
            ),
            uses_device=program.uses_device,
        )


def _has_own_operators(program: Program) -> bool:
    return any(target.split(".")[0] not in BUILT_IN for target in program.operators)
