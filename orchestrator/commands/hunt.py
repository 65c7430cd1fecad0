"""regress hunt"""

from __future__ import annotations

import argparse
import math
import secrets
from pathlib import Path

from orchestrator.artifacts.folder import Artifacts
from orchestrator.commands import _flags
from orchestrator.producers.hunt.execute import HuntOptions, hunt
from orchestrator.reports import actions
from orchestrator.reports.terminal import Terminal
from orchestrator.spec.pipeline import load


def configure(parser: argparse.ArgumentParser) -> None:
    _flags.add_pipeline(parser)
    parser.add_argument("--backend", required=True, metavar="NAME", help="the backend to search")
    parser.add_argument("--minutes", required=True, type=_minutes, metavar="M", help="for how long")
    parser.add_argument("--seed", type=int, metavar="S", help="default: a new one")
    _flags.add_artifacts(parser)
    parser.add_argument(
        "--corpus", type=Path, metavar="DIR", help="what hunts remember; default: .regress/corpus"
    )
    parser.add_argument(
        "--programs", type=_flags.positive, metavar="N", help="stop searching after this many"
    )
    _flags.add_jobs(parser)
    parser.add_argument("--shard", type=_flags.shard, metavar="I/N", help="part I of N, from 1")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def main(arguments: argparse.Namespace) -> int:
    pipeline, folder = load(arguments.file, needs_suites=False), _flags.artifacts_folder(arguments)
    seed = secrets.randbelow(10**9) if arguments.seed is None else arguments.seed
    given = ("backend", "minutes", "corpus", "programs", "jobs", "shard", "scheduler")
    order = HuntOptions(seed=seed, **{name: getattr(arguments, name) for name in given})
    terminal = Terminal(folder)
    with Artifacts.open(folder) as artifacts:
        results = hunt(pipeline, order, artifacts, terminal)
    actions.publish(results, pipeline.root)
    terminal.conclude(results)
    return results.exit_status()


def _minutes(text: str) -> float:
    try:
        minutes = float(text)
    except ValueError:
        minutes = math.nan
    if not 0 < minutes < math.inf:
        raise argparse.ArgumentTypeError(f'expected a number above 0, got "{text}"')
    return minutes
