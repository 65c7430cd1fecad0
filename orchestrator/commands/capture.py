"""regress capture"""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from orchestrator.artifacts.folder import Artifacts
from orchestrator.commands import _flags
from orchestrator.model.errors import UsageError
from orchestrator.producers.capture.command import Command, Recording
from orchestrator.producers.capture.pipelines import SUITE, pipeline_for
from orchestrator.producers.pipeline.run import Options, execute
from orchestrator.reports import actions
from orchestrator.reports.terminal import Terminal
from orchestrator.results import Results


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "regress capture [--artifacts DIR] [-j N] [--no-reduce] -- COMMAND..."
    parser.add_argument(
        "--artifacts",
        type=Path,
        default=Path("artifacts"),
        metavar="DIR",
        help="default: artifacts",
    )
    _flags.add_jobs(parser)
    parser.add_argument("--no-reduce", action="store_true", help="do not reduce failures")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as: python train.py")


def main(arguments: argparse.Namespace) -> int:
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not words:
        raise UsageError("no command to run. For example: regress capture -- python train.py")
    if not shutil.which(words[0]):
        raise UsageError(f'"{words[0]}" is not a program here')
    terminal = Terminal(arguments.artifacts)
    results = capture(words, terminal, arguments.jobs, not arguments.no_reduce)
    actions.publish(results, Path.cwd())
    terminal.conclude(results)
    return results.exit_status()


def capture(words: Sequence[str], terminal: Terminal, jobs: int | None, reduce: bool) -> Results:
    with (
        Artifacts.open(terminal.artifacts) as artifacts,
        tempfile.TemporaryDirectory(prefix="regress-", ignore_cleanup_errors=True) as scratch,
    ):
        artifacts.clear()
        artifacts.write_reports(Results(complete=False, results=[]))
        recording = _record(words, Path(scratch, "calls"))
        interpreter = next((call.interpreter for call in recording.calls.values()), sys.executable)
        pipeline = pipeline_for(interpreter, {"command": list(words)})
        options = Options(jobs=jobs, cache=False, reduce=reduce, recordings={SUITE: recording})
        return execute(pipeline, options, artifacts, terminal)


def _record(words: Sequence[str], folder: Path) -> Recording:
    """An interrupt ends the command, and what it compiled until then is still judged."""
    stop = threading.Event()
    before = {n: signal.signal(n, lambda *_: stop.set()) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        return Command(words, Path.cwd(), os.environ, None, True, stop.is_set).record(folder)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
