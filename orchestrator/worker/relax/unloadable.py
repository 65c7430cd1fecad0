"""A Relax case that never got past loading. There is nothing to reduce, and maybe no TVM."""

from __future__ import annotations

from pathlib import Path

from orchestrator.protocol import Failure, Reduce
from orchestrator.worker.literals import literal
from orchestrator.worker.reduce import layout
from orchestrator.worker.reduce.luggage import Luggage
from orchestrator.worker.reduce.program import Program
from orchestrator.worker.reduce.whole import WholeSubject
from orchestrator.worker.relax.case import code_file

SCRIPT = """{title}

from pathlib import Path

import tvm.script

CASE = Path(__file__).resolve().parent / {case}
tvm.script.from_source(CASE.read_text(encoding="utf-8-sig"))
"""


class UnloadableSubject(WholeSubject):
    def __init__(self, request: Reduce) -> None:
        super().__init__()
        trial = request.trial
        self.luggage = Luggage(Path(trial.root), code_file(trial), request.report.reads)

    def write_reproducer(self, program: Program | None, failure: Failure, folder: Path) -> None:
        self.luggage.pack(folder, (), project=True, whole=True)
        title, case = layout.docstring("tvm", failure.message), literal(self.luggage.case_path)
        (folder / "repro.py").write_text(SCRIPT.format(title=title, case=case), encoding="utf-8")
