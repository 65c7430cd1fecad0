"""regress check"""

from __future__ import annotations

import argparse

from orchestrator.commands import _flags
from orchestrator.model.errors import GREEN
from orchestrator.producers.pipeline.plan import Selection, make_plan
from orchestrator.reports.text import counted
from orchestrator.spec.pipeline import load


def configure(parser: argparse.ArgumentParser) -> None:
    _flags.add_pipeline(parser)


def main(arguments: argparse.Namespace) -> int:
    pipeline = load(arguments.file)
    file = pipeline.file
    # Planning refuses the keys that a test would ignore. No source is listed: that takes a worker.
    make_plan(pipeline, Selection(list(file.suites)), lambda *_: ())
    counts = {name: len(getattr(file, f"{name}s")) for name in ("environment", "backend", "suite")}
    parts = [counted(count, name) for name, count in counts.items()]
    print(f"{arguments.file} is valid: {', '.join(parts)}")
    return GREEN
