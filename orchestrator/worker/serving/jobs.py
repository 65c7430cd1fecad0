"""A lane's answer to each request of the host, and the part of it that a child does."""

from __future__ import annotations

import importlib
import os
import pickle
import sys
import time
from contextlib import nullcontext
from multiprocessing.connection import Connection
from pathlib import Path

from orchestrator.model.reports import Exit, Report
from orchestrator.model.requests import (
    Listing,
    ListItems,
    MakeStubs,
    Reduce,
    Request,
    RunScript,
    RunTrial,
    SeekCulprit,
    Stubs,
)
from orchestrator.model.trials import Job
from orchestrator.worker.journal import VARIATION, Journal, read_report, save
from orchestrator.worker.processes.children import Child, pause
from orchestrator.worker.processes.interpreters import execute, run_here, start_afresh
from orchestrator.worker.watching import reads
from orchestrator.worker.watching.watcher import Watcher

LISTING_SECONDS = 600
REDUCTION_GRACE_SECONDS = 60  # beyond its budget, to name the stage at fault and write files


def answer(request: Request, host: Connection) -> Report | Exit | Listing | Stubs:
    scratch = Path(request.scratch)
    match request:
        case RunTrial(trial=trial) if trial.race:
            # To be watched takes time, and a time is never cached.
            return read_report(scratch, _supervise(request, host, trial.timeout), trial)
        case RunTrial(trial=trial):
            watcher = reads.watcher_for(scratch) if trial.job is Job.JUDGE_FOR_CACHE else None
            ended = _supervise(request, host, trial.timeout, trial.memory, watcher)
            report = read_report(scratch, ended, trial)
            report.reads = reads.recorded(scratch, watcher)
            if watcher:
                report.unwatched += watcher.unwatched
                report.disturbed = watcher.has_interrupted and ended.limit is None
            return report
        case Reduce():
            seconds = (request.seconds or 0) + REDUCTION_GRACE_SECONDS
            return _supervise(request, host, seconds, request.trial.memory)
        case RunScript():
            return _supervise(request, host, request.timeout, request.memory)
        case ListItems():
            ended = _supervise(request, host, LISTING_SECONDS)
            if ended.status:
                return Listing(error=ended.log[-2000:] or f"exit status {ended.status}")
            return pickle.loads((scratch / "listing").read_bytes())
        case MakeStubs():
            ended = _supervise(request, host, LISTING_SECONDS)
            if ended.status:
                last_line = ended.log.strip().rpartition("\n")[2]
                return Stubs(error=f"torchgen ended with status {ended.status}: {last_line}")
            return pickle.loads((scratch / "stubs").read_bytes())


def run_saved(path: Path, debug: bool) -> None:
    """Do a saved request in this very process."""
    request = pickle.loads(path.read_bytes())
    _enter_project(request.trial.root)
    from orchestrator.worker import trial

    report = trial.run_request(request, Journal(Path(request.scratch), debug))
    if debug:
        print(report.failure.message if report.failure else report.skipped or "passed")
    sys.stdout.flush()
    # Threads that a case left running must not hold the process up.
    os._exit(int(debug and report.failure is not None))


def _supervise(
    request: Request,
    host: Connection,
    timeout: float,
    memory: int | None = None,
    watcher: Watcher | None = None,
) -> Exit:
    def work() -> None:
        host.close()
        if watcher:
            watcher.submit()
        _work(request)

    child = Child(work, timeout, memory)
    child.has_probes = isinstance(request, Reduce)
    is_varying = False
    with watcher.watching() if watcher else nullcontext():
        while (ended := child.poll()) is None:
            # A test that fits its limits must not fail for the runs that we add to it.
            if not is_varying and Path(request.scratch, VARIATION).exists():
                is_varying, child.deadline = True, time.monotonic() + 2 * timeout
                child.memory = memory and 2 * memory
            # The host says nothing while it waits, so any news is that it hung up.
            if pause([child], also=[host.fileno()]):
                child.kill()
                raise EOFError
    return ended


def _work(request: Request) -> None:
    scratch = Path(request.scratch)
    match request:
        case RunTrial() if request.trial.backend.isolation == "fresh":
            start_afresh(request)
        case RunTrial():
            _enter_project(request.trial.root)
            from orchestrator.worker import trial

            trial.run_request(request, Journal(scratch))
        case SeekCulprit():
            _enter_project(request.trial.root)
            from orchestrator.worker.reduce import culprit_job

            culprit_job.run(request)
        case Reduce():
            _enter_project(request.trial.root)
            from orchestrator.worker.reduce import job

            job.run(request)
        case RunScript():
            os.chdir(scratch)
            if request.in_fork:
                run_here("repro.py")
            else:
                execute("-B", "repro.py")
        case ListItems():
            _enter_project(request.root)
            save(scratch / "listing", _list_items(request))
        case MakeStubs():
            from orchestrator.worker.formats import operator_list

            save(scratch / "stubs", operator_list.make_stubs(request))


def _list_items(request: ListItems) -> Listing:
    source = importlib.import_module(f"orchestrator.worker.sources.{request.source}")
    try:
        return Listing(tuple(source.list_items(**request.options)))
    except (TypeError, ValueError) as error:
        return Listing(error=str(error), bad_options=True)


def _enter_project(root: str) -> None:
    os.chdir(root)
    sys.path.insert(0, root)
    # Bytecode is dated to the second, so it could hide a quick edit.
    sys.dont_write_bytecode = True
