"""Digests of files and folders, to tell whether they changed."""

from __future__ import annotations

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.model.bug_ids import digest
from orchestrator.model.observations import TOOL_FOLDERS, file_status
from orchestrator.spec.cases import matches

ARTIFACTS_MARK = ".regress-files"
TOOL_MARKS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
LARGE_FILE = 2**18  # smaller ones are remembered by the folder
# A file that changed this lately could change again and keep its times.
SETTLING_NS = 2_000_000_000
MOST_REMEMBERED = 100_000

Files = list[os.DirEntry[str]]
Keep = Callable[[str, Files], Files]  # which of a folder's entries count


class TooLarge(Exception):
    pass


class Digests:
    """Reads a file again only when its size, times or inode change."""

    def __init__(self, saved: bytes = b"") -> None:
        self.known: dict[str, str] = {}
        self.unsettled: set[str] = set()
        self.grown = False
        with suppress(ValueError, TypeError):
            known, checksum = json.loads(saved)
            self.known = known if digest(known) == checksum else {}

    def saved(self) -> bytes:
        recent = list(self.known.items())[-MOST_REMEMBERED:]
        kept = {status: found for status, found in recent if status not in self.unsettled}
        return json.dumps([kept, digest(kept)]).encode()

    def of_file(self, path: str) -> str:
        """Of its mode and its content."""
        try:
            found = os.stat(path)
        except OSError:
            return "absent"
        status = f"{path} {file_status(found)}"
        content = self._remembered(status, found.st_ctime_ns, lambda: file_digest(path))
        return f"{found.st_mode:o} {content}"

    def of_tree(self, root: str, keep: Keep, limits: tuple[int, int] | None = None) -> str:
        """Raises TooLarge past `limits` of files and bytes, before it has read any."""
        if not os.path.isdir(root):
            return self.of_file(root)
        folders, count, size = [], 0, 0
        for folder, entries in walk(root, keep):
            files = [(entry, _status(entry)) for entry in entries]
            count += len(files)
            size += sum(found.st_size for _, found in files)
            if limits and (count > limits[0] or size > limits[1]):
                raise TooLarge(root)
            if files:
                folders.append((folder, files))
        return digest([(folder, self._of_folder(folder, files)) for folder, files in folders])

    def of_globs(self, root: Path, patterns: Iterable[str]) -> str:
        paths = [str(root / found) for pattern in patterns for found in matches(root, pattern)]
        return digest([(path, self.of_tree(path, without_outputs)) for path in paths])

    def _of_folder(self, folder: str, files: list[tuple[os.DirEntry[str], os.stat_result]]) -> str:
        def content(path: str, found: os.stat_result) -> str:
            if found.st_size >= LARGE_FILE:
                return self.of_file(path)
            return f"{found.st_mode:o} {file_digest(path)}"

        status = digest([folder, [entry.name + file_status(found) for entry, found in files]])
        return self._remembered(
            status,
            max(found.st_ctime_ns for _, found in files),
            lambda: digest([(entry.name, content(entry.path, found)) for entry, found in files]),
        )

    def _remembered(self, status: str, changed_ns: int, compute: Callable[[], str]) -> str:
        if (found := self.known.get(status)) is None:
            if time.time_ns() - changed_ns < SETTLING_NS:
                self.unsettled.add(status)
            self.known[status] = found = compute()
            self.grown = True
        return found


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


def walk(root: str, keep: Keep) -> Iterator[tuple[str, Files]]:
    """Each folder with its files, in order. Links are followed, but to each folder only once."""
    pending, visited = [root], set()
    while pending:
        folder = pending.pop()
        try:
            found = os.stat(folder)
            if (found.st_dev, found.st_ino) in visited:
                continue
            visited.add((found.st_dev, found.st_ino))
            with os.scandir(folder) as listing:
                entries = keep(folder, sorted(listing, key=lambda entry: entry.name))
        except OSError:
            continue
        pending += [entry.path for entry in entries if _is_folder(entry)]
        yield folder, [entry for entry in entries if not _is_folder(entry)]


def without_outputs(folder: str, entries: Files) -> Files:
    """Without the state of git and the like, and without what runs of regress wrote."""
    dropped = TOOL_FOLDERS
    if any(entry.name == ARTIFACTS_MARK for entry in entries):
        dropped = dropped | {ARTIFACTS_MARK, ".regress-lock", ".gitignore"}
        with suppress(OSError, ValueError, TypeError, IndexError):
            for line in Path(folder, ARTIFACTS_MARK).read_bytes().splitlines():
                dropped.add(Path(json.loads(line)).parts[0])
    return [entry for entry in entries if entry.name not in dropped]


def without_tools(folder: str, entries: Files) -> Files:
    """Also without environments, the caches of tools, and what installers leave behind."""
    if any(entry.name in TOOL_MARKS for entry in entries):
        return []
    return [x for x in without_outputs(folder, entries) if not x.name.endswith(".egg-info")]


def files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for _, files in walk(str(path), without_tools):
        yield from map(Path, files)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a loop of links
        return False


def _status(entry: os.DirEntry[str]) -> os.stat_result:
    with suppress(OSError):
        return entry.stat()
    return os.stat(os.devnull)  # stands for a link to nothing, or a file that has just gone
