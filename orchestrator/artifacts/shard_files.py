"""Find the folders of shards, and copy their zips and dumps."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.artifacts.folder import Artifacts
from orchestrator.artifacts.merge import Part, belongs, speakers
from orchestrator.model.errors import UsageError
from orchestrator.results import Results

# A results file may come from a pull request's job, so its paths are not taken on trust.
PUBLISHED = re.compile(r"(diagnostics|dumps|cases)(/(?!\.\.?(/|$))[^/\\\0]{1,200})+")


def results_files(given: Path, output: Path) -> list[Path]:
    """A shard's folder, or a folder of such: a download of one artifact gets no subfolder."""
    own = given if given.is_file() else given / "results.json"
    if own.parent.resolve() == output.resolve() and own.is_file():
        raise UsageError(f"{given} is both a shard and the output. Give another --artifacts DIR.")
    if own.is_file():
        return [own]
    found = sorted(given.rglob("results.json"))
    return [file for file in found if file.parent.resolve() != output.resolve()]


def copy_files(parts: Sequence[Part], merged: Results, artifacts: Artifacts) -> None:
    """A file that cannot be copied is struck from `merged`, with a note."""
    copied: set[str] = set()
    lost: set[str] = set()
    for folder, name in _named([part for part in parts if belongs(part, merged.plan)]):
        if name in copied:
            continue
        safe = PUBLISHED.fullmatch(name) and all(
            _inside(x, name) for x in (folder, artifacts.folder)
        )
        if safe and (folder / name).is_file():
            with artifacts.writing(name) as path:
                shutil.copyfile(folder / name, path)
            copied.add(name)
        else:
            lost.add(name)
    for result in merged.results:
        result.bundle = result.bundle if result.bundle in copied else None
        result.files = [name for name in result.files if name in copied]
    for bug in merged.bugs.values():
        bug.bundle = bug.bundle if bug.bundle in copied else None
    merged.notes += [f"{name} is not among its shard's files" for name in sorted(lost - copied)]


def _named(parts: list[Part]) -> Iterator[tuple[Path, str]]:
    """Of files with one name, the better comes first."""
    for key, part in speakers(parts).items():
        if (bug := part.results.bugs.get(key)) and bug.bundle:
            yield part.folder, bug.bundle
    for part in parts:
        for result in part.results.results:
            yield from ((part.folder, name) for name in (result.bundle, *result.files) if name)


def _inside(folder: Path, name: str) -> bool:
    return (folder / name).resolve().is_relative_to(folder.resolve())
