"""What happened in earlier runs, kept until anything that could sway it changes.

An entry is one zip, put in place by a rename. So two runs need no lock, and damage shows.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import IO, Any

from pydantic import TypeAdapter

from orchestrator.budgets.keys import is_cacheable
from orchestrator.environments.facts import Environment
from orchestrator.environments.variables import files_with_secrets, redact
from orchestrator.files.digests import Digests, TooLarge
from orchestrator.files.folders import make_ignored_folder
from orchestrator.gate.cache.trees import Trees
from orchestrator.model.atomic import replacing
from orchestrator.model.bug_ids import digest
from orchestrator.model.evidence import Attempt, Evidence, Finding
from orchestrator.model.observations import Observation, status_of
from orchestrator.model.privacy import STAGES, data_among, opened_files
from orchestrator.model.reports import Report
from orchestrator.model.reproducers import Reproducer
from orchestrator.model.requests import DUMPS, WRITTEN
from orchestrator.model.tests import Test, trial_digest
from orchestrator.results import Result
from orchestrator.spec.pipeline import Pipeline

SUFFIX, DIGESTS = ".entry", "digests.json"
CLOCK_SLACK_NS = 20_000_000  # file times lag the clock by up to one kernel tick
# These tell of the machine at that moment, not of the test.
EXHAUSTION = re.compile(
    r"out ?of ?memory|MemoryError|bad_alloc|(can(no|')t|unable to|failed to|could not) allocate"
    r"|not enough memory|memory exhausted|alloc\w* failed|ALLOC_FAILED|ResourceExhausted"
    r"|Killed signal|SIGKILL|No space left|quota exceeded|Too many open files"
    r"|temporarily unavailable|can't start new thread",
    re.IGNORECASE,
)


@dataclass
class Entry:
    found: str  # a digest of what was at the paths that the test touched
    reports: list[Report]
    finding: tuple[Reproducer, str, float] | None


class Cache:
    def __init__(self, pipeline: Pipeline, scratch: Path, enabled: bool) -> None:
        self.pipeline, self.scratch, self.enabled = pipeline, scratch, enabled
        self.folder = pipeline.root / os.path.expanduser(pipeline.file.cache.folder)
        self.digests = Digests()
        if enabled:
            with suppress(OSError):
                self.digests = Digests((self.folder / DIGESTS).read_bytes())
        self.trees = Trees(pipeline, os.path.expanduser(pipeline.file.cache.folder), self.digests)
        self.walking = threading.Lock()
        self.off: str | None = None  # why
        self.preloaded: dict[str, tuple[Environment, str]] = {}  # by key
        # Each is looked at once per environment, after its build commands.
        self.depends = cache(lambda name, pattern: self.digests.of_globs(pipeline.root, [pattern]))
        self.tree = cache(lambda name, root: self.trees.digest(root))
        self.found = cache(lambda name, how, path: self._found(status_of(path, how), path))
        self.environment_of: dict[str, str] = {}  # by key
        self.loaded_whole: set[str] = set()  # the keys whose entries need nothing more
        # By environment. A file that has changed since may not be the one that a test read.
        self.started_ns: dict[str, int] = {}

    def key(self, test: Test, environment: Environment) -> str | None:
        """None for a test that is never cached."""
        if not self.enabled or test.injection or not test.trial.case.kind.is_listed:
            return None
        if not is_cacheable(test):
            return None
        file, name = self.pipeline.file, test.environment
        self.started_ns.setdefault(name, time.time_ns())
        patterns = [*file.suites[test.suite].depends, *file.backends[test.backend].depends]
        if not test.trial.case.kind.is_built_in:
            patterns.append(test.trial.case.location)
        settings = [file.diagnostics.model_dump(), file.reduction.seconds, trial_digest(test.trial)]
        if (trees := self._trees(name, environment)) is None:
            return None
        depends = [self.depends(name, pattern) for pattern in patterns]
        key = digest([environment.fingerprint, trees, settings, depends])
        self.environment_of[key] = name
        if file.environments[name].preload:
            self.preloaded[key] = environment, trees
        return key

    def load(self, key: str | None) -> Evidence | None:
        if key is None:
            return None
        path = self.folder / f"{key}{SUFFIX}"
        # Whatever is wrong with an entry, running the test mends it.
        with suppress(Exception), zipfile.ZipFile(path) as archive:
            entry = _adapter().validate_json(archive.read("entry.json"))
            touched, name = json.loads(archive.read("touched.json")), self.environment_of[key]
            if digest([self.found(name, how, file) for how, file in touched]) == entry.found:
                for report in entry.reports:
                    report.reads = [Observation(how, "cached", x).encode() for how, x in touched]
                os.utime(path)
                if entry.finding:
                    self.loaded_whole.add(key)
                return self._unpack(entry, archive)
        return None

    def store(self, key: str | None, evidence: Evidence) -> None:
        reports = [attempt.report for attempt in evidence.attempts]
        # A cache is often shared, so it takes no secret, and matching needs the true words.
        if not reports or any(attempt.unredacted for attempt in evidence.attempts):
            return
        if evidence.cached and (evidence.finding is None or key in self.loaded_whole):
            return
        if key is None or not _repeatable(reports):
            _explain(reports, self.off)
            return
        if reasons := [reason for report in reports for reason in report.unwatched]:
            _explain(reports, reasons[0])
            return
        # Only the first run is watched. A second that fails in the same way adds nothing.
        reads = sorted(map(Observation.decode, reports[0].reads))
        found, started_ns = [], self.started_ns[self.environment_of[key]]
        for how, status, path in reads:
            now = status_of(path, how)
            found.append(self._found(now, path))
            if evidence.cached:
                steady = found[-1] == self.found(self.environment_of[key], how, path)
            else:
                steady = now == status and not _changed_since(path, now, started_ns)
            if not steady:
                _explain(reports, f"{path} changed during the run")
                return
        entry = Entry(digest(found), [replace(report, reads=[]) for report in reports], None)
        # Not by pydantic, which refuses a name that is no UTF-8.
        touched = json.dumps([(how, path) for how, _, path in reads])
        folders, reads_data = {}, bool(data_among(opened_files(reports[0].reads)))
        if last := evidence.attempts[-1].folder:
            folders = {f"attempt/{name}": last / name for name in (WRITTEN, DUMPS)}
        if (finding := evidence.finding) and _final(finding):
            entry.finding = finding.record, finding.bug, finding.verify_seconds
            folders["finding"] = finding.folder
        with self._writing(f"{key}{SUFFIX}") as stream, zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("entry.json", _adapter().dump_json(entry), zipfile.ZIP_DEFLATED)
            archive.writestr("touched.json", touched, zipfile.ZIP_DEFLATED)
            for prefix, folder in folders.items():
                for file in filter(Path.is_file, folder.rglob("*")):
                    name = f"{prefix}/{file.relative_to(folder)}"
                    # A stage's text may spell out constants that the case read.
                    if not (reads_data and name.startswith(f"attempt/{WRITTEN}/{STAGES}/")):
                        archive.write(file, name)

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
        self._forget_unsteady_preloads()
        if self.digests.grown:
            with self._writing(DIGESTS) as stream:
                stream.write(self.digests.saved())
        with suppress(OSError):
            entries = [(path.stat(), path) for path in self.folder.glob(f"*{SUFFIX}*")]
            room = int(self.pipeline.file.cache.size)
            for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
                if (room := room - status.st_size) < 0:
                    path.unlink(missing_ok=True)

    def _trees(self, name: str, environment: Environment) -> str | None:
        """None once the cache is off."""
        moment = name if self.pipeline.file.environments[name].build else ""
        with self.walking:
            try:
                if not self.off:
                    return digest([self.tree(moment, x) for x in self.trees.roots(environment)])
            except TooLarge as reason:
                self.off = str(reason)
                print(f"the result cache is off: {reason}", file=sys.stderr)
        return None

    def _forget_unsteady_preloads(self) -> None:
        """No one watches a server import `preload`, so only a tree that stood still vouches."""
        tree = cache(self.trees.digest)
        for key, (environment, before) in self.preloaded.items():
            with suppress(TooLarge):
                if digest(list(map(tree, self.trees.roots(environment)))) == before:
                    continue
            with suppress(OSError):
                (self.folder / f"{key}{SUFFIX}").unlink()

    def _found(self, status: str, path: str) -> str:
        """With a file's content in place of its times, so that a fresh clone finds the same."""
        kind = status.partition(":")[0]
        return f"{kind} {self.digests.of_file(path)}" if kind.startswith("file") else status

    def _unpack(self, entry: Entry, archive: zipfile.ZipFile) -> Evidence:
        evidence = Evidence([Attempt(report) for report in entry.reports], cached=True)
        if len(archive.namelist()) > 2:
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
            with suppress(OSError):
                make_ignored_folder(self.folder)
                content.seek(0)
                with replacing(self.folder / name) as partial, partial.open("wb") as stream:
                    shutil.copyfileobj(content, stream)


