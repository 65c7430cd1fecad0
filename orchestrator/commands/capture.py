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
from typing import Any

from orchestrator.artifacts.folder import Artifacts
from orchestrator.artifacts.ownership import foreign_reports
from orchestrator.commands import _flags
from orchestrator.files.digests import ARTIFACTS_MARK
from orchestrator.gate.opening import begin
from orchestrator.gate.verdicts.baseline import Baseline
from orchestrator.model import health, health_checks
from orchestrator.model.errors import UsageError
from orchestrator.model.recording import Settings, Verdict
from orchestrator.model.tests import COMMAND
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
    for flag, text in (
        ("--max-graph-breaks", "fail if there are more"),
        ("--max-recompiles", "fail if a function is compiled again more often"),
        ("--new-graph-breaks", "how many may be new since the baseline. Default: 0"),
        ("--new-recompiles", "the same for recompiles"),
    ):
        parser.add_argument(flag, type=_count, metavar="N", help=text)
    parser.add_argument(
        "--baseline",
        metavar="RESULTS",
        help="only what is new against it blocks: failures, graph breaks and recompiles",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as: python train.py")


def main(arguments: argparse.Namespace) -> int:
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not words:
        raise UsageError("no command to run. For example: regress capture -- python train.py")
    if not shutil.which(words[0]):
        raise UsageError(f'"{words[0]}" is not a program here')
    overrides = _health_overrides(arguments)
    baseline = Baseline.load(arguments.baseline) if arguments.baseline else None
    options = Options(jobs=arguments.jobs, reduce=not arguments.no_reduce, baseline=baseline)
    terminal = Terminal(arguments.artifacts)
    results = capture(words, terminal, options, arguments.every_call, overrides)
    actions.publish(results, Path.cwd())
    terminal.conclude(results)
    return results.exit_status()


def capture(
    words: Sequence[str],
    terminal: Terminal,
    options: Options,
    every_call: bool = False,
    overrides: Sequence[dict[str, Any]] = (),
) -> Results:
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="regress-", ignore_cleanup_errors=True)
        settings = Settings(every_call, root=str(Path.cwd()))
        recording = Recording(Path(stack.enter_context(scratch)), settings, _tell)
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
        pipeline = pipeline_for(interpreter, {"command": list(words)}, overrides=overrides)
        options = replace(options, cache=False, recordings={SUITE: recording})
        return execute(pipeline, options, artifacts, terminal)


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f'expected a whole number, 0 or more, and got "{text}"')
    return int(text)


def _health_overrides(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    """The flags, as a pipeline would say them."""
    limits = {key: getattr(arguments, key) for key in health.LIMITS}
    budgets = {key: getattr(arguments, f"new_{key}") for key in ("graph_breaks", "recompiles")}
    settings: dict[str, Any] = {}
    if stated := {key: most for key, most in limits.items() if most is not None}:
        settings["stages"] = [{"name": health_checks.STAGE, **stated}]
    if arguments.baseline:
        settings["budgets"] = {key: most or 0 for key, most in budgets.items()}
    elif any(most is not None for most in budgets.values()):
        raise UsageError("--new-graph-breaks and --new-recompiles need --baseline")
    return [{"test": f"{SUITE}/{COMMAND}@{BACKEND}", **settings}] if settings else []


def _free_folder(folder: Path) -> Path:
    return _free_folder(folder / SUBFOLDER) if foreign_reports(folder) else folder


def _tell(calls: Calls, verdict: Verdict) -> None:
    line = early_line(f"{SUITE}/{calls.name}@{BACKEND}", verdict)
    print(one_line(line).replace("##[", "# #["), file=sys.stderr, flush=True)
