"""Digests of files and folders, to tell whether they changed."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrator.results import digest
from orchestrator.spec.cases import matches

ARTIFACTS_MARK = ".regress-files"
TOOL_FOLDERS = {".git", ".regress", ".nox", ".tox", "__pycache__", ".mypy_cache", ".pytest_cache"}


def file_digest(path: str | Path) -> str:
    """Of a file's content, or of the names in a folder."""
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            return digest(sorted(set(os.listdir(path)) - TOOL_FOLDERS))
        if not stat.S_ISREG(mode):
            return "special"
        content = hashlib.sha256()
        with open(path, "rb") as stream:
            while chunk := stream.read(2**20):
                content.update(chunk)
        return content.hexdigest()[:32]
    except OSError:
        return "absent"


def globs_digest(root: Path, patterns: Iterable[str]) -> str:
    paths = [root / found for pattern in patterns for found in matches(root, pattern)]
    return digest([(str(file), file_digest(file)) for path in paths for file in files_under(path)])


def project_digest(path: Path) -> str:
    """Of an installable project's files, without what installing or testing it writes there."""
    return digest([(str(file), file_digest(file)) for file in files_under(path, ("build", "dist"))])


def files_under(path: Path, skipped_at_top: tuple[str, ...] = ()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        if ARTIFACTS_MARK in names or "pyvenv.cfg" in names or "CACHEDIR.TAG" in names:
            folders.clear()
            continue
        skipped = TOOL_FOLDERS.union(skipped_at_top if folder == str(path) else ())
        folders[:] = sorted(x for x in folders if x not in skipped and not x.endswith(".egg-info"))
        yield from (Path(folder, name) for name in sorted(names))
