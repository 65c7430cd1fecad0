"""regress compare"""

from __future__ import annotations

import argparse

from orchestrator.gate.verdicts.compare import Comparison
from orchestrator.model.errors import GREEN, RED
from orchestrator.reports.printing import show
from orchestrator.results import load_results


def configure(parser: argparse.ArgumentParser) -> None:
    for name in ("old", "new"):
        parser.add_argument(name, metavar=name.upper(), help="a results.json, or its folder")
    parser.epilog = "Exit status 1 says that something got worse."


def main(arguments: argparse.Namespace) -> int:
    old, new = load_results(arguments.old), load_results(arguments.new)
    comparison = Comparison(old, new)
    for side, gaps in comparison.gaps.items():
        for gap in gaps:
            show(f"{getattr(arguments, side)}: {gap}")
    for heading, lines in comparison.sections.items():
        if lines:
            show(f"{heading.capitalize()} ({len(lines)})")
        for line in lines:
            show(f"  {line}")
    if not any(comparison.sections.values()):
        show(f"No difference in {len(new.results)} tests.")
    return RED if comparison.worse else GREEN
