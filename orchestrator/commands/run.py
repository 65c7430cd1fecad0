"""regress run"""

from __future__ import annotations

import argparse

from orchestrator.artifacts.folder import Artifacts
from orchestrator.commands import _flags
from orchestrator.gate.verdicts.baseline import Baseline
from orchestrator.producers.pipeline.plan import Selection
from orchestrator.producers.pipeline.run import Options, execute
from orchestrator.producers.pipeline.shards import durations_in
from orchestrator.reports import actions
from orchestrator.reports.terminal import Terminal
from orchestrator.spec.pipeline import load


def configure(parser: argparse.ArgumentParser) -> None:
    _flags.add_pipeline(parser)
    _flags.add_artifacts(parser)
    _flags.add_selection(parser)
    _flags.add_jobs(parser)
    _flags.add_shard(parser)
    parser.add_argument("--baseline", metavar="RESULTS", help="only what is new against it blocks")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    parser.add_argument("--no-cache", action="store_true", help="run unchanged tests too")
    parser.add_argument("--no-reduce", action="store_true", help="do not reduce failures")


def main(arguments: argparse.Namespace) -> int:
    pipeline, options = load(arguments.file), _options(arguments)
    folder = _flags.artifacts_folder(arguments)
    terminal = Terminal(folder)
    with Artifacts.open(folder) as artifacts:
        results = execute(pipeline, options, artifacts, terminal)
    actions.publish(results, pipeline.root)
    terminal.conclude(results)
    return results.exit_status()


def _options(arguments: argparse.Namespace) -> Options:
    baseline = Baseline.load(arguments.baseline) if arguments.baseline else None
    before = baseline.results.values() if baseline else ()
    chosen = arguments.suites, arguments.backends, arguments.keywords, arguments.environment
    return Options(
        selection=Selection(
            *chosen, baseline=[result.id for result in before if not result.optional]
        ),
        jobs=arguments.jobs,
        shard=arguments.shard,
        baseline=baseline,
        durations=durations_in(arguments.durations),
        scheduler=arguments.scheduler,
        cache=not arguments.no_cache,
        reduce=not arguments.no_reduce,
    )
