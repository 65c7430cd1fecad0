"""The artifacts folder. Files appear whole, and only those that regress wrote are ever deleted."""

from __future__ import annotations

import glob
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.artifacts.ownership import REPORTS, foreign_reports, refuse_foreign_reports
from orchestrator.files.digests import ARTIFACTS_MARK
from orchestrator.files.folders import make_ignored_folder
from orchestrator.model.atomic import replacing
from orchestrator.model.errors import InfrastructureError
from orchestrator.results import Results

HUNTED_CASES, ZIPS = "cases", "diagnostics/"


class Artifacts:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ledger = folder / ARTIFACTS_MARK
        self.lock = threading.Lock()
        self.listed: set[str] = set()  # what this run has put in the ledger

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator[Artifacts]:
        """Keeps other runs out of the folder."""
        with _explained(folder):
            refuse_foreign_reports(folder)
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

    def written(self) -> list[str]:
        """The names of the files that regress has put here, in this run or in earlier ones."""
        with _explained(self.folder):
            lines = self.ledger.read_bytes().splitlines() if self.ledger.exists() else []
        return [name for name in map(_name_in, lines) if name]

    def clear(self) -> None:
        """Removes what earlier runs wrote, the verdicts first. A hunt's findings stay."""
        with _explained(self.folder):
            refuse_foreign_reports(self.folder)
            names, kept = self.written(), []
            # No later run can be relied on to find them again. From here on they are the user's.
            if any(name.startswith(f"{HUNTED_CASES}/") for name in names):
                kept = [name for name in names if name.startswith((f"{HUNTED_CASES}/", ZIPS))]
            for name in (*REPORTS, *names):
                if name not in kept:
                    self._remove(name)
            self.listed = set()
            self.ledger.write_text("")

    def abandon(self) -> None:
        """Another program has put its own reports here, so ours that are left would mislead."""
        with _explained(self.folder):
            for name in set(REPORTS) - set(foreign_reports(self.folder)):
                self._remove(name)
            self.ledger.unlink(missing_ok=True)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yields a path to write to. It takes the name when the block ends well."""
        path = self.folder / name
        with _explained(path):
            # The ledger comes first, so that even what a killed run left is cleared.
            with self.lock, self.ledger.open("a") as ledger:
                if name not in self.listed:
                    ledger.write(_line_for(name))
                    self.listed.add(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                yield partial

    def write_reports(self, results: Results) -> None:
        """results.json goes last, so that it is never green beside a report that is missing."""
        # Imported late, since Jinja would slow the start of every command.
        from orchestrator.reports import html, junit, markdown

        # A captured program may have written a file of its own since the folder was opened.
        with _explained(self.folder):
            refuse_foreign_reports(self.folder)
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
        # The ledger may come with a download, so it is not trusted to stay inside the folder.
        if path.parent.resolve().is_relative_to(self.folder.resolve()):
            unfinished = path.parent.glob(f".{glob.escape(path.name)}.*partial")  # of a killed run
            for file in (path, *unfinished):
                file.unlink(missing_ok=True)
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):
                    (self.folder / parent).rmdir()


def _line_for(name: str) -> str:
    return json.dumps(name) + "\n"


def _name_in(line: bytes) -> str:
    with suppress(ValueError):
        return str(json.loads(line))
    return ""


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InfrastructureError(f"cannot write {path}: {error.strerror or error}") from None
