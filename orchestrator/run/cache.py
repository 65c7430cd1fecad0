"""What happened in earlier runs, kept until anything that could sway it changes.

An entry is one zip, put in place by a rename. So two runs need no lock, and damage shows.
"""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, Any

from pydantic import TypeAdapter

from orchestrator.folders import make_ignored_folder
from orchestrator.protocol import DUMPS, WRITTEN, Report, Reproducer
from orchestrator.results import Result, digest
from orchestrator.run.digests import file_digest, globs_digest
from orchestrator.run.environments import Environment
from orchestrator.run.place import Attempt, Finding
from orchestrator.run.plan import Test, trial_digest
from orchestrator.spec.pipeline import Pipeline

SUFFIX = ".entry"
CLOCK_SLACK_NS = 20_000_000  # file times lag the clock by up to one kernel tick


@dataclass
class Evidence:
    """All that happened to one test. Its outcome is worked out from this."""

    attempts: list[Attempt] = field(default_factory=list)
    finding: Finding | None = None
    cached: bool = False


@dataclass
class Entry:
    reads: dict[str, tuple[str, str]]  # by path: its file status, and its digest
    reports: list[Report]
    finding: tuple[Reproducer, str, float] | None


class Cache:
    def __init__(self, pipeline: Pipeline, scratch: Path, enabled: bool) -> None:
        self.pipeline, self.scratch, self.enabled = pipeline, scratch, enabled
        self.folder = pipeline.root / os.path.expanduser(pipeline.file.cache.folder)
        self.digest_of = cache(lambda path, status: file_digest(path))
        self.depends = cache(lambda patterns: globs_digest(pipeline.root, patterns))

    def key(self, test: Test, environment: Environment) -> str | None:
        """None for a test that is never cached."""
        if not self.enabled or test.injection:
            return None
        file = self.pipeline.file
        patterns = [*file.suites[test.suite].depends, *file.backends[test.backend].depends]
        if test.trial.case.format != "source":
            patterns.append(test.trial.case.location)
        settings = [file.diagnostics.when, file.reduction.seconds, trial_digest(test.trial)]
        return digest([environment.fingerprint, settings, [self.depends((p,)) for p in patterns]])

    def load(self, key: str | None) -> Evidence | None:
        if key is None:
            return None
        path = self.folder / f"{key}{SUFFIX}"
        # Whatever is wrong with an entry, running the test mends it.
        with suppress(Exception), zipfile.ZipFile(path) as archive:
            entry = _adapter().validate_json(archive.read("entry.json"))
            if all(self._unchanged(file, *facts) for file, facts in entry.reads.items()):
                os.utime(path)
                return self._unpack(entry, archive)
        return None

    def store(self, key: str | None, evidence: Evidence, started_ns: int) -> None:
        """`started_ns`: a file that changed since then may not be the one that the test read."""
        reports = [attempt.report for attempt in evidence.attempts]
        if key is None or not _repeatable(reports):
            return
        statuses = {path: _status(path) for report in reports for path in report.reads}
        if any(_changed_since(path, started_ns) for path in statuses):
            return
        reads = {path: (now, self.digest_of(path, now)) for path, now in statuses.items()}
        entry = Entry(reads, reports, None)
        folders = {}
        if last := evidence.attempts[-1].folder:
            folders = {f"attempt/{name}": last / name for name in (WRITTEN, DUMPS)}
        if (found := evidence.finding) and _final(found):
            entry.finding = found.record, found.bug, found.verify_seconds
            folders["finding"] = found.folder
        with self._writing(f"{key}{SUFFIX}") as stream, zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("entry.json", _adapter().dump_json(entry), zipfile.ZIP_DEFLATED)
            for prefix, folder in folders.items():
                for file in filter(Path.is_file, folder.rglob("*")):
                    archive.write(file, f"{prefix}/{file.relative_to(folder)}")

    def remembered(self, key: object, compute: Callable[[], list[str]]) -> list[str]:
        name = f"{digest(key)}{SUFFIX}"
        with suppress(OSError, ValueError, TypeError):
            value, checksum = json.loads((self.folder / name).read_bytes())
            if self.enabled and digest(value) == checksum:
                return list(value)
        value = compute()
        with self._writing(name) as stream:
            stream.write(json.dumps([value, digest(value)]).encode())
        return value

    def history(self) -> dict[str, tuple[bool, float]]:
        """By test id: whether it last failed, and how long it took."""
        with suppress(OSError, ValueError, TypeError, AttributeError):
            saved = json.loads((self.folder / "history.json").read_bytes())
            return {test: (bool(red), float(seconds)) for test, (red, seconds) in saved.items()}
        return {}

    def close(self, results: list[Result]) -> None:
        ran = {r.id: (r.blocking, r.seconds) for r in results if r.outcome != "not_run"}
        with self._writing("history.json") as stream:
            stream.write(json.dumps(self.history() | ran).encode())
        with suppress(OSError):
            entries = [(path.stat(), path) for path in self.folder.glob(f"*{SUFFIX}*")]
            room = int(self.pipeline.file.cache.size)
            for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
                if (room := room - status.st_size) < 0:
                    path.unlink(missing_ok=True)

    def _unchanged(self, path: str, status: str, content: str) -> bool:
        now = _status(path)
        return now == status or self.digest_of(path, now) == content

    def _unpack(self, entry: Entry, archive: zipfile.ZipFile) -> Evidence:
        evidence = Evidence([Attempt(report) for report in entry.reports], cached=True)
        if len(archive.namelist()) > 1:
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
            archive.extractall(folder)
            evidence.attempts[-1] = Attempt(entry.reports[-1], folder / "attempt")
            if entry.finding:
                record, bug, seconds = entry.finding
                evidence.finding = Finding(record, folder / "finding", bug, True, seconds)
        return evidence

    @contextmanager
    def _writing(self, name: str) -> Iterator[IO[bytes]]:
        """A cache that cannot be written costs time, and nothing else."""
        with tempfile.SpooledTemporaryFile(2**20) as content:
            yield content
            partial = self.folder / f"{name}.{os.getpid()}.{time.monotonic_ns()}"
            with suppress(OSError):
                try:
                    make_ignored_folder(self.folder)
                    content.seek(0)
                    with partial.open("wb") as stream:
                        shutil.copyfileobj(content, stream)
                    partial.replace(self.folder / name)
                finally:
                    partial.unlink(missing_ok=True)


@cache
def _adapter() -> TypeAdapter[Any]:
    return TypeAdapter(Entry)


def _repeatable(reports: list[Report]) -> bool:
    kinds = {report.failure and report.failure.kind for report in reports}
    # A case that does not load may lack the network, and a kill may be another process's doing.
    causes = {report.failure.signature.cause for report in reports if report.failure}
    doubtful = kinds & {"timeout", "infrastructure", "parse"} or causes & {"SIGKILL", "memory"}
    return len(kinds) == 1 and not doubtful and not any(report.skipped for report in reports)


def _final(finding: Finding) -> bool:
    return finding.verified and finding.record.finished and not finding.record.intermittent


def _status(path: str) -> str:
    with suppress(OSError):
        status = os.stat(path)
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    return "absent"


def _changed_since(path: str, moment_ns: int) -> bool:
    with suppress(OSError):
        return os.path.isfile(path) and os.stat(path).st_ctime_ns > moment_ns - CLOCK_SLACK_NS
    return False
