"""Gather what the processes of a captured command say, while it runs and after it has ended."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.model import recording as files
from orchestrator.model.health import Health, merged
from orchestrator.model.recording import Rules, Settings, Subject, Verdict
from orchestrator.model.reports import Exit
from orchestrator.spec.cases import printable

POLL_SECONDS = 0.01
CUT_SHORT = "regress was stopped before it had judged the last calls"


@dataclass
class Calls:
    """Those of one subject, in every process that has it."""

    name: str
    earlier_name: str  # up to 250128b, which told neither the mode nor the rank
    subjects: list[Subject] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    count: int = 0

    @property
    def subject(self) -> Subject:
        return self.subjects[0]


@dataclass
class Recording:
    folder: Path
    settings: Settings
    failed: Callable[[Calls, Verdict], None] = lambda calls, verdict: None  # as it comes, once
    rules_of: Callable[[Calls], Rules] = lambda calls: Rules()
    calls: dict[Subject, Calls] = field(default_factory=dict)
    ended: Exit = field(default_factory=lambda: Exit(0, "", 0))
    was_interrupted: bool = False
    fault: str | None = None  # of regress itself

    def __post_init__(self) -> None:
        self.namesakes: Counter[str] = Counter()
        self.earlier_namesakes: Counter[str] = Counter()
        for name in files.FOLDERS:
            (self.folder / name).mkdir(parents=True)
        files.write(self.folder / files.SETTINGS, self.settings)

    def collect(self) -> None:
        # Listed first, so that the subject of each is among those that are listed next.
        verdicts = self._waiting(files.VERDICTS)
        for path in self._waiting(files.SUBJECTS):
            self._meet(files.read(path))
            path.unlink()
        for path in verdicts:
            verdict = files.read(path)
            calls = self.calls[verdict.subject]
            if verdict.report.failure and not any(x.report.failure for x in calls.verdicts):
                self.failed(calls, verdict)
            calls.verdicts.append(verdict)
            path.unlink()

    def wait_for_twins(self, is_cancelled: Callable[[], bool] = lambda: False) -> None:
        (self.folder / files.ENDED).touch()
        while alive := [x for x in self._twins() if files.is_alive(x)]:
            if is_cancelled():
                self.fault = CUT_SHORT
                for twin in alive:
                    with suppress(OSError, ValueError):
                        os.killpg(os.getpgid(int((twin / files.LOCK).read_text())), signal.SIGKILL)
                break
            self.collect()
            time.sleep(POLL_SECONDS)
        self.collect()
        if any(not (twin / files.DONE).exists() for twin in self._twins()):
            self.fault = self.fault or files.TWIN_DIED
        with suppress(FileNotFoundError):
            self.fault = (self.folder / files.BROKEN).read_text("utf-8")
        for calls in self.calls.values():
            calls.count = sum(map(self._count_of, calls.subjects))

    def health(self) -> Health:
        """Of all its processes."""
        paths = self._waiting(files.HEALTH)
        found = merged([files.read(path) for path in paths])
        if any(path.suffix == files.STALE for path in paths):
            return replace(found, gap="the program could not write to the temporary folder")
        if self.ended.status or self.ended.limit or self.was_interrupted:
            return replace(found, gap=found.gap or "the command did not run to its end")
        return found

    def _meet(self, subject: Subject) -> None:
        if subject not in self.calls:
            rank = None if subject.rank is None else f"rank{subject.rank}"
            name = ":".join(filter(None, [subject.function, subject.mode, rank]))
            earlier = _numbered(subject.function, self.earlier_namesakes)
            self.calls[subject] = Calls(_numbered(name, self.namesakes), earlier)
        (calls := self.calls[subject]).subjects.append(subject)
        if self.settings.rules is None:
            files.write(self.folder / files.RULES / subject.key, self.rules_of(calls))

    def _waiting(self, name: str) -> list[Path]:
        return sorted(x for x in (self.folder / name).iterdir() if not x.name.startswith("."))

    def _twins(self) -> list[Path]:
        with suppress(FileNotFoundError):  # a process that the command left behind tidies up
            return [x.parent for x in self.folder.glob(f"{files.TWINS}/*/*/{files.LOCK}")]
        return self._twins()

    def _count_of(self, subject: Subject) -> int:
        path = self.folder / files.COUNTS / subject.key
        return int.from_bytes(path.read_bytes(), sys.byteorder) if path.exists() else 0


def _numbered(name: str, seen: Counter[str]) -> str:
    seen[name := printable(name)] += 1
    return f"{name}#{seen[name]}" if seen[name] > 1 else name


def shown(place: str, root: Path) -> str:
    """A file, or file:line, from the project's folder if it lies there."""
    return place.removeprefix(f"{root}{os.sep}").removeprefix(f"{root.resolve()}{os.sep}")
