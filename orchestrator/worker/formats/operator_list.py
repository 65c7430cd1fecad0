"""A backend's operator list, as a case and for `regress stubs`."""

from __future__ import annotations

import importlib
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.model.reports import Failure, Signature
from orchestrator.model.requests import MakeStubs, Reduce, Stubs
from orchestrator.model.trials import Trial
from orchestrator.worker import portable
from orchestrator.worker.failures import LONGEST_MESSAGE, Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.literals import literal
from orchestrator.worker.programs.program import Program
from orchestrator.worker.programs.subject import Subject
from orchestrator.worker.scripts.layout import LOCAL, docstring

STAGE = "torchgen"
CPP_SUFFIXES = (".cpp", ".cc", ".cxx")
SCRIPT = """{title}

import sys
import tempfile
from pathlib import Path

LOCAL = Path(__file__).resolve().parent / "{local}"
sys.path.insert(1, str(LOCAL))

import backend_yaml


def main():
    source, kernels = LOCAL / {source}, {kernels}
    problems = backend_yaml.problems(source, kernels)
    assert not problems, "\\n".join(problems)
    with tempfile.TemporaryDirectory() as folder:
        backend_yaml.generate(source, folder, dry_run=False)


if __name__ == "__main__":
    main()
"""


def examine(trial: Trial, journal: Journal) -> None:
    checker = _checker()
    with journal.step("load", "parse"):
        source, kernels = files_of(trial)
        if kernels and not kernels.is_file():
            raise Failed.because("parse", "load", f"impl: there is no file {kernels}")
        # A file that is not there today may be tomorrow, and the cache goes by what was opened.
        for candidate in _beside(source):
            _try_to_open(candidate)
        try:
            checker.read(source)
        except checker.Unreadable as error:
            raise Failed.because("parse", "load", f"{source.name}: {error}") from None
    if kernels is None:
        journal.report.caveats.append(f"there is no {source.stem}.cpp, so no kernel was checked")
    with journal.step(STAGE, "compile"):
        if found := checker.problems(source, kernels):
            signature = Signature("check", STAGE, "the list does not fit its kernels or torch")
            message = "; ".join(x.partition(": ")[0] if "::" in x else x for x in found)
            details = "\n".join(found)
            raise Failed(Failure(signature, message[:LONGEST_MESSAGE], details, "AssertionError"))
        checker.generate(source, str(journal.folder / "stubs"), dry_run=False)


def make_stubs(request: MakeStubs) -> Stubs:
    os.chdir(request.folder)
    try:
        checker = _checker()
    except Failed as failed:
        return Stubs(error=str(failed))
    source, kernels = Path(request.source), Path(request.impl) if request.impl else None
    try:
        if found := checker.problems(source, kernels):
            return Stubs(problems=tuple(found))
        return Stubs(tuple(checker.generate(source, request.output_dir, request.dry_run)))
    except (checker.Unreadable, AssertionError) as error:
        return Stubs(problems=(checker.one_line(error),))
    except OSError as error:
        return Stubs(error=f"cannot write to {request.output_dir}: {error.strerror}")


def files_of(trial: Trial) -> tuple[Path, Path | None]:
    """The list, and the C++ file with its kernels if there is one."""
    source = Path(trial.root, trial.case.location)
    if "impl" in trial.case.parameters:
        return source, Path(trial.root, str(trial.case.parameters["impl"]))
    return source, next(filter(Path.is_file, _beside(source)), None)


class OperatorListSubject(Subject):
    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self.source, self.kernels = files_of(trial)

    def write_reproducer(
        self, program: Program | None, failure: Failure, folder: Path
    ) -> list[str]:
        (folder / LOCAL).mkdir()
        checker = Path(portable.__file__).with_name("backend_yaml.py")
        for file in filter(Path.is_file, filter(None, (checker, self.source, self.kernels))):
            shutil.copyfile(file, folder / LOCAL / file.name)
        text = SCRIPT.format(
            title=docstring("torchgen", failure.message),
            local=LOCAL,
            source=literal(self.source.name),
            kernels=self.kernels and f"LOCAL / {literal(self.kernels.name)}",
        )
        (folder / "repro.py").write_text(text, encoding="utf-8")
        return []


def subject(request: Reduce) -> OperatorListSubject:
    return OperatorListSubject(request.trial)


def _checker() -> Any:
    try:
        return importlib.import_module("orchestrator.worker.portable.backend_yaml")
    except ModuleNotFoundError as error:
        if error.name not in ("yaml", "torchgen"):
            raise
        package = "pyyaml" if error.name == "yaml" else "torch"
        message = f'an operator list needs "{package}". Add it to the environment\'s `requires`'
        raise Failed.because("infrastructure", None, message) from None


def _beside(source: Path) -> list[Path]:
    return [source.with_suffix(suffix) for suffix in CPP_SUFFIXES]


def _try_to_open(path: Path) -> None:
    with suppress(OSError):
        path.open("rb").close()
