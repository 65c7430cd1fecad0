"""regress reduce"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from orchestrator.artifacts.folder import Artifacts
from orchestrator.commands import _flags
from orchestrator.commands.capture import capture
from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.errors import BROKEN, GREEN, RED, UsageError, no_such
from orchestrator.model.tests import COMMAND
from orchestrator.producers.capture.pipelines import pipeline_for, python_with_torch
from orchestrator.producers.fuzzing import folders
from orchestrator.producers.fuzzing.narrowing import narrowed, running
from orchestrator.producers.fuzzing.writeback import FolderTerminal, FolderWriter, ReducedPublisher
from orchestrator.producers.pipeline.run import Options, execute
from orchestrator.reports.terminal import Terminal
from orchestrator.reports.text import counted
from orchestrator.results import Results
from orchestrator.spec.cases import FORMATS, case_at, is_script
from orchestrator.spec.pipeline import Pipeline, load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", type=Path, metavar="PATH", help="a case, a script, or a fuzzer's folders"
    )
    parser.add_argument("--backend", metavar="NAME", help="needed if more than one fits")
    _flags.add_pipeline(parser)
    _flags.add_artifacts(parser)
    _flags.add_jobs(parser)
    parser.epilog = (
        "This is no gate: status 0 says that each failure now has a reproducer, or that nothing "
        "failed. Status 1 says that a failure is left without one."
    )


def main(arguments: argparse.Namespace) -> int:
    if not arguments.path.exists():
        raise UsageError(f"{arguments.path}: no such file or folder")
    return _reduce_folders(arguments) if arguments.path.is_dir() else _reduce_case(arguments)


def _reduce_case(arguments: argparse.Namespace) -> int:
    if case_at(Path(), str(arguments.path)) is None:
        raise UsageError(f"{arguments.path}: not a case. A case ends in {', '.join(FORMATS)}")
    folder = _flags.artifacts_folder(arguments)
    if is_script(arguments.path):
        results = _run_script(arguments, Terminal(folder))
    else:
        pipeline = narrowed(_pipeline(arguments), [arguments.path], arguments.backend)
        with Artifacts.open(folder) as artifacts:
            options = Options(jobs=arguments.jobs, only_reduces=True)
            results = execute(pipeline, options, artifacts, Terminal(folder))
    for result in results.results:
        if result.bundle and result.reduction:
            zipped = result.private_bundle or folder / result.bundle
            print(f"{result.id} has a bug: the reproducer is repro.py in {zipped}")
        elif (
            result.outcome == "passed" and result.id != f"{result.suite}/{COMMAND}@{result.backend}"
        ):
            print(f"{result.id} does not fail, so there is nothing to reduce")
    return _status(results)


def _has_pipeline(arguments: argparse.Namespace) -> bool:
    return arguments.file != _flags.PIPELINE or Path(arguments.file).exists()


def _pipeline(arguments: argparse.Namespace) -> Pipeline:
    """Without one, the compiler that `--backend` names, in a Python that has torch."""
    if _has_pipeline(arguments):
        return load(arguments.file, needs_suites=False)
    compiler = arguments.backend or "inductor"
    if compiler not in BUILT_IN:
        text = no_such("compiler", compiler, BUILT_IN)
        raise UsageError(f"--backend: there is no pipeline, and {text}")
    if not (python := python_with_torch()):
        raise UsageError("there is no pipeline, and neither this Python nor that on PATH has torch")
    return pipeline_for(python, {}, compiler, compiler)


def _run_script(arguments: argparse.Namespace, terminal: Terminal) -> Results:
    script = str(arguments.path.absolute())
    pipeline = running(_pipeline(arguments), ["python", script], arguments.backend)
    if not _has_pipeline(arguments):
        (environment,) = pipeline.file.environments.values()
        return capture(
            [str(environment.interpreter), script], terminal, Options(jobs=arguments.jobs)
        )
    with Artifacts.open(terminal.artifacts) as artifacts:
        return execute(pipeline, Options(jobs=arguments.jobs), artifacts, terminal)


def _reduce_folders(arguments: argparse.Namespace) -> int:
    pipeline, writer = _pipeline(arguments), FolderWriter(folders.numbered(arguments.path))
    if not (waiting := writer.waiting()):
        writer.close()
        return GREEN
    pipeline = narrowed(pipeline, waiting, arguments.backend)
    folder = _flags.artifacts_folder(arguments)
    options = Options(jobs=arguments.jobs, publisher=partial(ReducedPublisher, writer=writer))
    with Artifacts.open(folder) as artifacts:
        results = execute(pipeline, options, artifacts, FolderTerminal(folder, writer))
    writer.close()
    print(f"{counted(len(results.bugs), 'bug')}  {folder / 'report.html'}")
    return BROKEN if writer.unwritable else _status(results)


def _status(results: Results) -> int:
    """A failure is what was asked for. Only one that is left without a reproducer is red."""
    if results.exit_status() == BROKEN:
        return BROKEN
    failing = [x for x in results.results if x.outcome not in ("passed", "skipped")]
    # A script that shows its bug by an error or an assertion is expected to fail.
    failing = [x for x in failing if x.stage != COMMAND] or failing
    unexplained = any(not (x.reduction and x.reduction.verified) for x in failing)
    return RED if unexplained or results.problems or not results.complete else GREEN
