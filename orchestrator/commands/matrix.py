"""regress matrix"""

from __future__ import annotations

import argparse
import json
import sys

from orchestrator.commands import _flags
from orchestrator.commands.workflows.matrix import for_gitlab, jobs, without_gpu_runner
from orchestrator.model.errors import GREEN
from orchestrator.producers.pipeline.plan import Selection
from orchestrator.results import earlier_results
from orchestrator.spec.pipeline import load


def configure(parser: argparse.ArgumentParser) -> None:
    _flags.add_pipeline(parser)
    _flags.add_selection(parser)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--shards", type=_flags.positive, metavar="N", help="jobs per environment")
    size.add_argument(
        "--minutes", type=_flags.positive, default=10, help="of tests per job; default: 10"
    )
    parser.add_argument("--durations", metavar="RESULTS", help="size the jobs by these results")
    parser.add_argument("--format", choices=("github", "gitlab"), default="github")


def main(arguments: argparse.Namespace) -> int:
    selection = Selection(arguments.suites, arguments.backends, arguments.keywords)
    recorded = earlier_results(arguments.durations)
    planned = jobs(load(arguments.file), selection, recorded, arguments.shards, arguments.minutes)
    for name in without_gpu_runner(planned):
        lacking = f'the environment "{name}" has a GPU backend, and no runs_on to name a runner'
        print(f"warning: {lacking}", file=sys.stderr)
    print(json.dumps(for_gitlab(planned) if arguments.format == "gitlab" else {"include": planned}))
    return GREEN
