"""Which tests a pipeline and a command line stand for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.model.bug_ids import digest
from orchestrator.model.errors import InfrastructureError, UsageError, no_such
from orchestrator.model.tests import COMMAND, Test
from orchestrator.model.trials import CaseRef, Fault, Trial
from orchestrator.results import Coverage, PlanRecord
from orchestrator.spec import tables
from orchestrator.spec.cases import with_parameters
from orchestrator.spec.links import injected_suites, names_case
from orchestrator.spec.pipeline import Pipeline
from orchestrator.spec.trials import make_trial, matches
from orchestrator.spec.unhonoured import refuse_unhonoured
from orchestrator.spec.values import glob

MOST_GRAPHS_PER_SECOND = 10
MOST_GONE = 20

Lister = Callable[[str, str, dict[str, Any]], Sequence[str]]  # environment, source, options


@dataclass(frozen=True)
class Selection:
    suites: Sequence[str] = ()
    backends: Sequence[str] = ()
    keywords: Sequence[str] = ()
    environment: str | None = None  # one job's part of the plan; the digest leaves it out
    baseline: Collection[str] = ()  # the ids in a baseline, to tell which of them are gone

    def pairs(self, pipeline: Pipeline) -> list[tuple[str, str]]:
        """Each chosen suite with each of its chosen backends, in every environment."""
        file = pipeline.file
        for flag, names, valid in (
            ("suite", self.suites, file.suites),
            ("backend", self.backends, file.backends),
            ("environment", list(filter(None, [self.environment])), file.environments),
        ):
            for name in names:
                if name not in valid:
                    raise UsageError(f"--{flag}: {no_such(flag, name, valid)}")
        return [
            (name, backend)
            for name, suite in file.suites.items()
            if (name in self.suites if self.suites else suite.default)
            for backend in pipeline.backends_of(name)
            if backend in self.backends or not self.backends
        ]

    def wants(self, test: Test) -> bool:
        return not self.keywords or any(word in test.id for word in self.keywords)


@dataclass(frozen=True)
class Plan:
    tests: list[Test]
    record: PlanRecord = field(default_factory=PlanRecord)
    unmatched: list[str] = field(default_factory=list)  # notes on entries and ids that name no test
    problems: list[str] = field(default_factory=list)  # the checks among them, which nothing meets


def make_plan(pipeline: Pipeline, selection: Selection, lister: Lister) -> Plan:
    pairs = selection.pairs(pipeline)
    environments = sorted({pipeline.environment_of(backend) for _, backend in pairs})
    mine = [name for name in environments if selection.environment in (None, name)]
    here = [pair for pair in pairs if pipeline.environment_of(pair[1]) in mine]
    everything = [test for pair in here for test in _tests(pipeline, *pair, lister)]
    refuse_unhonoured(pipeline, everything)
    tests = [test for test in everything if test.broken or selection.wants(test)]
    coverage: dict[str, Coverage | None] = dict.fromkeys(environments)
    for name in mine:
        coverage[name] = Coverage.of(
            t.id for t in tests if t.environment == name and not t.optional
        )
    cases = {suite: list(pipeline.cases.get(suite, ())) for suite, _ in pairs}
    whole = [pipeline.file.model_dump(), cases, pairs, sorted(selection.keywords)]
    lenient = [name for name in environments if not pipeline.file.environments[name].blocking]
    record = PlanRecord(digest=digest(whole), environments=coverage, not_blocking=lenient)
    plan = Plan(tests, record)
    for entry, text in _unmatched(pipeline, here, everything):
        if isinstance(entry, tables.Override) and _adds_checks(entry):
            plan.problems.append(f"{text}, so its checks hold nothing")
        else:
            plan.unmatched.append(text)
    plan.unmatched.extend(_gone(pipeline, selection, here, everything))
    return plan


def _tests(pipeline: Pipeline, suite_name: str, backend: str, lister: Lister) -> Iterator[Test]:
    suite, environment = pipeline.file.suites[suite_name], pipeline.environment_of(backend)
    trials: dict[tuple[object, ...], Trial] = {}

    def with_settings(test: Test, case: CaseRef) -> Test:
        ids = {test.id, test.id.removesuffix(f"+{test.injection}")}
        overrides = [x for x in pipeline.file.overrides if any(matches(x.test, i) for i in ids)]
        key = case.format, *map(id, overrides)
        if key not in trials:
            trials[key] = make_trial(pipeline, suite, backend, overrides, case)
        return replace(test, trial=replace(trials[key], case=case, fault=test.trial.fault))

    blank = make_trial(pipeline, suite, backend, (), CaseRef("source", suite.source or ""))
    try:
        cases, required = _cases(pipeline, suite_name, environment, lister)
    except InfrastructureError as error:
        yield Test(suite_name, "*", backend, environment, blank, broken=str(error))
        return
    compiler = pipeline.file.backends[backend].compiler
    if suite.source == "reported" and any(item.startswith(f"{compiler}.") for item in cases):
        # One compiler's bugs are no news of another. A compiler without any gets them all.
        cases = {item: case for item, case in cases.items() if item.startswith(f"{compiler}.")}
    injections = {
        name: injection
        for name, injection in pipeline.file.injections.items()
        if suite_name in injected_suites(pipeline.file, injection)
        and backend in (injection.backends or [backend])
    }
    for name, case in with_parameters(cases, suite.parameters):
        optional = case.item is not None and case.item not in required
        test = Test(suite_name, name, backend, environment, blank, optional=optional)
        yield with_settings(test, case)
        for label, injection in injections.items():
            if any(names_case(pattern, name, case) for pattern in injection.cases or ["*"]):
                faulty = replace(
                    blank, fault=Fault(injection.fault, injection.op, injection.native)
                )
                yield with_settings(replace(test, injection=label, trial=faulty), case)


def _cases(
    pipeline: Pipeline, name: str, environment: str, lister: Lister
) -> tuple[dict[str, CaseRef], set[str]]:
    """The cases by name, and the items among them that must run whatever the time."""
    suite = pipeline.file.suites[name]
    if suite.command:
        return {COMMAND: CaseRef("command", "")}, set()
    if suite.source is None:
        return pipeline.cases[name], set()
    try:
        items = required = lister(environment, suite.source, suite.options)
    except UsageError as error:
        raise UsageError(f"{pipeline.path}: suites.{name}.options: {error}") from None
    if suite.seconds:
        count = len(required) + int(suite.seconds * MOST_GRAPHS_PER_SECOND)
        items = lister(environment, suite.source, {**suite.options, "count": count})
    return {item: CaseRef("source", suite.source, item) for item in items}, set(required)


def _unmatched(
    pipeline: Pipeline, pairs: list[tuple[str, str]], tests: list[Test]
) -> Iterator[tuple[tables.KnownFailure | tables.Override, str]]:
    """A pattern may be meant for a suite or backend that this run left out."""
    file, ids = pipeline.file, {test.id for test in tests}
    unseen = _unseen(pipeline, pairs, tests)
    sections: dict[str, Sequence[tables.KnownFailure | tables.Override]] = {
        "known failure": [entry for entry in file.known_failures if not entry.cause],
        "override": file.overrides,
    }
    for what, entries in sections.items():
        for entry, pattern in ((x, pattern) for x in entries for pattern in x.test):
            if pattern in ids or any(_may_name(pattern, *pair) for pair in unseen):
                continue
            if not any(map(glob(pattern).fullmatch, ids)):
                yield entry, f'the {what} "{pattern}" matches no test'


def _adds_checks(override: tables.Override) -> bool:
    return bool(override.model_fields_set & {"stages", "limits", "budgets"})


def _gone(
    pipeline: Pipeline, selection: Selection, pairs: list[tuple[str, str]], tests: list[Test]
) -> Iterator[str]:
    unseen = _unseen(pipeline, pairs, tests)
    missing = sorted(set(selection.baseline) - {test.id for test in tests})
    gone = [test for test in missing if not any(_may_name(test, *pair) for pair in unseen)]
    for test in gone[:MOST_GONE]:
        yield f'the test "{test}" is in the baseline, and no longer in the pipeline'
    if more := len(gone[MOST_GONE:]):
        yield f"{more} more tests are in the baseline, and no longer in the pipeline"


def _unseen(
    pipeline: Pipeline, pairs: list[tuple[str, str]], tests: list[Test]
) -> set[tuple[str, str]]:
    """The suites with their backends whose tests this run did not list."""
    unlisted = (test for test in tests if test.broken or not test.trial.case.kind.is_listed)
    listed = set(pairs) - {(test.suite, test.backend) for test in unlisted}
    return {(s, b) for s in pipeline.file.suites for b in pipeline.backends_of(s)} - listed


def _may_name(pattern: str, suite: str, backend: str) -> bool:
    first, slash, _ = pattern.partition("/")
    _, at, last = pattern.rpartition("@")
    return bool(
        (not slash or glob(first).fullmatch(suite) or "*" in first)
        and (not at or glob(last.partition("+")[0]).fullmatch(backend))
    )
