"""The artifacts folder. Files appear whole, and only those that regress wrote are ever deleted."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.files.digests import ARTIFACTS_MARK
from orchestrator.files.folders import make_ignored_folder
from orchestrator.results import Results
from orchestrator.shared.errors import InfrastructureError

REPORTS = ("results.json", "junit.xml", "summary.md", "report.html")


class Artifacts:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ledger = folder / ARTIFACTS_MARK
        self.lock = threading.Lock()

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator[Artifacts]:
        """Keeps other runs out of the folder."""
        with _explained(folder):
            make_ignored_folder(folder)
            lock = FileLock(folder / ".regress-lock")
            try:
                lock.acquire(timeout=0)
            except Timeout:
                raise InfrastructureError(
                    f"another run is writing to {folder}. Wait for it, or give --artifacts DIR."
                ) from None
        try:
            yield cls(folder)
        finally:
            lock.release()

    def clear(self) -> None:
        """Removes what earlier runs wrote, the verdicts first."""
        with _explained(self.folder):
            lines = self.ledger.read_bytes().splitlines() if self.ledger.exists() else []
            for name in (*REPORTS, *map(_name_in, lines)):
                self._remove(name)
            self.ledger.write_bytes(b"")

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yields a path to write to. It takes the name when the block ends well."""
        path = self.folder / name
        partial = _partial(path)
        with _explained(path):
            with self.lock, self.ledger.open("a") as ledger:
                ledger.write(json.dumps(name) + "\n")
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield partial
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def write_reports(self, results: Results) -> None:
        """results.json goes last, so that it is never green beside a report that is missing."""
        from orchestrator.reports import html, junit, markdown

        views: dict[str, Callable[[Results], str]] = {
            "junit.xml": junit.render,
            "summary.md": markdown.render,
            "report.html": html.render,
            "results.json": Results.model_dump_json,
        }
        for name, render in views.items():
            with self.writing(name) as path:
                path.write_text(render(results), encoding="utf-8")

    def _remove(self, name: str) -> None:
        path = self.folder / name
        if name and path.parent.resolve().is_relative_to(self.folder.resolve()):
            for file in (path, _partial(path)):
                file.unlink(missing_ok=True)
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):
                    (self.folder / parent).rmdir()


def _name_in(line: bytes) -> str:
    with suppress(ValueError):
        return str(json.loads(line))
    return ""


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InfrastructureError(f"cannot write {path}: {error.strerror or error}") from None
