"""Run a suite's command, and produce a test of each function that it compiled."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.environments.variables import redact
from orchestrator.machines.executor import Executor
from orchestrator.machines.redaction import attempt_from
from orchestrator.model import health_checks
from orchestrator.model.bug_ids import digest
from orchestrator.model.errors import InfrastructureError
from orchestrator.model.evidence import Attempt, Finding, ReductionOrder
from orchestrator.model.recording import CASE, SPELLED, Rules, Settings, Verdict
from orchestrator.model.reports import Failure, Kind, Report, Signature
from orchestrator.model.tests import Test
from orchestrator.model.trials import CaseRef, Trial
from orchestrator.producers.capture.command import Command, how_it_ended
from orchestrator.producers.capture.judging import Judgement, Judging, Pursuit
from orchestrator.producers.capture.recording import Calls, Recording, shown
from orchestrator.results import OUTCOMES, Results
from orchestrator.spec.pipeline import Pipeline
from orchestrator.spec.trials import matches, with_case
from orchestrator.spec.unhonoured import ignored_keys

NOTHING_COMPILED = (
    "the command compiled nothing: no call of torch.compile or of an exporter was seen. "
    "It may be disabled, or Python may ignore PYTHONPATH, as with -I"
)
NO_CASE = "there is no case to write a reproducer of"

Reduce = Callable[[Test, ReductionOrder], Finding]


@dataclass(frozen=True, kw_only=True)
class CommandTest(Test):
    """The command's own result, apart from those of its calls."""

    recording: Recording

    def attempt(self, run: Callable[[Test], Attempt]) -> Attempt:
        report = _report_of(self.recording)
        report.health = health = self.recording.health()
        broken = health_checks.broken_limit(health, self.trial.backend)
        broken = broken and replace(broken, reducible=False)
        report.failure = report.failure or broken or health_checks.unchecked(health, self.trial)
        return attempt_from(report)

    def reduce(self, order: ReductionOrder, run: Reduce) -> Finding:
        raise InfrastructureError(NO_CASE)


@dataclass(frozen=True, kw_only=True)
class CallsTest(Test):
    """The calls of one subject. They were judged in the program, and only a case runs again."""

    is_planned = False

    calls: Calls
    recording: Recording
    pursuits: dict[object, Pursuit]
    found: list[Judgement] = field(default_factory=list)

    def attempt(self, run: Callable[[Test], Attempt]) -> Attempt:
        def run_trial(trial: Trial) -> Attempt:
            return run(replace(self, trial=trial))

        if not self.found:
            judging = Judging(self.calls, self.recording, self.trial, run_trial, self.pursuits)
            self.found.append(judging.judge())
            self.found[0].attempt.report.health = None  # a case's. The command has the program's
        return self.found[0].attempt

    def reduce(self, order: ReductionOrder, run: Reduce) -> Finding:
        (found,), subject = self.found, self.calls.subject
        if not found.case:
            raise InfrastructureError(NO_CASE)
        pursuit = found.shared or Pursuit()
        with pursuit.lock:
            if pursuit.finding is None:
                finding = run(self, replace(order, search=order.search and found.shows))
                pursuit.finding = self._copy_of(finding)
            else:
                finding = self._copy_of(pursuit.finding)
        places = [_in_program(place, found.case.lines) for place in finding.record.source]
        is_own = subject.defined and "site-packages" not in Path(subject.defined).parts
        source = [x for x in places if x] or [subject.defined if is_own else subject.caller]
        lines = tuple(dict.fromkeys(shown(x, Path(self.trial.root)) for x in source))
        return replace(finding, record=replace(finding.record, source=lines))

    def _copy_of(self, finding: Finding) -> Finding:
        """The gate deletes a finding's folder once its test is done."""
        folder = tempfile.mkdtemp(dir=self.recording.folder)
        return replace(
            finding, folder=Path(shutil.copytree(finding.folder, folder, dirs_exist_ok=True))
        )


