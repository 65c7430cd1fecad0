"""Files that travel between the host and a cluster, which share no disk."""

from __future__ import annotations

import io
import os
import subprocess
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.environments.requirements import InstallInputs
from orchestrator.files.digests import Digests, files_under
from orchestrator.model.errors import UsageError
from orchestrator.spec.cases import matches
from orchestrator.spec.pipeline import Pipeline

LARGEST_PROJECT = 2**30


def pack(base: Path, files: Iterable[Path]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(set(filter(Path.is_file, files))):
            archive.write(file, file.relative_to(base), compresslevel=1)
    return content.getvalue()


def unpack(packed: bytes, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        for member in archive.infolist():
            os.chmod(archive.extract(member, folder), member.external_attr >> 16 & 0o777)
    return folder


def pack_project(pipeline: Pipeline) -> tuple[bytes, Path]:
    """The zip, and the pipeline's folder within it: relative paths may lead out of that one."""
    root = Path(os.path.normpath(pipeline.root))
    paths = [Path(os.path.normpath(root / name)) for name in (*_own(root), *_named(pipeline))]
    files = {file for path in paths for file in files_under(path) if file.is_file()}
    if sum(file.stat().st_size for file in files) > LARGEST_PROJECT:
        largest = max(files, key=lambda file: file.stat().st_size)
        raise UsageError(
            f"--scheduler: the project is larger than {LARGEST_PROJECT // 2**30} GiB, and its "
            f"largest file is {largest}. Have git ignore what the tests do not read."
        )
    base = Path(os.path.commonpath([root, *files]))
    return pack(base, files), root.relative_to(base)


def _own(root: Path) -> list[str]:
    """What git does not ignore, or without git the whole folder."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    with suppress(OSError, subprocess.CalledProcessError):
        listed = subprocess.run(command, cwd=root, capture_output=True, check=True).stdout
        if listed:
            return os.fsdecode(listed).rstrip("\0").split("\0")
    return ["."]


def _named(pipeline: Pipeline) -> Iterator[str]:
    """What the pipeline names by a relative path, even if git ignores it."""
    file = pipeline.file
    patterns = [
        *(x for table in file.environments.values() for x in table.depends),
        *(x for table in file.backends.values() for x in table.depends),
        *(x for table in file.suites.values() for x in table.depends),
    ]
    for table in file.environments.values():
        for path in InstallInputs(pipeline.root, table, {}, Digests()).paths:
            # The project itself goes without what git ignores.
            if path != pipeline.root and path.is_relative_to(pipeline.root):
                patterns.append(str(path.relative_to(pipeline.root)))
    for case in (case for cases in pipeline.cases.values() for case in cases.values()):
        # A case may import its neighbours.
        patterns += [case.location, os.path.join(os.path.dirname(case.location), "*.py")]
    for pattern in set(patterns):
        if not os.path.isabs(pattern):
            yield from matches(pipeline.root, pattern)
