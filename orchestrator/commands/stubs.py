"""regress stubs"""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import closing
from pathlib import Path

from orchestrator.commands import _flags
from orchestrator.machines.machine import Machine
from orchestrator.model.errors import GREEN, RED, InfrastructureError, UsageError, no_such
from orchestrator.model.requests import MakeStubs
from orchestrator.spec.pipeline import Pipeline, load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("yaml", metavar="YAML", help="torchgen's backend YAML")
    parser.add_argument("-o", "--output-dir", required=True, metavar="DIR", help="for the stubs")
    parser.add_argument("--impl", metavar="FILE", help="the C++ file that must have every kernel")
    parser.add_argument("--dry-run", action="store_true", help="check, and write nothing")
    _flags.add_pipeline(parser)
    parser.add_argument("--environment", metavar="NAME", help="default: the pipeline's first")


def main(arguments: argparse.Namespace) -> int:
    for path in filter(None, (arguments.yaml, arguments.impl)):
        if not os.path.isfile(path):
            raise UsageError(f"{path}: no such file")
    if os.path.isfile(arguments.output_dir):
        raise UsageError(f"--output-dir: {arguments.output_dir} is a file")
    pipeline = load(arguments.file)
    environment = _environment(pipeline, arguments.environment)

    def request(scratch: str) -> MakeStubs:
        paths = arguments.yaml, arguments.output_dir, arguments.impl
        return MakeStubs(scratch, os.getcwd(), *paths, arguments.dry_run)

    with closing(Machine(pipeline, print)) as machine:
        stubs = machine.make_stubs(environment, request)
    if stubs.error:
        raise InfrastructureError(stubs.error)
    for problem in stubs.problems:
        print(f"{arguments.yaml}: {problem}", file=sys.stderr)
    for name in stubs.files:
        print("would write" if arguments.dry_run else "wrote", Path(arguments.output_dir, name))
    if not (stubs.files or stubs.problems):
        print(f"{arguments.yaml} lists no operator, so there is nothing to generate")
    return RED if stubs.problems else GREEN


def _environment(pipeline: Pipeline, name: str | None) -> str:
    names = list(pipeline.file.environments)
    if name is not None and name not in names:
        raise UsageError(f"--environment: {no_such('environment', name, names)}")
    return name or names[0]
