"""Work out how known_failures must change to agree with a run."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from orchestrator.environments.facts import Environment
from orchestrator.gate.verdicts.rules import HUNTED, covers, expects, holds
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.operator_names import short_operator
from orchestrator.model.reports import ERRORS
from orchestrator.producers.pipeline.plan import Selection, make_plan
from orchestrator.reports.text import one_line
from orchestrator.results import EnvironmentRecord, Result, Results
from orchestrator.spec.pipeline import Pipeline
from orchestrator.spec.tables import KnownFailure, When
from orchestrator.spec.trials import matches

LONGEST_REASON = 140


@dataclass
class Acceptance:
    pipeline: Pipeline
    results: Results

    def __post_init__(self) -> None:
        self.by_id = {result.id: result for result in self.results.results if not result.injection}
        self.dropped: list[str] = []
        self.tightened: list[str] = []

    def new_entries(self) -> list[dict[str, Any]]:
        """One for each cause. Failures that were not reduced share one if they read the same."""
        groups: dict[str, list[Result]] = defaultdict(list)
        hunted: dict[str, list[Result]] = defaultdict(list)
        for result in filter(self._is_unlisted_failure, self.by_id.values()):
            if result.cause and result.suite == HUNTED and HUNTED not in self.pipeline.file.suites:
                hunted[result.cause].append(result)
                continue
            said = result.message if result.kind == "compute" else result.signature
            cause = result.cause or result.bug or f"{result.backend} {said}"
            groups[cause].append(result)
        return [*map(_entry, groups.values()), *map(_entry_by_cause, hunted.values())]

    def revised(self, entry: KnownFailure) -> tuple[list[str], dict[str, Fingerprint]]:
        """The entry's tests, and their fingerprints with those that it lacked."""
        tests = self._tests_of(entry)
        records = {test: x for test, x in entry.fingerprints.items() if matches(tests, test)}
        for result in (result for pattern in tests for result in self._named_by(pattern)):
            is_loose = result.id not in records and expects(entry, result.id)
            if result.fingerprint and is_loose and self._excuse(result) == entry:
                # What comes and goes, or depends on the processor, has no size to hold it to.
                found = result.fingerprint
                records[result.id] = found if entry.strict else found.varying()
                self.tightened.append(result.id)
        return tests, records

    def _tests_of(self, entry: KnownFailure) -> list[str]:
        """The entry's tests, without those that pass now or fail in another way."""
        kept = []
        for pattern in entry.test:
            named = self._named_by(pattern)
            stale = [result.id for result in named if self._is_stale(entry, result)]
            if not stale or not self._all_ran(pattern):
                kept.append(pattern)
                continue
            self.dropped += stale
            kept += [_exact(result.id) for result in named if result.id not in stale]
        return list(dict.fromkeys(kept))

    def left_red(self) -> list[Result]:
        settled = {*self.dropped, *(x.id for x in self.by_id.values() if _is_acceptable(x))}
        return [
            result
            for result in self.results.results
            if result.blocking
            and result.id not in settled
            and (result.outcome != "fixed" or self._is_expected(result))
        ]

    def _is_expected(self, result: Result) -> bool:
        return any(expects(entry, result.id) for entry in self._entries_for(result))

    def _is_unlisted_failure(self, result: Result) -> bool:
        # A known one without an entry is known only to a baseline.
        return _is_acceptable(result) and self._excuse(result) is None

    def _excuse(self, result: Result) -> KnownFailure | None:
        """The entry that covers a failure. A result keeps too little of its log to try `match`
        on, so the entry that the run itself chose is also told by its reason."""
        if not _is_acceptable(result):
            return None
        entries = self._entries_for(result)
        fitting = [x for x in entries if self._applies(x, result) and covers(x, result)]
        if result.outcome != "known":
            return next(iter(fitting), None)
        chosen = [x for x in [*fitting, *entries] if x.reason == (result.reason or "")]
        kinds = (None, result.kind, result.error_kind)
        return next((x for x in [*chosen, *fitting] if x.kind in kinds), None)

    def _is_stale(self, entry: KnownFailure, result: Result) -> bool:
        # An entry that is not strict expects its test to come and go.
        if not (entry.strict and expects(entry, result.id) and self._applies(entry, result)):
            return False
        if result.outcome == "failed":
            return _is_acceptable(result) and not covers(entry, result)
        return result.outcome == "fixed"

    def _applies(self, entry: KnownFailure, result: Result) -> bool:
        """Results do not record the processor's flags, so an entry that names some is let be."""
        if entry.when == When():
            return True
        x = self.results.environments.get(result.environment, EnvironmentRecord())
        facts = x.python or "", x.packages, x.platform or "", x.processor or ""
        return holds(entry.when, Environment("", {}, *facts, frozenset(), ""))

    def _entries_for(self, result: Result) -> list[KnownFailure]:
        return [x for x in self.pipeline.file.known_failures if matches(x.test, result.id)]

    def _named_by(self, pattern: str) -> list[Result]:
        if pattern in self.by_id:
            return [self.by_id[pattern]]
        is_glob = "*" in pattern or "?" in pattern
        return [x for x in self.by_id.values() if matches([pattern], x.id)] if is_glob else []

    def _all_ran(self, pattern: str) -> bool:
        """A glob can be spelled out only if the run has every test that it names."""
        if pattern in self.by_id:
            return True
        start = re.split(r"[*?]", pattern)[0]
        sources = [f"{name}/" for name, x in self.pipeline.file.suites.items() if x.source]
        if any(name.startswith(start) or start.startswith(name) for name in sources):
            return False
        return all(test in self.by_id for test in self._file_tests if matches([pattern], test))

    @cached_property
    def _file_tests(self) -> list[str]:
        plan = make_plan(self.pipeline, Selection(list(self.pipeline.file.suites)), lambda *_: ())
        return [test.id for test in plan.tests if not test.injection]


def _is_acceptable(result: Result) -> bool:
    """Without a signature the test itself passed, and only a baseline objects to it."""
    failed = result.outcome in ("failed", "known") and result.kind not in (None, *ERRORS)
    is_undecided = any(change.verdict == "undecided" for change in result.changes)
    return failed and result.signature is not None and not is_undecided


def _entry(tests: list[Result]) -> dict[str, Any]:
    first = tests[0]
    fields = {
        "test": sorted(_exact(test.id) for test in tests),
        "kind": first.kind if all(test.kind == first.kind for test in tests) else None,
        "bug": None if first.fingerprint else first.bug,
        "reason": _reason(first),
        "fingerprints": {test.id: test.fingerprint for test in tests if test.fingerprint},
    }
    return {key: value for key, value in fields.items() if value}


def _entry_by_cause(tests: list[Result]) -> dict[str, Any]:
    """For hunts alone: a model that newly meets a known bug is news to those who ship it."""
    globs = sorted({f"{HUNTED}/*@{_exact(test.backend)}" for test in tests})
    return {"test": globs, "cause": tests[0].cause, "reason": _reason(tests[0])}


def _reason(result: Result) -> str:
    operators = (result.reduction and result.reduction.operators) or []
    names = ", ".join(dict.fromkeys(map(short_operator, operators[:8])))
    parts = ", ".join(result.culprit or ()), names, result.message
    return one_line(": ".join(filter(None, parts)), LONGEST_REASON)


def _exact(test_id: str) -> str:
    """A glob has no escapes, and "?" is the least that matches a star."""
    return test_id.replace("*", "?")
