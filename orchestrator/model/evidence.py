"""All that happened to one test. Its outcome is worked out from this, and from nothing else."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.reports import Failure, Report
from orchestrator.model.reproducers import Reproducer
from orchestrator.model.trials import Trial


@dataclass(frozen=True)
class Attempt:
    """One run of a test. `folder` has its WRITTEN and DUMPS, if it made any."""

    report: Report
    folder: Path | None = None
    unredacted: Report | None = None  # of a failure, if it differs. Never to be written anywhere
    sealed: Fingerprint | None = None  # in that case, the fingerprint that may be stored
    shown_by: Trial | None = None  # the trial to reduce, if that is not the test's own

    @property
    def failure(self) -> Failure | None:
        return self.report.failure

    @property
    def reports(self) -> list[Report]:
        """A rule may have been written from either: what was said, or what was shown."""
        return [self.unredacted, self.report] if self.unredacted else [self.report]

    @property
    def texts(self) -> list[str]:
        """What a pipeline's `match` is tried on."""
        failed = [(x.failure, x.log) for x in self.reports if x.failure]
        return [text for x, log in failed for text in (x.message, log, x.traceback)]

    @property
    def fingerprint(self) -> Fingerprint | None:
        return self.sealed or (Fingerprint.of(self.failure) if self.failure else None)

    @property
    def fingerprints(self) -> list[Fingerprint]:
        """As it may be stored, and as it was said."""
        said = self.unredacted and self.unredacted.failure
        return [x for x in (self.fingerprint, Fingerprint.of(said) if said else None) if x]


@dataclass(frozen=True)
class ReductionOrder:
    report: Report
    seconds: float
    search: bool = True  # False asks only for a script that runs the original case, unchecked
    intermittent: bool = False
    known_bugs: tuple[tuple[str, ...], ...] = ()
    least_for_culprit: float = 0.0  # seconds, even if the search has used them all


@dataclass(frozen=True)
class Finding:
    """The end of a reduction. `folder` has repro.py and all that it needs."""

    record: Reproducer
    folder: Path
    bug: str
    verified: bool = False
    verify_seconds: float = 0.0


@dataclass
class Evidence:
    attempts: list[Attempt] = field(default_factory=list)
    finding: Finding | None = None
    cached: bool = False
    clean: Report | None = None  # of a planted bug: the same test without it

    @property
    def failure(self) -> Failure | None:
        return self.attempts[0].failure if self.attempts else None

    @property
    def folders(self) -> list[Path]:
        return [x.folder for x in (*self.attempts, self.finding) if x and x.folder]
