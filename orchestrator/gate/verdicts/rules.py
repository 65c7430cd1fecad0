"""Match a failure against a pipeline's error kinds and known failures."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from orchestrator.environments.facts import Environment
from orchestrator.model.evidence import Attempt
from orchestrator.model.reports import Kind
from orchestrator.model.tests import Test
from orchestrator.results import Result
from orchestrator.spec import tables
from orchestrator.spec.values import glob

# Only wording tells these apart, so an error kind may refile them. Text that happens to stand in
# the log of a wrong result or a hang must never do so.
TOLD_BY_WORDING = {"compile", "unsupported", "run", "crash"}
# An error stops at its cause. These are judged at the end, where two bugs look like one.
MAY_HIDE_ANOTHER = {"compute", "check"}
HUNTED = "hunt"  # the suite of a hunt's findings, whose ids never come again


@dataclass(frozen=True)
class Classified:
    kind: Kind
    name: str | None = None
    action: str = "fail"
    reduce: bool = True


class Rules:
    def __init__(self, file: tables.PipelineFile) -> None:
        self.file = file
        self.by_id: dict[str, set[int]] = defaultdict(set)
        self.by_glob: list[tuple[re.Pattern[str], int]] = []
        for index, entry in enumerate(file.known_failures):
            for pattern in entry.test:
                if "*" in pattern or "?" in pattern:
                    self.by_glob.append((glob(pattern), index))
                else:
                    self.by_id[pattern].add(index)

    def classify(self, test: Test, attempt: Attempt) -> Classified:
        failure = attempt.report.failure
        assert failure
        kind, stage = failure.kind, failure.signature.stage
        for name, entry in self.file.error_kinds.items():
            if (
                (entry.base == kind or (entry.match and kind in TOLD_BY_WORDING))
                and test.suite in (entry.suites or [test.suite])
                and test.backend in (entry.backends or [test.backend])
                and (not entry.stages or stage in entry.stages)
                and mentions(attempt.texts, entry.match)
            ):
                return Classified(entry.base, name, entry.action, entry.reduce)
        return Classified(kind)

    def known_failures(self, test: Test, environment: Environment) -> list[tables.KnownFailure]:
        """The entries for this test, here, however it ends."""
        indices = {index for pattern, index in self.by_glob if pattern.fullmatch(test.id)}
        entries = map(self.file.known_failures.__getitem__, sorted(indices | self.by_id[test.id]))
        return [entry for entry in entries if holds(entry.when, environment)]


def covers(
    entry: tables.KnownFailure,
    result: Result,
    attempt: Attempt | None = None,
    earlier_ids: Collection[str] = (),
) -> bool:
    """Whether this failure is the one that the entry knows. A stored result has no `attempt`."""
    texts = attempt.texts if attempt else [result.message or "", result.log or ""]
    views = attempt.fingerprints if attempt else list(filter(None, [result.fingerprint]))
    record = entry.fingerprints.get(result.id)
    return (
        entry.kind in (None, result.kind, result.error_kind)
        and mentions(texts, entry.match)
        and entry.bug in (None, result.bug, *earlier_ids)
        and entry.cause in (None, result.cause, *earlier_ids)
        and (entry.cause is None or _has_one_cause(entry, result))
        and (record is None or not views or any(map(record.covers, views)))
    )


def as_fixed(result: Result, entry: tables.KnownFailure) -> Result:
    reason = f"passes, but is a known failure: {entry.reason}".removesuffix(": ")
    return result.but(outcome="fixed", reason=reason)


def expects(entry: tables.KnownFailure, test_id: str) -> bool:
    """Whether a test that the entry names ought to fail. With a cause, a glob only says it may."""
    return entry.cause is None or test_id in entry.test


def _has_one_cause(entry: tables.KnownFailure, result: Result) -> bool:
    """A reduction keeps one bug. This says whether that is all that is wrong with the test."""
    if result.culprit or result.id in entry.fingerprints or result.kind not in MAY_HIDE_ANOTHER:
        return True
    is_whole = result.reduction and result.reduction.ops_before == result.reduction.ops_after
    # Nobody ships a hunted program, and a second bug in it will turn up in another.
    return bool(is_whole) or result.suite == HUNTED


def mentions(texts: Iterable[str], pattern: str | None) -> bool:
    return pattern is None or any(re.search(pattern, text) for text in texts)


def holds(when: tables.When, environment: Environment) -> bool:
    system = {environment.platform, *environment.platform.split("-")}
    words = {*environment.cpu_flags, *re.findall(r"\w+", environment.processor.lower())}
    versions = {**environment.packages, "python": environment.python}
    return (
        (not when.platform or any(name.lower() in system for name in when.platform))
        and (not when.processor or any(set(x.lower().split()) <= words for x in when.processor))
        and all(_within(versions.get(canonicalize_name(p)), v) for p, v in when.versions.items())
    )


def _within(version: str | None, specifier: str) -> bool:
    try:
        return SpecifierSet(specifier).contains(Version(version or ""), prereleases=True)
    except InvalidVersion:
        return False
