"""A fuzzer's numbered folders: which of them wait for a reduction, and how to add files to one."""

from __future__ import annotations

import itertools
import os
from pathlib import Path

from orchestrator.model.errors import UsageError

CODE, ERROR, REDUCED = "code.txt", "error.txt", "code-reduced.txt"
MARKERS = {"COMPILE": "compile", "RUN": "run", "COMPUTE": "compute"}


def numbered(path: Path) -> list[Path]:
    """In numeric order. A folder that is a case itself stands alone."""
    found = [x for x in path.iterdir() if x.name.isdecimal() and x.is_dir()]
    if not found and (path / CODE).is_file():
        return [path]
    if not found:
        raise UsageError(f"{path}: has neither numbered folders nor a {CODE}")
    return sorted(found, key=lambda folder: (int(folder.name), folder.name))


def reason_to_skip(folder: Path) -> str | None:
    if os.path.lexists(folder / REDUCED):
        return "already reduced"
    if not (folder / CODE).is_file():
        return f"has no {CODE}"
    error = (folder / ERROR).read_bytes() if (folder / ERROR).is_file() else b""
    return None if recorded_kind(folder) or error.partition(b"\n")[2].strip() else "has no error"


def recorded_kind(folder: Path) -> str | None:
    return next((kind for name, kind in MARKERS.items() if (folder / name).is_file()), None)


def add(folder: Path, name: str, content: bytes) -> str:
    """The file appears whole, and never in another's place. Returns the name that it got."""
    partial = folder / f".{name}.{os.getpid()}.partial"
    stem, suffix = os.path.splitext(name)
    names = itertools.chain([name], (f"{stem}-{number}{suffix}" for number in itertools.count(2)))
    try:
        partial.write_bytes(content)
        return next(x for x in names if _placed(partial, folder / x, content))
    finally:
        partial.unlink(missing_ok=True)


def _placed(partial: Path, path: Path, content: bytes) -> bool:
    try:
        # Unlike a rename, a link refuses to replace a file.
        os.link(partial, path)
    except OSError:
        if os.path.lexists(path):
            return path.is_file() and path.read_bytes() == content
        partial.rename(path)  # on a file system without links
    return True
