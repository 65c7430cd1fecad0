"""Keep the values of secret variables out of the source and the data that a zip carries."""

from __future__ import annotations

import io
import zipfile
from pathlib import Path

from orchestrator.environments.variables import secret_values


def mask_secrets(folder: Path) -> None:
    """By stars of the same length, so that code still parses and pickles still load."""
    for file in list(folder.rglob("*")):
        if file.suffix == ".py" and _masked(text := file.read_bytes()) != text:
            _replace(file, _masked(text))
        elif file.suffix == ".pt" and zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                if any(_masked(x) != x for x in map(archive.read, _pickles(archive))):
                    _replace(file, _masked_archive(archive))


def _pickles(archive: zipfile.ZipFile) -> list[str]:
    return [name for name in archive.namelist() if name.endswith(".pkl")]


def _masked_archive(archive: zipfile.ZipFile) -> bytes:
    content, pickles = io.BytesIO(), _pickles(archive)
    with zipfile.ZipFile(content, "w") as copy:
        for name in archive.namelist():
            data = archive.read(name)
            copy.writestr(name, _masked(data) if name in pickles else data)
    return content.getvalue()


def _masked(content: bytes) -> bytes:
    for value in secret_values():
        content = content.replace(value, b"*" * len(value))
    return content


def _replace(file: Path, content: bytes) -> None:
    file.unlink()  # it may be a hard link
    file.write_bytes(content)
