"""Tell code, which a zip may hold, from the user's data, which stays here. Standard library only.

Each rule says what is let in. Whatever no rule names is data.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from orchestrator.model.observations import OPENED, Observation
from orchestrator.model.recording import MARK
from orchestrator.model.reports import Report
from orchestrator.model.trials import CaseRef, Trial

SCRIPT = "repro.py"
STAGES = "stages"  # among a test's diagnostics. A compiler may print small weights in them
CODE_NAME = re.compile(
    r".*\.(pyc?|pyi|pyx|sh|bash|c|cc|cpp|cxx|h|hh|hpp|inc|cu|cuh|cl|metal|s|S|ld|rs|ll|mlir|td"
    r"|jinja2?|j2|cmake|mk|dylib|so(\.\d+)*)|(GNU)?[Mm]akefile|CMakeLists\.txt"
)
PROGRAM_MARKS = (b"#!", b"\x7fELF")
# What any process may read without being asked to.
OF_THE_SYSTEM = re.compile(
    r"/(proc|sys|dev|lib\d*|usr/(lib\w*|include|share/(locale|zoneinfo)))/"
    r"|/etc/(ld\.so\..*|localtime|passwd|group|nsswitch\.conf|os-release|locale\.alias|ssl/.*cnf)$"
    r"|.*(\.(dist|egg)-info/|/pyvenv\.cfg$)"
)


def is_code(file: Path) -> bool:
    if CODE_NAME.fullmatch(file.name):
        return True
    try:
        with file.open("rb") as stream:
            return stream.read(4).startswith(PROGRAM_MARKS)
    except OSError:
        return False


def data_among(paths: Iterable[str]) -> list[str]:
    files = (path for path in paths if not OF_THE_SYSTEM.match(path) and os.path.isfile(path))
    return [path for path in files if not is_code(Path(path))]


def opened_files(reads: Iterable[str]) -> set[str]:
    """Of a report's `reads`."""
    opened = (found.path for found in map(Observation.decode, reads) if found.how == OPENED)
    return set(map(os.path.normpath, opened))


def is_captured(case: CaseRef) -> bool:
    """Whether it is a saved call of a program, or the case that was written of one."""
    return not case.kind.is_listed or (Path(case.location).parent / MARK).exists()


def may_have_read_data(trial: Trial, report: Report) -> bool:
    """For a test that was not reduced. What its compiler read counts too."""
    if trial.case.kind.is_built_in:  # its values are drawn, or those of a public model
        return False
    return is_captured(trial.case) or bool(data_among(opened_files(report.reads)))
