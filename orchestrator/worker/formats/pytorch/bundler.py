"""Put a PyTorch script into its folder, with whatever it cannot do without."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from orchestrator.model.plain_values import literals_in
from orchestrator.model.privacy import SCRIPT
from orchestrator.model.reports import Failure
from orchestrator.model.requests import Reduce
from orchestrator.model.syntax_trees import expression, rewritten
from orchestrator.model.trials import Backend, Trial
from orchestrator.worker import cases
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.compilers.base import Compiler
from orchestrator.worker.formats.pytorch.case_reads import reads_of
from orchestrator.worker.literals import call, literal
from orchestrator.worker.processes import tree
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.scripts import layout, references
from orchestrator.worker.scripts.evidence import without_values
from orchestrator.worker.scripts.inlining import CannotInline, Inliner
from orchestrator.worker.scripts.project_files import ProjectFiles, pack_diagnostics
from orchestrator.worker.scripts.reproducer import START_UP_SECONDS, Model, Writer

CANDIDATE = "candidate.py"
LOADING_MODULES = {"case", "dynamic_sizes", "pairing", "placement", "variation"}
NO_CODE = Code(ast.Module([], []), {})
OWN_FUNCTION = re.compile(r"'([\w.]+):[\w.]+'")
ENTER_LOCAL = f'os.chdir(HERE / "{layout.LOCAL}")'


def opening_line(path: str, trial: Trial) -> str:
    """The line of a script that opens the case as the trial did. `path` is an expression."""
    settings: dict[str, object] = {"parameters": trial.case.parameters, "training": trial.training}
    settings["device"] = trial.backend.device != "cpu" and trial.backend.device
    settings["autocast"] = trial.autocast
    settings |= asdict(trial.variation)
    given = {name: value for name, value in settings.items() if value}
    return call("case = Case.from_file", path, **given)


class Bundler:
    def __init__(self, request: Reduce) -> None:
        self.request, self.trial = request, request.trial
        self.file = cases.case_file(self.trial, Path(request.scratch))
        self.notes: list[str] = []
        # Now, since a child would not read again what this process had already loaded.
        self.reads = reads_of(request, self.file)

    @cached_property
    def compiler(self) -> Compiler:
        backend = self.trial.backend
        # The script of a kernel that fails as it is compiles nothing.
        backend = Backend("eager") if self.request.report.kernel_inputs else backend
        with self.limited():
            return compiler_class(backend.compiler)(backend, self.trial.fault)

    @cached_property
    def project(self) -> ProjectFiles:
        test_reads = self.request.report.reads
        return ProjectFiles(Path(self.trial.root), self.file, test_reads, self.reads.files)

    @property
    def code(self) -> Code:
        """The case with the project's modules inlined. Raises CannotInline."""
        if isinstance(self._inlined, str):
            raise CannotInline(self._inlined)
        return self._inlined

    @cached_property
    def _inlined(self) -> Code | str:
        try:
            return Inliner(self.project, OWN_FUNCTION.findall(repr(self.trial.backend))).code()
        except CannotInline as reason:
            return str(reason)
        except RecursionError:
            return "its code is nested too deeply"

    def limited(self) -> AbstractContextManager[None]:
        """For users' code. A capture runs the model and traces it, so it gets two tests' time."""
        return tree.time_limit(2 * self.trial.timeout + START_UP_SECONDS)

    def write(
        self,
        folder: Path,
        model: Model,
        failure: Failure,
        own: Code = NO_CODE,
        opened: Collection[str] = (),
    ) -> list[str]:
        """Returns the private files.

        `own` is the user's code for the script, and `opened` what that was seen to read.
        """
        loads_case = any(line.startswith("from case import") for line in model.imports)
        reads_data = own is not NO_CODE and self._reads_data(own, opened)
        if reads_data:
            lines = (ENTER_LOCAL, *model.first_lines)
            model = replace(model, imports=model.imports | {"import os"}, first_lines=lines)
        if failure.is_of_evaluation and not model.traits.original:
            raise CannotInline("it goes through the case's whole evaluation")
        writer = Writer(self.trial, self.compiler, model, failure)
        if not writer.fits_the_compiler():
            raise CannotInline("the compiler calibrates on its inputs, which are not a plain list")
        modules = writer.script.portable | ({"case"} if loads_case else set())
        if "case" in modules:
            modules |= LOADING_MODULES
        if "unseen" in modules:
            modules.add("variation")
        imported = references.in_python(own.tree, self.file).modules
        files = self.project.of_modules(imported)
        if writer.script.needs_project:
            files |= self.project.of_compiler(references.in_lines(writer.script.imports))
        if loads_case or reads_data:
            files |= self.project.of_case
        # An inlined case needs its own file only as the place from which its paths start.
        is_only_a_place = self.project.case in files and not loads_case
        if is_only_a_place:
            files.remove(self.project.case)
        private = [*model.private, *self._pack(folder, files, modules)]
        if is_only_a_place:
            place = folder / self.project.case_path
            place.parent.mkdir(parents=True, exist_ok=True)
            place.touch()
        uses_regress = any(name.startswith("orchestrator") for name in imported)
        if uses_regress:
            pack_diagnostics(folder)
        if not self.reads.captured_values.isdisjoint(literals_in(own.tree)):
            private.append(SCRIPT)
        if private:
            writer.failure = without_values(failure)
        project = bool(files) or writer.script.needs_project or reads_data or uses_regress
        search_path = self.project.search_path(project) if project or modules else []
        local = self.project.modules() - {self.file.stem} | {"orchestrator"}
        text = writer.text(
            self._placed(own, reads_data), search_path, modules | local if search_path else set()
        )
        (folder / CANDIDATE).unlink(missing_ok=True)
        (folder / SCRIPT).write_text(text, encoding="utf-8")
        return private

    def pack_case(self, folder: Path) -> list[str]:
        """For a script that is written elsewhere, and loads the case. Returns the private files."""
        return self._pack(folder, self.project.of_case, LOADING_MODULES)

    def _pack(self, folder: Path, files: set[Path], modules: set[str]) -> list[str]:
        private = self.project.pack(folder, files, modules)
        note = f"too large for the bundle: {', '.join(self.project.left_out)}"
        if self.project.left_out and note not in self.notes:
            self.notes.append(note)
        # The files that were written of a captured call may spell values of its program.
        for file in files if self.reads.captured_values else ():
            is_written = file.parent == self.project.case.parent and file.suffix == ".py"
            if (
                is_written
                and literals_in(ast.parse(file.read_bytes())) & self.reads.captured_values
            ):
                private.append(self.project.path_in_bundle(file))
        return private

    def _reads_data(self, own: Code, opened: Collection[str]) -> bool:
        """Python does not see native code open a file, so a mention of its name counts too."""
        said = [x.value for x in own.nodes.values() if isinstance(x, ast.Constant)]
        words = {part for x in said if isinstance(x, str) for part in Path(x).parts} - {"/", ".."}
        places = (self.project.places[file] for file in self.project.data)
        named = (words & {*place.parts, place.suffix} for place in places)
        # A module that is imported by a computed name is read too.
        return any(named) or any(str(file.resolve()) in opened for file in self.project.read)

    def _placed(self, own: Code, reads_data: bool) -> ast.Module:
        def place(node: ast.AST) -> ast.AST:
            if not (isinstance(node, ast.Name) and node.id in own.files):
                return node
            path = literal(self.project.path_in_bundle(Path(own.files[node.id])))
            return expression(f"str(HERE / {path})" if reads_data else "__file__")

        return rewritten(own.tree, place)
