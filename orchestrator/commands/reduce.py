"""regress reduce"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from orchestrator.artifacts.folder import Artifacts
from orchestrator.commands import _flags
from orchestrator.fuzzing import folders
from orchestrator.fuzzing.narrowing import narrowed
from orchestrator.fuzzing.writeback import FolderWriter, QuietTerminal, ReducedPublisher
from orchestrator.reports.terminal import Terminal
from orchestrator.reports.text import counted
from orchestrator.results import Results
from orchestrator.run.execute import Options, execute
from orchestrator.shared.errors import BROKEN, GREEN, RED, UsageError
from orchestrator.spec.cases import FORMATS, case_at
from orchestrator.spec.pipeline import load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a case, or a fuzzer's folders")
    parser.add_argument("--backend", metavar="NAME", help="needed if more than one fits")
    _flags.add_pipeline(parser)
    _flags.add_artifacts(parser)
    _flags.add_jobs(parser)


def main(arguments: argparse.Namespace) -> int:
    if not arguments.path.exists():
        raise UsageError(f"{arguments.path}: no such file or folder")
    return _reduce_folders(arguments) if arguments.path.is_dir() else _reduce_case(arguments)


def _reduce_case(arguments: argparse.Namespace) -> int:
    if case_at(Path(), str(arguments.path)) is None:
        raise UsageError(f"{arguments.path}: not a case. A case ends in {', '.join(FORMATS)}")
    pipeline = narrowed(load(arguments.file), [arguments.path], arguments.backend)
    folder = _flags.artifacts_folder(arguments)
    with Artifacts.open(folder) as artifacts:
        results = execute(pipeline, Options(jobs=arguments.jobs), artifacts, Terminal(folder))
    for result in results.results:
        if result.bundle and result.reduction:
            print(f"{result.id}: the reproducer is repro.py in {folder / result.bundle}")
        elif result.outcome == "passed":
            print(f"{result.id} does not fail, so there is nothing to reduce")
    return _status(results)


def _reduce_folders(arguments: argparse.Namespace) -> int:
    pipeline, writer = load(arguments.file), FolderWriter(folders.numbered(arguments.path))
    if not (waiting := writer.waiting()):
        writer.close()
        return GREEN
    pipeline = narrowed(pipeline, waiting, arguments.backend)
    folder = _flags.artifacts_folder(arguments)
    options = Options(jobs=arguments.jobs, publisher=partial(ReducedPublisher, writer=writer))
    with Artifacts.open(folder) as artifacts:
        results = execute(pipeline, options, artifacts, QuietTerminal(folder, writer))
    writer.close()
    print(f"{counted(len(results.bugs), 'bug')}  {folder / 'report.html'}")
    return BROKEN if writer.unwritable else _status(results)


def _status(results: Results) -> int:
    """A failure is what was asked for. Only one that is left without a reproducer is red."""
    if results.exit_status() == BROKEN:
        return BROKEN
    unexplained = (
        result.outcome not in ("passed", "skipped")
        and not (result.reduction and result.reduction.verified)
        for result in results.results
    )
    return RED if any(unexplained) or not results.complete else GREEN
