"""A child's account of its trial, kept in files so that neither prints nor a crash can harm it."""

from __future__ import annotations

import itertools
import os
import pdb
import pickle
import re
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.model.atomic import replacing
from orchestrator.model.blame import Part, merged
from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.model.reports import Exit, Failure, Kind, Report, Signature
from orchestrator.model.trials import Trial, Variation
from orchestrator.worker.failures import CannotRun, Failed, failure_from, native_cause

# faulthandler ends a crash's log with this list, which would crowd out the cause.
EXTENSION_MODULES = re.compile(r"\nExtension modules: .*")
VARIATION = "variation"  # the file that appears as the varied runs begin
KERNEL_INPUTS, PRECISION = "kernel-inputs", "precision"
_TICKETS = itertools.count()


class Journal:
    def __init__(self, folder: Path, debug: bool = False, fixed_stage: str | None = None) -> None:
        self.fixed_stage = fixed_stage  # the name under which all of its stages are reported
        self.expected: Any = None  # what eager did in the first call, for stages that need it
        self.folder = folder
        self.debug = debug
        self.report = Report()
        self.stage: str | None = None
        self.entered = time.monotonic()
        self.position = (0, 0)  # run and call
        self.stage_file = folder / "stage"
        self.in_case = False  # the case's own code is running, and no compiler

    def aside(self) -> Journal:
        """For another compile, whose dumps and figures are not the test's. A crash in it is."""
        other = Journal(Path(tempfile.mkdtemp(dir=self.folder)), self.debug)
        other.stage_file = self.stage_file
        return other

    def enter(self, stage: str | None, in_case: bool = False) -> None:
        now, stage = time.monotonic(), self.fixed_stage or stage
        if self.stage:
            spent = self.report.stage_seconds
            spent[self.stage] = spent.get(self.stage, 0.0) + now - self.entered
        self.stage, self.entered, self.in_case = stage, now, in_case
        # In place, since a new file for each stage took a quarter of a small test's time.
        with open(os.open(self.stage_file, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(pickle.dumps((stage, now, (*self.position, in_case)), protocol=4))

    @contextmanager
    def step(self, stage: str, kind: Kind) -> Iterator[None]:
        """What the block raises is a failure of this kind, at the stage that it last entered."""
        self.enter(stage, in_case=kind == "parse")
        try:
            yield
        except (Failed, CannotRun):
            raise
        except Exception as error:
            raise self.failed(error, kind) from error

    def failed(self, error: Exception, kind: Kind) -> Failed:
        if self.debug:
            pdb.post_mortem(error.__traceback__)
        return Failed(replace(failure_from(error, kind, self.stage), in_case=self.in_case))

    def touched(self, part: Part) -> None:
        self._log_part(next(_TICKETS), part)

    @contextmanager
    def touching(self, part: Part, graph: Callable[[], str]) -> Iterator[None]:
        """The part counts if the block changes the graph, or never ends."""
        ticket, part = next(_TICKETS), replace(part, before=graph())
        self._log_part(ticket, replace(part, unfinished=True))
        yield
        after = graph()
        self._log_part(ticket, replace(part, after=after) if after != part.before else None)

    def _log_part(self, ticket: int, part: Part | None) -> None:
        with (self.folder / "parts").open("ab") as log:
            log.write(pickle.dumps((ticket, part), protocol=4))

    def note_gradients(self) -> None:
        (self.folder / "gradients").touch()

    def note_precision(self, lines: tuple[str, ...]) -> None:
        if lines:
            self.report.precision = lines
            save(self.folder / PRECISION, lines)

    def note_variation(self, variation: Variation) -> None:
        self.report.variation = variation
        save(self.folder / VARIATION, variation)

    def note_kernel_inputs(self, inputs: tuple[KernelInput, ...]) -> None:
        """Before the kernel meets them, since it may crash."""
        self.report.kernel_inputs = inputs
        save(self.folder / KERNEL_INPUTS, inputs)

    def close(self) -> None:
        self.enter(None)
        self.report.parts = read_parts(self.folder)
        save(self.folder / "report", self.report)


def save(path: Path, value: object) -> None:
    """Readers see the whole value or none of it."""
    with replacing(path) as partial:
        partial.write_bytes(pickle.dumps(value, protocol=4))


def current_stage(folder: Path) -> tuple[str | None, float, tuple[int, int, bool]]:
    """The stage that a child is in, since when, and its run, its call and `in_case`."""
    # A child that is still running may be writing it.
    with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):
        return pickle.loads((folder / "stage").read_bytes())
    return None, 0.0, (0, 0, False)


def read_report(folder: Path, ended: Exit, trial: Trial) -> Report:
    path = folder / "report"
    if path.exists():
        report = pickle.loads(path.read_bytes())
    else:
        stage, _, (run, call, in_case) = current_stage(folder)
        failure = sudden_end(ended, trial, stage)
        report = Report(replace(failure, run=run, call=call, in_case=in_case))
    report.gradients = (folder / "gradients").exists()
    noted = {VARIATION: "variation", KERNEL_INPUTS: "kernel_inputs", PRECISION: "precision"}
    for file, name in noted.items():
        if (folder / file).exists():
            setattr(report, name, pickle.loads((folder / file).read_bytes()))
    report.parts = read_parts(folder)
    report.seconds, report.log = ended.seconds, EXTENSION_MODULES.sub("", ended.log)
    if report.failure:
        report.failure = native_cause(report.failure, ended.log)
    return report


def read_parts(folder: Path) -> list[Part]:
    """The last word on each ticket counts. A crash may have cut the last entry short."""
    entries: dict[int, Part | None] = {}
    with suppress(OSError, EOFError, pickle.UnpicklingError), (folder / "parts").open("rb") as log:
        while True:
            entries.update([pickle.load(log)])
    return merged(filter(None, entries.values()))


def sudden_end(ended: Exit, trial: Trial, stage: str | None) -> Failure:
    kind: Kind = "crash"
    if ended.limit == "time":
        kind, cause, message = "timeout", "time", f"no result within {trial.timeout:g} s"
    elif ended.limit == "memory":
        cause = "memory"
        message = f"passed its memory limit of {(trial.memory or 0) / 2**20:.0f} MiB"
    elif ended.status < 0:
        names = {known.value: known.name for known in signal.Signals}
        cause = names.get(-ended.status, f"signal {-ended.status}")
        message = f"died of {cause}"
    else:
        cause = f"exit {ended.status}"
        message = f"exited by itself with status {ended.status}"
    if stage is None and (ended.limit is None or trial.backend.isolation == "fork"):
        # Outside the stages only regress's own code runs.
        last_line = ended.log.strip().rpartition("\n")[2]
        kind, message = "infrastructure", f"the worker {message}: {last_line}"
    return Failure(Signature(kind, stage, cause), message)
