"""regress merge"""

from __future__ import annotations

import argparse
from pathlib import Path

from orchestrator.artifacts.folder import Artifacts
from orchestrator.artifacts.merge import Part, merge
from orchestrator.artifacts.shard_files import copy_files, results_files
from orchestrator.commands import _flags
from orchestrator.gate.verdicts.baseline import Baseline
from orchestrator.reports import actions
from orchestrator.reports.terminal import Terminal
from orchestrator.results import Results, load_results


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="a shard's artifacts, or several"
    )
    _flags.add_pipeline(parser)
    _flags.add_artifacts(parser)
    parser.add_argument("--baseline", metavar="RESULTS", help="only what is new against it blocks")
    parser.epilog = "The pipeline is not read. Its folder places annotations and the artifacts."


def main(arguments: argparse.Namespace) -> int:
    folder = _flags.artifacts_folder(arguments)
    baseline = Baseline.load(arguments.baseline) if arguments.baseline else None
    found = [(given, results_files(given, folder)) for given in arguments.folders]
    empty = [f"{given} is missing its results.json" for given, files in found if not files]
    with Artifacts.open(folder) as artifacts:
        # If a file is refused, no earlier green report may be left standing.
        artifacts.clear()
        artifacts.write_reports(Results(complete=False, results=[]))
        parts = [Part(file.parent, load_results(file)) for _, files in found for file in files]
        results = merge(parts, empty)
        if baseline:
            lenient = results.plan.not_blocking
            results.results = [
                baseline.applied_to(x, x.environment not in lenient) for x in results.results
            ]
            results.notes = list(dict.fromkeys([*baseline.notes, *results.notes]))
        copy_files(parts, results, artifacts)
        artifacts.write_reports(results)
    actions.publish(results, Path(arguments.file).absolute().parent)
    Terminal(folder).conclude(results)
    return results.exit_status()
