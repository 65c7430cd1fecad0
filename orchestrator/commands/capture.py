"""regress capture"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from orchestrator.artifacts.folder import Artifacts
from orchestrator.artifacts.ownership import foreign_reports
from orchestrator.commands import _flags
from orchestrator.files.digests import ARTIFACTS_MARK
from orchestrator.gate.opening import begin
from orchestrator.model.errors import UsageError
from orchestrator.model.recording import Settings, Verdict
from orchestrator.producers.capture.command import Command
from orchestrator.producers.capture.pipelines import BACKEND, SUITE, pipeline_for
from orchestrator.producers.capture.producer import early_line
from orchestrator.producers.capture.recording import Calls, Recording
from orchestrator.producers.pipeline.run import Options, execute
from orchestrator.reports import actions
from orchestrator.reports.terminal import Terminal
from orchestrator.reports.text import one_line
from orchestrator.results import Results

SUBFOLDER = "regress"  # of an artifacts folder that has reports of the program's own


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "regress capture [OPTIONS] -- COMMAND..."
    parser.add_argument(
        "--artifacts",
        type=Path,
        default=Path("artifacts"),
        metavar="DIR",
        help="default: artifacts",
    )
    _flags.add_jobs(parser)
    parser.add_argument("--no-reduce", action="store_true", help="do not reduce failures")
    parser.add_argument("--every-call", action="store_true", help="judge all calls, at any cost")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as: python train.py")


def main(arguments: argparse.Namespace) -> int:
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not words:
        raise UsageError("no command to run. For example: regress capture -- python train.py")
    if not shutil.which(words[0]):
        raise UsageError(f'"{words[0]}" is not a program here')
    terminal = Terminal(arguments.artifacts)
    results = capture(
        words,
        terminal,
        Options(jobs=arguments.jobs, reduce=not arguments.no_reduce),
        arguments.every_call,
    )
    actions.publish(results, Path.cwd())
    terminal.conclude(results)
    return results.exit_status()


def capture(
    words: Sequence[str], terminal: Terminal, options: Options, every_call: bool = False
) -> Results:
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="regress-", ignore_cleanup_errors=True)
        recording = Recording(Path(stack.enter_context(scratch)), Settings(every_call), _tell)
        folder, artifacts = _free_folder(terminal.artifacts), None
        # A folder that no run has used may be the program's, so it is left alone until the end.
        if (folder / ARTIFACTS_MARK).exists():
            begin(artifacts := stack.enter_context(Artifacts.open(folder)), None)
        Command(words, Path.cwd(), os.environ, attached=True).record(recording)
        terminal.artifacts = _free_folder(folder)
        if artifacts and terminal.artifacts != folder:
            artifacts.abandon()
        if not artifacts or terminal.artifacts != folder:
            artifacts = stack.enter_context(Artifacts.open(terminal.artifacts))
        interpreter = next((x.interpreter for x in recording.calls), sys.executable)
        pipeline = pipeline_for(interpreter, {"command": list(words)})
        options = replace(options, cache=False, recordings={SUITE: recording})
        return execute(pipeline, options, artifacts, terminal)


def _free_folder(folder: Path) -> Path:
    return _free_folder(folder / SUBFOLDER) if foreign_reports(folder) else folder


def _tell(calls: Calls, verdict: Verdict) -> None:
    line = early_line(f"{SUITE}/{calls.name}@{BACKEND}", verdict)
    print(one_line(line).replace("##[", "# #["), file=sys.stderr, flush=True)