@cache
def _adapter() -> TypeAdapter[Any]:
    return TypeAdapter(Entry)


def _repeatable(reports: list[Report]) -> bool:
    kinds = {report.failure and report.failure.kind for report in reports}
    # A case that does not load may lack the network, and a kill may be another process's doing.
    causes = {report.failure.signature.cause for report in reports if report.failure}
    doubtful = kinds & {"timeout", "infrastructure", "parse"} or causes & {"SIGKILL", "memory"}
    if len(kinds) > 1 or doubtful or any(report.skipped for report in reports):
        return False
    return not any(map(_exhausted, reports))


def _exhausted(report: Report) -> bool:
    failure = report.failure
    texts = (failure.message, failure.traceback, report.log) if failure else ()
    return any(map(EXHAUSTION.search, texts))


def _explain(reports: list[Report], reason: str | None) -> None:
    if reason and not any(note.startswith("not cached: ") for note in reports[0].notes):
        reports[0].notes.append(redact(f"not cached: {reason}"))


def _final(finding: Finding) -> bool:
    """And free of the user's data, since a cache is often shared."""
    record = finding.record
    is_private = record.private or files_with_secrets(finding.folder)
    return finding.verified and record.finished and not (record.intermittent or is_private)


def _changed_since(path: str, status: str, moment_ns: int) -> bool:
    with suppress(OSError):
        return status.startswith("file") and os.stat(path).st_ctime_ns > moment_ns - CLOCK_SLACK_NS
    return False
