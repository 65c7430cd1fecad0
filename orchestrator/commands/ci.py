"""regress ci"""

from __future__ import annotations

import argparse
from pathlib import Path

from orchestrator.commands.workflows import baselines
from orchestrator.model.errors import GREEN, InfrastructureError
from orchestrator.results import Results, load_results


def configure(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(required=True, metavar="STEP")
    fetch = steps.add_parser("baseline", help="fetch the results of a pull request's base")
    fetch.add_argument("service", choices=baselines.FETCHERS)
    fetch.set_defaults(step=_fetch_baseline)
    strip = steps.add_parser("verdicts", help="copy results without what may quote private code")
    strip.add_argument("results", metavar="RESULTS")
    strip.set_defaults(step=_copy_verdicts)
    for step in (fetch, strip):
        step.add_argument("folder", type=Path, metavar="DIR", help="where results.json is written")


def main(arguments: argparse.Namespace) -> int:
    arguments.folder.mkdir(parents=True, exist_ok=True)
    arguments.step(arguments)
    return GREEN


def _fetch_baseline(arguments: argparse.Namespace) -> None:
    # A runner that keeps its workspace may have the file of another pull request.
    (arguments.folder / "results.json").unlink(missing_ok=True)
    try:
        results = baselines.FETCHERS[arguments.service]()
    except Exception as error:
        if baselines.is_pull_request():
            raise InfrastructureError(f"This pull request lacks its baseline: {error}") from error
        # A push only wants durations. If it failed here, the base could never get whole results.
        print("There are no earlier results to balance the shards by.")
        return
    if results:
        _write_verdicts(results, arguments.folder)
    else:
        print("The base has never run, so there is no baseline and every failure blocks.")


def _copy_verdicts(arguments: argparse.Namespace) -> None:
    _write_verdicts(load_results(arguments.results), arguments.folder)


def _write_verdicts(results: Results, folder: Path) -> None:
    text = baselines.verdicts_only(results).model_dump_json()
    (folder / "results.json").write_text(text, encoding="utf-8")