@dataclass
class Recorder:
    pipeline: Pipeline
    executor: Executor
    announce: Callable[[str], None]
    is_cancelled: Callable[[], bool]

    def tests_of(self, test: Test, given: Mapping[str, Recording]) -> list[Test]:
        """`given` has the recordings of commands that have already run, by suite."""
        if test.trial.case.kind.is_listed or self.is_cancelled():
            return [test]
        try:
            recording = given.get(test.suite) or self._record(test)
        except (InfrastructureError, OSError) as error:
            return [replace(test, broken=redact(f"the command does not start: {error}"))]
        pursuits: dict[object, Pursuit] = {}
        tests: list[Test] = [
            CallsTest(
                **vars(self._named(test, calls)),
                calls=calls,
                recording=recording,
                pursuits=pursuits,
            )
            for calls in recording.calls.values()
        ]
        return [*tests, CommandTest(**vars(test), recording=recording)]

    def _named(self, command: Test, calls: Calls) -> Test:
        name = calls.earlier_name if self._cites_earlier_name(command, calls) else calls.name
        name = redact(name, only_secrets=True)
        file = shown(calls.subject.caller.rpartition(":")[0], self.pipeline.root)
        test = with_case(self.pipeline, command, name, CaseRef("command", file, name))
        return replace(test, broken="; ".join(ignored_keys(self.pipeline, test)) or None)

    def _cites_earlier_name(self, command: Test, calls: Calls) -> bool:
        """An id that a pipeline cites keeps its value."""
        file = self.pipeline.file
        earlier, now = (replace(command, case=x).id for x in (calls.earlier_name, calls.name))
        entries = (*file.overrides, *file.known_failures)
        cited = (x.test for x in entries)  # type: ignore[attr-defined]
        return any(matches(ids, earlier) and not matches(ids, now) for ids in cited)

    def _record(self, test: Test) -> Recording:
        def failed(calls: Calls, verdict: Verdict) -> None:
            self.announce(early_line(self._named(test, calls).id, verdict))

        def rules_of(calls: Calls) -> Rules:
            trial = self._named(test, calls).trial
            return Rules(trial.tolerance, trial.backend.promises)

        variables = self.executor.environment(test.environment).variables
        self.announce(f"running {test.id}")
        words = self.pipeline.file.suites[test.suite].command
        command = Command(words, self.pipeline.root, variables, test.trial.timeout)
        command.cancelled = self.is_cancelled
        folder = self.executor.scratch / f"calls-{digest(test.id)}"
        settings = Settings(rules=None, root=str(self.pipeline.root))
        command.record(recording := Recording(folder, settings, failed, rules_of))
        return recording


def early_line(test_id: str, verdict: Verdict) -> str:
    """Of a failure, while the program still runs."""
    assert verdict.report.failure
    return redact(f"regress: {test_id} is failing: {verdict.report.failure.message}")


def conclude(results: Results, tests: Sequence[Test], pipeline: Pipeline) -> None:
    """A command that passes has proved nothing, unless one of its calls ran a graph."""
    ids = {test.id for test in tests if isinstance(test, CallsTest)}
    of_calls = [result for result in results.results if result.id in ids]
    for command in (test for test in tests if isinstance(test, CommandTest)):
        own = [x for x in of_calls if (x.suite, x.backend) == (command.suite, command.backend)]
        counts = pipeline.file.environments[command.environment].blocking
        if counts and own and not any(OUTCOMES[x.outcome].executed for x in own):
            results.problems.append(f"{command.id}: none of its calls could be judged")
        if command.recording.was_interrupted:
            results.notes.append(
                "the program was interrupted, and its calls until then were judged"
            )


def _report_of(recording: Recording) -> Report:
    ended, failure = recording.ended, None
    if recording.fault:
        failure = Failure(Signature("infrastructure", "command", recording.fault), recording.fault)
    elif ended.status or ended.limit:
        kind: Kind = "timeout" if ended.limit else "crash" if ended.status < 0 else "parse"
        message = cause = f"the command {how_it_ended(ended)}"
        if last_line := ended.log.strip().rpartition("\n")[2]:
            message += f": {last_line:.300}"
        failure = Failure(Signature(kind, "command", cause), message)
    elif not recording.calls:
        failure = Failure(Signature("check", "command", "nothing compiled"), NOTHING_COMPILED)
    return Report(failure, log=ended.log, seconds=ended.seconds)


def _in_program(place: str, lines: Mapping[str, str]) -> str | None:
    file, _, line = place.rpartition(":")
    return lines.get(line) if Path(file).name in (CASE, SPELLED) else place
