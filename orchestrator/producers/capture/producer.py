"""Run a suite's command, and produce a test of each graph that it compiled."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.environments.variables import redact
from orchestrator.machines.executor import Executor
from orchestrator.machines.redaction import attempt_from
from orchestrator.model.bug_ids import digest
from orchestrator.model.errors import InfrastructureError
from orchestrator.model.evidence import Attempt, Finding, ReductionOrder
from orchestrator.model.recording import CASE, SPELLED
from orchestrator.model.reports import Failure, Kind, Report, Signature
from orchestrator.model.tests import Test
from orchestrator.model.trials import CaseRef, Trial
from orchestrator.producers.capture.command import Command, Recording, how_it_ended
from orchestrator.producers.capture.graphs import Graph, graphs_in, shown
from orchestrator.producers.capture.judging import NOT_JUDGED, RecordedCalls
from orchestrator.results import OUTCOMES, Results
from orchestrator.spec.pipeline import Pipeline
from orchestrator.spec.trials import with_case
from orchestrator.spec.unhonoured import ignored_keys

NOTHING_COMPILED = (
    "the command compiled nothing: no call of torch.compile was seen. "
    "It may be disabled, or Python may ignore PYTHONPATH, as with -I"
)
NO_CASE = "there is no case to write a reproducer of"

Reduce = Callable[[Test, ReductionOrder], Finding]


@dataclass(frozen=True, kw_only=True)
class CommandTest(Test):
    """The command's own result, apart from those of its calls."""

    recording: Recording

    def attempt(self, run: Callable[[Test], Attempt]) -> Attempt:
        return attempt_from(_report_of(self.recording))

    def reduce(self, order: ReductionOrder, run: Reduce) -> Finding:
        raise InfrastructureError(NO_CASE)


@dataclass(frozen=True, kw_only=True)
class GraphTest(Test):
    """The calls of one graph, as the program made them."""

    is_planned = False

    calls: RecordedCalls

    def attempt(self, run: Callable[[Test], Attempt]) -> Attempt:
        def run_trial(trial: Trial) -> Attempt:
            return run(replace(self, trial=trial))

        return self.calls.attempt(self.trial, run_trial)

    def reduce(self, order: ReductionOrder, run: Reduce) -> Finding:
        found, root = self.calls.judgement, self.calls.root
        if not (found and found.attempt.shown_by and found.call):
            raise InfrastructureError(NO_CASE)
        finding, call = run(self, replace(order, search=order.search and found.shows)), found.call
        places = [_in_program(place, call.lines) for place in finding.record.source]
        source = [x for x in places if x] or [call.defined or call.caller]
        lines = tuple(dict.fromkeys(shown(x, root) for x in source))
        return replace(finding, record=replace(finding.record, source=lines))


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
            python = self.executor.environment(test.environment).interpreter
        except (InfrastructureError, OSError) as error:
            return [replace(test, broken=redact(f"the command does not start: {error}"))]
        graphs = [self._of_graph(test, *named, python) for named in graphs_in(recording)]
        return [*graphs, CommandTest(**vars(test), recording=recording)]

    def _of_graph(self, command: Test, name: str, graph: Graph, python: str) -> Test:
        root, name = self.pipeline.root, redact(name, only_secrets=True)
        file = shown(graph.first.caller.rpartition(":")[0], root)
        test = with_case(self.pipeline, command, name, CaseRef("command", file, name))
        test = replace(test, broken="; ".join(ignored_keys(self.pipeline, test)) or None)
        return GraphTest(**vars(test), calls=RecordedCalls(graph, root, python))

    def _record(self, test: Test) -> Recording:
        variables = self.executor.environment(test.environment).variables
        self.announce(f"running {test.id}")
        words = self.pipeline.file.suites[test.suite].command
        command = Command(words, self.pipeline.root, variables, test.trial.timeout)
        command.cancelled = self.is_cancelled
        return command.record(self.executor.scratch / f"calls-{digest(test.id)}")


def conclude(results: Results, tests: Sequence[Test], pipeline: Pipeline) -> None:
    """A command that passes has proved nothing, unless one of its graphs was judged."""
    ids = {test.id for test in tests if isinstance(test, GraphTest)}
    graphs = [result for result in results.results if result.id in ids]
    if skipped := sum(result.outcome == "skipped" for result in graphs):
        results.notes.append(f"{skipped} of {len(graphs)} compiled graphs were {NOT_JUDGED}")
    for command in (test for test in tests if isinstance(test, CommandTest)):
        own = [x for x in graphs if (x.suite, x.backend) == (command.suite, command.backend)]
        counts = pipeline.file.environments[command.environment].blocking
        if counts and own and not any(OUTCOMES[x.outcome].executed for x in own):
            results.problems.append(f"{command.id}: none of its calls could be judged")


def _report_of(recording: Recording) -> Report:
    ended, failure = recording.ended, None
    if ended.status or ended.limit:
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
