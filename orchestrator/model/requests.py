"""What the host asks of a worker, and the files in which a worker answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from orchestrator.model.reports import Report
from orchestrator.model.trials import Trial

FUNCTION = "function"  # what a server for compilers of the users' own warms up

# Names inside a job's scratch folder.
WRITTEN = "written"  # what diagnostics.write kept
DUMPS = "dumps"  # files that the pipeline asked for, published whatever the outcome
BUILDS = "builds"  # beside the jobs' folders: kernels that were built together
WIDTH = "width"  # how many probes a reduction may run at once; the host rewrites it
REPRODUCERS = "reproducers"  # one numbered folder per step of a reduction
RECORD = "record.pickle"  # the Reproducer that describes such a folder
BLAME = "blame.pickle"  # what a search for the culprit has found so far
DIAGNOSTICS = "diagnostics"  # what diagnostics.write kept of the reduced case
RIVAL_SOCKET = "rival"  # on which a race asks for the processes of its rival
RIVAL_STOP = "rival-stop"  # a file that ends the rival's server


@dataclass(frozen=True)
class WarmUp:
    """The first message to a server."""

    compiler: str | None
    sources: tuple[str, ...] = ()
    preload: tuple[str, ...] = ()
    device: str = "cpu"


@dataclass(frozen=True)
class RunTrial:
    """Answered by a Report."""

    trial: Trial
    scratch: str
    diagnostics: Any = "failed"  # the pipeline's condition
    expect_failure: bool = False  # then diagnostics are written out at once, to outlive a crash


@dataclass(frozen=True)
class Reduce:
    """Answered by an Exit. The reproducers are in the scratch folder, even if it was cut short."""

    trial: Trial
    scratch: str
    report: Report
    seconds: float | None  # None asks only for a reproducer of the original case
    intermittent: bool = False
    known_bugs: tuple[tuple[str, ...], ...] = ()  # the operators of like failures seen before


@dataclass(frozen=True)
class SeekCulprit(Reduce):
    """Follows a Reduce in its scratch folder, in a process that has not loaded the case."""


@dataclass(frozen=True)
class RunScript:
    """Answered by an Exit: `python repro.py` in a new interpreter."""

    scratch: str
    timeout: float
    memory: int | None = None
    in_fork: bool = False  # with no new interpreter, since this server has only imported


@dataclass(frozen=True)
class ListItems:
    """Answered by a Listing."""

    source: str
    options: dict[str, Any]
    root: str
    scratch: str


@dataclass(frozen=True)
class Listing:
    items: tuple[str, ...] = ()
    error: str | None = None
    bad_options: bool = False


@dataclass(frozen=True)
class MakeStubs:
    """Answered by Stubs. Paths stay as they were typed, since the stubs quote `output_dir`."""

    scratch: str
    folder: str  # where the paths start
    source: str
    output_dir: str
    impl: str | None
    dry_run: bool


@dataclass(frozen=True)
class Stubs:
    files: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()  # of the operator list
    error: str | None = None  # of the environment or the disk


Request = RunTrial | Reduce | RunScript | ListItems | MakeStubs
