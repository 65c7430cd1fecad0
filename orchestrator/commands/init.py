"""regress init"""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from codecs import BOM_UTF8
from pathlib import Path

from orchestrator.commands.workflows import scaffold
from orchestrator.commands.workflows.discovery.cases import drafts_for
from orchestrator.commands.workflows.discovery.importing import packages_needed
from orchestrator.commands.workflows.discovery.project import Project
from orchestrator.commands.workflows.source import (
    given_source,
    installed_source,
    is_reachable,
    main_branch,
)
from orchestrator.model.built_in import COMPILING
from orchestrator.model.errors import GREEN, UsageError

HOW_TO_ADD = f"""To add a model, put a file such as this in {scaffold.CASES}/:

    import torch
    from my_package import MyModel

    def get_model():
        return MyModel()

    def get_inputs():
        return [torch.randn(2, 16)]
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR")
    parser.add_argument(
        "--source", metavar="URL", help="the git URL of regress; default: where this one came from"
    )
    parser.add_argument(
        "--ci", choices=scaffold.SERVICES, default="github", help="the service; default: github"
    )
    parser.add_argument(
        "--compiler",
        action="append",
        choices=COMPILING,
        help="a compiler to gate, which may be given more than once; default: inductor",
    )


def main(arguments: argparse.Namespace) -> int:
    folder = arguments.folder
    source = given_source(arguments.source) if arguments.source else installed_source()
    advice = []
    # A pipeline that exists has chosen its cases, and a new file could join them unasked.
    if os.path.lexists(folder / scaffold.PIPELINE):
        print(f"kept   {folder / scaffold.PIPELINE}")
        if arguments.compiler:
            advice = ["--compiler changed nothing, since the pipeline exists. Add a backend there."]
    else:
        advice = _start_pipeline(folder, arguments.compiler or ["inductor"])
    files = scaffold.ci_files(source, arguments.ci, main_branch(folder))
    written = [name for name, text in files.items() if _created(folder / name, text)]
    _extend_gitignore(folder / ".gitignore")
    if not is_reachable(source) and any(source in files[name] for name in written):
        print(
            f"warning: a CI runner cannot install regress from {source}. Put its git URL in the "
            "workflow and the noxfile, or delete those two and run `regress init --source URL`.",
            file=sys.stderr,
        )
    required = 'the job "gate"' if arguments.ci == "github" else "the pipeline"
    run = "regress run"
    if folder != Path():
        run += f" -f {shlex.quote(str(folder / scaffold.PIPELINE))}"
    advice += [HOW_TO_ADD, f"Next: `{run}`. Then push, and make {required} a required check."]
    print("", *advice, sep="\n")
    return GREEN


def _start_pipeline(folder: Path, compilers: list[str]) -> list[str]:
    """Writes it and its cases. Returns what the user must know of them."""
    project = Project(folder)
    # What is in the folder of cases is a case already.
    drafts = [x for x in drafts_for(project) if x.model.file.path.parent != Path(scaffold.CASES)]
    files = scaffold.pipeline_files(drafts, compilers)
    written = [name for name, text in files.items() if _created(folder / name, text)]
    advice = [f"{path} is not valid Python, so it was not searched." for path in project.unreadable]
    if not drafts:
        advice.append(f"No model was found here, so {scaffold.SAMPLE_CASE} is a sample.")
    for draft in drafts:
        path, model = scaffold.case_path(draft), f"{draft.model.name} in {draft.model.file.path}"
        if path not in written:
            advice.append(f"{model} got no case, since {path} exists.")
        elif not draft.is_complete:
            advice.append(f"Finish {path}, the case of {model}. It fails until you do.")
    needed = {name for x in drafts for name in packages_needed(x.model.file, project)}
    if needed:
        names = ", ".join(sorted(needed))
        advice.append(
            f"Your models import {names}: add the packages to `requires` in the pipeline."
        )
    return advice


def _extend_gitignore(path: Path) -> None:
    """In bytes, so that the file keeps its encoding and its kind of line ending."""
    try:
        content = path.read_bytes() if path.exists() else b""
        present = {
            line.strip().strip(b"/*") for line in content.removeprefix(BOM_UTF8).splitlines()
        }
        missing = [x for x in map(str.encode, scaffold.IGNORED) if x.strip(b"/") not in present]
        # A link may lead to a file that other projects share.
        if not missing or path.is_symlink():
            print(f"kept   {path}")
            return
        newline = b"\r\n" if b"\r\n" in content else b"\n"
        with path.open("ab") as file:
            if content and not content.endswith(b"\n"):
                file.write(newline)
            file.writelines(line + newline for line in missing)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    print(f"added to {path}" if content else f"wrote  {path}")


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
