"""Collect files that explain a failure, and zip them only when a condition holds.

Cases, stages and plugins import this module, and a copy travels in a bundle that needs it, so it
uses the standard library alone.
"""

from __future__ import annotations

import builtins
import logging
import os
import re
import shutil
import sys
import tempfile
import traceback
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

__all__ = [
    "Collection",
    "Situation",
    "all",
    "always",
    "any",
    "collect_when",
    "never",
    "not_",
    "when_called_by_function",
    "when_fail",
    "when_not_in_tests",
    "write",
    "zip_to",
]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Situation:
    """What a condition decides on. `callers` were on the stack at the start or at a write."""

    failed: bool
    callers: frozenset[str] = frozenset()


Condition = Callable[[Situation], bool]
Collector = Callable[[Path], Any]
Data = str | bytes | Callable[[], str | bytes]


@dataclass
class Collection:
    """After the block, `result` is what the collector returned, or None if nothing was kept."""

    folder: Path
    lazy: bool = True
    callers: set[str] = field(default_factory=set)
    pending: list[tuple[str, Data]] = field(default_factory=list)
    result: Any = None


_open_collections: ContextVar[tuple[Collection, ...]] = ContextVar("collections", default=())


def write(name: str, data: Data) -> None:
    """Add a file to the open collection, if there is one. Never raises."""
    for collection in _open_collections.get():
        collection.callers.update(_callers())
        if callable(data) and collection.lazy:
            collection.pending.append((name, data))
        else:
            _store(collection.folder, name, data)


@contextmanager
def collect_when(
    condition: Condition,
    *,
    collector: Collector | None = None,
    nested: bool = False,
    folder: str | Path | None = None,
    lazy: bool = True,
) -> Iterator[Collection]:
    """Gather what the block writes, and give it to `collector` if `condition` holds at its end.

    Inside another collection this one stands back, unless `nested`. Text and bytes reach `folder`
    at once, so they outlive a crash; with `lazy=False` so does what callables return.
    """
    outer = _open_collections.get()
    if outer and not nested:
        yield Collection(outer[0].folder)
        return
    staging = Path(folder or tempfile.mkdtemp(prefix="diagnostics-"))
    collection = Collection(staging, lazy, _callers())
    token = _open_collections.set((*outer, collection))
    failed = True
    try:
        yield collection
        failed = False
    finally:
        _open_collections.reset(token)
        _finish(collection, condition, collector or _zip_to_temporary_file, failed)
        if folder is None:
            shutil.rmtree(staging, ignore_errors=True)


def zip_to(path: str | Path) -> Collector:
    """A collector that writes the zip at `path` and returns that path."""

    def collect(folder: Path) -> Path:
        files = sorted(folder.rglob("*"), key=lambda file: (len(file.parts), file))
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for file in filter(Path.is_file, files):
                archive.write(file, file.relative_to(folder))
        return Path(path)

    return collect


def always(situation: Situation) -> bool:
    return True


def never(situation: Situation) -> bool:
    return False


def when_fail(situation: Situation) -> bool:
    return situation.failed


def when_called_by_function(name: str, *, prefix: bool = False) -> Condition:
    return lambda situation: builtins.any(
        caller.startswith(name) if prefix else caller == name for caller in situation.callers
    )


def when_not_in_tests(situation: Situation) -> bool:
    return not when_called_by_function("test_", prefix=True)(situation)


def any(*conditions: Condition) -> Condition:
    return lambda situation: builtins.any(condition(situation) for condition in conditions)


def all(*conditions: Condition) -> Condition:
    return lambda situation: builtins.all(condition(situation) for condition in conditions)


def not_(condition: Condition) -> Condition:
    return lambda situation: not condition(situation)


def condition_from_toml(value: object) -> Condition:
    """Read `[diagnostics] when`. Raises ValueError for anything but a condition."""
    named = {
        "always": always,
        "never": never,
        "failed": when_fail,
        "when_fail": when_fail,
        "when_not_in_tests": when_not_in_tests,
    }
    match value:
        case str() if value in named:
            return named[value]
        case {"when_called_by_function": str(name), **rest} if set(rest) <= {"prefix"}:
            return when_called_by_function(name, prefix=bool(rest.get("prefix")))
        case Mapping() if len(value) != 1:
            pass
        case {"any": list(parts)}:
            return any(*map(condition_from_toml, parts))
        case {"all": list(parts)}:
            return all(*map(condition_from_toml, parts))
        case {"not": inner} | {"not_": inner}:
            return not_(condition_from_toml(inner))
    raise ValueError(
        f"{value!r} is not a condition. Use one of {', '.join(named)}, or a table with one of "
        "when_called_by_function, any, all, not"
    )


def _callers() -> set[str]:
    return {frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())}


def _store(folder: Path, name: str, data: Data) -> None:
    try:
        content = data() if callable(data) else data
        if isinstance(content, str):
            content = content.encode(errors="backslashreplace")
        path = _free_path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(memoryview(content))
    except Exception:
        logger.exception("could not write the diagnostic file %r", name)


def _free_path(folder: Path, name: str) -> Path:
    parts = [re.sub(r'[\x00-\x1f:*?"<>|]', "_", part) for part in re.split(r"[/\\]", name)]
    first = folder.joinpath(*([part for part in parts if part.strip(".")] or ["unnamed"]))
    path, copy = first, 1
    while path.exists():
        copy += 1
        path = first.with_name(f"{first.stem}.{copy}{first.suffix}")
    return path


def _finish(
    collection: Collection, condition: Condition, collector: Collector, failed: bool
) -> None:
    try:
        if condition(Situation(failed, frozenset(collection.callers))):
            for name, data in collection.pending:
                _store(collection.folder, name, data)
            collection.result = collector(collection.folder)
    except Exception:
        logger.exception("could not collect diagnostics")


def _zip_to_temporary_file(folder: Path) -> Path:
    descriptor, path = tempfile.mkstemp(prefix="diagnostics-", suffix=".zip")
    os.close(descriptor)
    logger.warning("diagnostics are in %s", path)
    return zip_to(path)(folder)
