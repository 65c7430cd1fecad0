"""What a test found at a path. The worker notes it, the host checks it. Standard library only."""

from __future__ import annotations

import hashlib
import os
import stat
from typing import NamedTuple

LOOKED, OPENED = "looked", "opened"
TOOL_FOLDERS = {".git", ".regress", ".nox", ".tox", "__pycache__", ".mypy_cache", ".pytest_cache"}


class Observation(NamedTuple):
    how: str
    status: str  # as it was before the test first touched the path
    path: str

    def encode(self) -> str:
        """As an item of `Report.reads`."""
        return " ".join(self)

    @classmethod
    def decode(cls, text: str) -> Observation:
        return cls(*text.split(" ", 2))


def status_of(path: str, how: str) -> str:
    """Changes whenever what is at the path does. Only a folder that was opened has content."""
    link = ""
    try:
        found = os.lstat(path)
        if stat.S_ISLNK(found.st_mode):
            link = f">{_short(os.readlink(path))}"
            found = os.stat(path)
        if stat.S_ISREG(found.st_mode):
            return f"file{link}:{file_status(found)}"
        if not stat.S_ISDIR(found.st_mode):
            return f"special{link}"
        return f"folder{link}:{found.st_mode:o}:{_names(path) if how == OPENED else ''}"
    except OSError as error:
        return f"absent{link}:{error.errno}"


def file_status(found: os.stat_result) -> str:
    return (
        f"{found.st_mode:o},{found.st_size},{found.st_mtime_ns},{found.st_ctime_ns},{found.st_ino}"
    )


def _names(folder: str) -> str:
    with os.scandir(folder) as entries:
        kept = (entry for entry in entries if entry.name not in TOOL_FOLDERS)
        return _short(repr(sorted((x.name, x.is_dir(), x.is_symlink()) for x in kept)))


def _short(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]
