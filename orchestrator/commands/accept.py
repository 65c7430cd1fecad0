"""regress accept"""

from __future__ import annotations

import argparse
from pathlib import Path

from orchestrator.commands import _flags
from orchestrator.commands.accepting.acceptance import Acceptance
from orchestrator.commands.accepting.known_file import KnownFile
from orchestrator.model.errors import GREEN, UsageError
from orchestrator.reports.groups import said
from orchestrator.reports.printing import show
from orchestrator.reports.text import one_line
from orchestrator.results import load_results
from orchestrator.spec.pipeline import Pipeline, load


def configure(parser: argparse.ArgumentParser) -> None:
    _flags.add_pipeline(parser)
    _flags.add_artifacts(parser)
    parser.add_argument("--into", metavar="FILE", help="put new entries in this included file")


def main(arguments: argparse.Namespace) -> int:
    pipeline = load(arguments.file, needs_suites=False)
    paths = [pipeline.path, *(pipeline.root / name for name in pipeline.file.include)]
    files = {path.resolve(): KnownFile(path) for path in paths}
    target = _target(pipeline, files, arguments.into)
    acceptance = Acceptance(pipeline, load_results(_flags.artifacts_folder(arguments)))
    entries = acceptance.new_entries()
    for file in files.values():
        file.revise(acceptance.revised)
    for entry in entries:
        target.add(entry)
    changed = [file.path.name for file in files.values() if file.save()]
    for test in dict.fromkeys(acceptance.dropped):
        show(f"removed   {test}")
    for test in dict.fromkeys(acceptance.tightened):
        show(f"tightened {test}")
    for entry in entries:
        for test in entry["test"]:
            what = f"cause {entry['cause']}" if "cause" in entry else entry.get("kind", "")
            show(f"added     {test}  {what}".rstrip())
    for result in acceptance.left_red():
        show(f"stays red {result.id}  {result.outcome}  {one_line(said(result), 100)}")
    show(f"Changed {', '.join(changed)}." if changed else "Nothing to change.")
    return GREEN


def _target(pipeline: Pipeline, files: dict[Path, KnownFile], into: str | None) -> KnownFile:
    for path in [Path(into), pipeline.root / into] if into else [pipeline.path]:
        if path.resolve() in files:
            return files[path.resolve()]
    raise UsageError(f"--into: {pipeline.path.name} does not have {into} in its `include` list")
