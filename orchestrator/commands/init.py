"""regress init"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from orchestrator.shared.errors import GREEN, UsageError
from orchestrator.workflows import scaffold
from orchestrator.workflows.source import given_source, installed_source, is_reachable, main_branch


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR")
    parser.add_argument(
        "--source", metavar="URL", help="the git URL of regress; default: where this one came from"
    )
    parser.add_argument(
        "--ci", choices=scaffold.SERVICES, default="github", help="the service; default: github"
    )


def main(arguments: argparse.Namespace) -> int:
    source = given_source(arguments.source) if arguments.source else installed_source()
    files = scaffold.project_files(source, arguments.ci, main_branch(arguments.folder))
    if (arguments.folder / scaffold.PIPELINE).exists():
        del files[scaffold.CASE]
    written = [name for name, text in files.items() if _created(arguments.folder / name, text)]
    if not is_reachable(source) and any(source in files[name] for name in written):
        print(
            f"warning: a CI runner cannot install regress from {source}. Put its git URL in the "
            "workflow and the noxfile, or delete those two and run `regress init --source URL`.",
            file=sys.stderr,
        )
    required = 'the job "gate"' if arguments.ci == "github" else "the pipeline"
    print(f"Next: `regress run`. Then push, and make {required} a required check.")
    return GREEN


def _created(path: Path, text: str) -> bool:
    if os.path.lexists(path):
        print(f"kept   {path}")
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    print(f"wrote  {path}")
    return True
