"""regress bisect"""

from __future__ import annotations

import argparse

from orchestrator.commands import _flags
from orchestrator.commands.bisection.bisect import Observation, Release, find_change
from orchestrator.commands.bisection.releases import Bench, parse_release
from orchestrator.model.errors import GREEN, RED, UsageError
from orchestrator.reports.printing import show
from orchestrator.spec.pipeline import load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("test", metavar="TEST", help="a test id, as `regress list` prints it")
    _flags.add_pipeline(parser)
    parser.add_argument("--package", required=True, metavar="NAME", help="as pip knows it")
    parser.add_argument(
        "--versions",
        required=True,
        nargs="+",
        metavar="VERSION",
        help="oldest first; companion pins follow after commas, as in 1.2,helper==0.4",
    )
    parser.add_argument("--keep", action="store_true", help="keep the environments for next time")
    parser.epilog = "Exit status 1 says that the test ends the same way at both ends."


def main(arguments: argparse.Namespace) -> int:
    package, releases = arguments.package, list(map(parse_release, arguments.versions))
    if len(set(releases)) < 2:
        raise UsageError("--versions: give at least two different releases")
    bench = Bench(load(arguments.file), arguments.test, package, arguments.keep, show)

    def observe(release: Release) -> Observation:
        observation = bench.observe(release)
        show(f"{package} {release.version} {observation}")
        return observation

    change = find_change(releases, observe)
    if change is None:
        show(f"{arguments.test} did not change between the first and the last release that ran.")
        return RED
    suspects = " or ".join(release.version for release in (*change.passed_over, change.after))
    show(f"{arguments.test} changed in {package} {suspects}")
    show(f"  {change.before.version} {change.was}")
    show(f"  {change.after.version} {change.now}")
    return GREEN
