"""What the host and a captured program tell each other, through the files of one folder."""

from __future__ import annotations

import fcntl
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from orchestrator.model.atomic import replacing
from orchestrator.model.reports import Report
from orchestrator.model.trials import Promise, Stage, Tolerance

FOLDER_VARIABLE, TEST_VARIABLE = "REGRESS_CAPTURE", "PYTEST_CURRENT_TEST"
ALIAS = "_regress"  # of this package in a program, which may have an `orchestrator` of its own

SETTINGS, ENDED, LAST_ERROR, BROKEN = "settings", "ended", "last-error", "broken"
SUBJECTS, COUNTS, RULES, VERDICTS = "subjects", "counts", "rules", "verdicts"
TWINS, CASES, PACKAGES = "twins", "cases", "packages"
HEALTH, STALE = "health", ".stale"  # a file for each process, and the suffix of an outdated one
FOLDERS = HEALTH, SUBJECTS, COUNTS, RULES, VERDICTS, TWINS, CASES, PACKAGES
LOCK = "lock"  # in a twin's folder. It holds its pid, and is locked for as long as it lives
DONE = "done"  # which it writes last
INTERRUPTED = "the call was interrupted"
TWIN_DIED = "a process that was judging a call was killed, perhaps for lack of memory"

# Names in the folder of a case.
CASE, BEFORE = "captured.py", "before.pt"
SPELLED = "spelled.py"  # the same case, with its data as source
VALUES = "values.json"  # ends the name of a list of the program's data that stands in the code
MARK = "captured-call"

Level = Literal["function", "graph", "file"]  # the gate judges a file that was exported


@dataclass(frozen=True)
class Rules:
    tolerance: Tolerance = field(default_factory=Tolerance)
    promises: dict[Promise, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    every_call: bool = False
    rules: Rules | None = field(default_factory=Rules)  # None: each subject has a file in RULES
    root: str | None = None  # the project's folder. By default, the current one


@dataclass(frozen=True)
class Subject:
    """What gets one result: the calls of one function, in one mode, that began with one graph."""

    function: str  # the pytest test or the file, and what was compiled
    mode: str  # "train" or "eval" for a module
    rank: int | None
    defined: str  # file:line
    ordinal: int  # among those of its process that agree in all of the above
    has_graph: bool = field(compare=False)
    caller: str = field(compare=False)  # file:line
    interpreter: str = field(compare=False)
    key: str = field(compare=False)  # names its files, and sorts by time


@dataclass(frozen=True)
class WrittenCase:
    """A case for the gate, and how the program compiled what it holds."""

    file: str
    compiler: str = "inductor"
    stages: tuple[Stage, ...] = ()  # empty: the compiler's own
    backend: str | None = None  # of torch.compile, as a name or module:function. None is Inductor
    options: dict[str, Any] = field(default_factory=dict)
    fullgraph: bool = False
    dynamic: bool | None = None
    gradients: bool = False
    autocast: str | None = None
    device: str = "cpu"
    raises: bool = False  # eager does
    lines: dict[str, str] = field(default_factory=dict)  # file:line, by line of the case


@dataclass
class Verdict:
    """Of one call, at one level. Its report is skipped, with the reason, if eager could not say."""

    subject: Subject
    call: int  # from 1, among all calls of the function in this mode
    level: Level
    graphs: tuple[int, ...] = ()  # that it speaks for, by their numbers in the process
    report: Report = field(default_factory=Report)
    backward: bool = False  # the program ran a backward pass through it
    doubt: str | None = None  # why a pass leaves something unjudged, such as its gradients
    eager_raises: bool = False
    never_returned: bool = False
    cases: list[WrittenCase] = field(default_factory=list)  # of a failure or a doubt
    obstacles: list[str] = field(default_factory=list)  # to writing those

    @property
    def is_whole_pass(self) -> bool:
        return not (self.report.failure or self.report.skipped or self.doubt or self.never_returned)


def is_alive(twin: Path) -> bool:
    try:
        with (twin / LOCK).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def write(path: Path, value: object) -> None:
    with replacing(path) as partial:
        partial.write_bytes(pickle.dumps(value))


def read(path: Path) -> Any:
    with path.open("rb") as file:
        return _Unpickler(file).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package, _, rest = module.partition(".")
        is_ours = package in (ALIAS, "orchestrator")
        own_package = __name__.partition(".")[0]
        return super().find_class(f"{own_package}.{rest}" if is_ours else module, name)
