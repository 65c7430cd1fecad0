"""regress matrix"""

from __future__ import annotations

import argparse
import json

from orchestrator.commands import _flags
from orchestrator.planning.plan import Selection
from orchestrator.results import load_results
from orchestrator.shared.errors import GREEN
from orchestrator.spec.pipeline import load
from orchestrator.workflows.matrix import jobs


def configure(parser: argparse.ArgumentParser) -> None:
    _flags.add_pipeline(parser)
    _flags.add_selection(parser)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--shards", type=_flags.positive, metavar="N", help="jobs per environment")
    size.add_argument(
        "--minutes", type=_flags.positive, default=10, help="of tests per job; default: 10"
    )
    parser.add_argument("--durations", metavar="RESULTS", help="size the jobs by these results")


def main(arguments: argparse.Namespace) -> int:
    selection = Selection(arguments.suites, arguments.backends, arguments.keywords)
    recorded = load_results(arguments.durations).results if arguments.durations else []
    planned = jobs(load(arguments.file), selection, recorded, arguments.shards, arguments.minutes)
    print(json.dumps({"include": planned}))
    return GREEN
