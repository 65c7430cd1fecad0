"""A Relax case that never got past loading. There is nothing to reduce, and maybe no TVM."""

from __future__ import annotations

from pathlib import Path

from orchestrator.model.reports import Failure
from orchestrator.model.requests import Reduce
from orchestrator.worker.formats.relax.case import code_file
from orchestrator.worker.literals import literal
from orchestrator.worker.programs.program import Program
from orchestrator.worker.programs.subject import Subject
from orchestrator.worker.scripts import layout
from orchestrator.worker.scripts.project_files import ProjectFiles

SCRIPT = """{title}

from pathlib import Path

import tvm.script

CASE = Path(__file__).resolve().parent / {case}
tvm.script.from_source(CASE.read_text(encoding="utf-8-sig"))
"""


class UnloadableSubject(Subject):
    def __init__(self, request: Reduce) -> None:
        super().__init__()
        trial = request.trial
        self.project_files = ProjectFiles(Path(trial.root), code_file(trial), request.report.reads)

    def write_reproducer(
        self, program: Program | None, failure: Failure, folder: Path
    ) -> list[str]:
        # The case is code, whatever its file is called.
        self.project_files.pack(folder, [self.project_files.case], ())
        title, case = (
            layout.docstring("tvm", failure.message),
            literal(self.project_files.case_path),
        )
        (folder / "repro.py").write_text(SCRIPT.format(title=title, case=case), encoding="utf-8")
        return []
