"""What a gate asks of the place that does its work: this machine, or a cluster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from orchestrator.environments.facts import Environment
from orchestrator.planning.plan import Test
from orchestrator.shared.fingerprint import Fingerprint
from orchestrator.shared.protocol import Report, Reproducer


@dataclass(frozen=True)
class Attempt:
    """One run of a test. `folder` has its WRITTEN and DUMPS, if it made any."""

    report: Report
    folder: Path | None = None
    unredacted: Report | None = None  # of a failure, if it differs. Never to be written anywhere
    sealed: Fingerprint | None = None  # in that case, the fingerprint that may be stored

    @property
    def reports(self) -> list[Report]:
        """A rule may have been written from either: what was said, or what was shown."""
        return [self.unredacted, self.report] if self.unredacted else [self.report]

    @property
    def fingerprint(self) -> Fingerprint | None:
        failure = self.report.failure
        return self.sealed or (Fingerprint.of(failure) if failure else None)

    def fails_as(self, record: Fingerprint) -> bool:
        said = self.unredacted.failure if self.unredacted else None
        views = [self.fingerprint, Fingerprint.of(said) if said else None]
        return any(record.covers(view) for view in views if view)


@dataclass(frozen=True)
class Finding:
    """The end of a reduction. `folder` has repro.py and all that it needs."""

    record: Reproducer
    folder: Path
    bug: str
    verified: bool = False
    verify_seconds: float = 0.0


@dataclass(frozen=True)
class ReductionOrder:
    report: Report
    seconds: float
    search: bool = True  # False asks only for a script that runs the original case, unchecked
    intermittent: bool = False
    known_bugs: tuple[tuple[str, ...], ...] = ()
    least_for_culprit: float = 0.0  # seconds, even if the search has used them all


class Executor(Protocol):
    """Where a gate has its work done. Any thread may call. Folders lie under `scratch`.

    Methods raise InfrastructureError, and Cancelled after `interrupt`.
    """

    scratch: Path

    def environment(self, name: str) -> Environment: ...
    def list_items(self, environment: str, source: str, options: dict[str, Any]) -> list[str]: ...
    def warm_up(self, test: Test) -> None: ...
    def attempt(self, test: Test, expect_failure: bool = False) -> Attempt: ...
    def reduce(self, test: Test, order: ReductionOrder, width: Callable[[], int]) -> Finding: ...
    def interrupt(self) -> None: ...
    def close(self) -> None: ...


class Wrapper:
    """An executor that leaves to another all that a subclass does not do itself."""

    def __init__(self, executor: Executor) -> None:
        self.executor, self.scratch = executor, executor.scratch

    def __getattr__(self, name: str) -> Any:
        return getattr(self.executor, name)
