"""An executor that also takes a command, and the tests that come of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.capture.command import Command, Recording, how_it_ended
from orchestrator.capture.graphs import Graph, graphs_in, shown
from orchestrator.capture.judging import NOT_JUDGED, Judgement, Judging
from orchestrator.environments.variables import redact
from orchestrator.executors.executor import Attempt, Executor, Finding, ReductionOrder, Wrapper
from orchestrator.executors.redaction import attempt_from
from orchestrator.planning.plan import Test, with_case
from orchestrator.results import OUTCOMES, Results, digest
from orchestrator.shared.errors import InfrastructureError
from orchestrator.shared.protocol import CaseRef, Failure, Kind, Report, Signature, Trial
from orchestrator.shared.recording import CASE, SPELLED
from orchestrator.spec.pipeline import Pipeline

NOTHING_COMPILED = (
    "the command compiled nothing: no call of torch.compile was seen. "
    "It may be disabled, or Python may ignore PYTHONPATH, as with -I"
)


class Capturing(Wrapper):
    """`recordings`, by suite, are of commands that have already run."""

    def __init__(
        self, executor: Executor, pipeline: Pipeline, recordings: Mapping[str, Recording]
    ) -> None:
        super().__init__(executor)
        self.pipeline, self.given = pipeline, recordings
        self.commands: dict[str, Recording] = {}  # by test id, as are the next two
        self.graphs: dict[str, Graph] = {}
        self.judged: dict[str, Judgement] = {}
        self.interrupted = False

    def expanded(self, tests: Sequence[Test], announce: Callable[[str], None]) -> Iterator[Test]:
        """Runs each command, and puts a test for each of its graphs before it."""
        for test in tests:
            if test.trial.case.format == "command" and not self.interrupted:
                try:
                    recording = self.given.get(test.suite) or self._record(test, announce)
                except (InfrastructureError, OSError) as error:
                    yield replace(test, broken=redact(f"the command does not start: {error}"))
                    continue
                self.commands[test.id] = recording
                for name, graph in graphs_in(recording):
                    file = shown(graph.first.caller.rpartition(":")[0], self.pipeline.root)
                    name = redact(name, only_secrets=True)
                    found = with_case(self.pipeline, test, name, CaseRef("command", file, name))
                    self.graphs[found.id] = graph
                    yield found
            yield test

    def conclude(self, results: Results) -> None:
        """Says what was left unjudged, where no one can miss it."""
        mine = [result for result in results.results if result.id in self.graphs]
        for result in mine:
            result.optional = True  # no plan has it, so a merge must not look for it in one
            results.notes += [f"{result.id}: {x}" for x in result.notes if NOT_JUDGED in x]
        if skipped := sum(result.outcome == "skipped" for result in mine):
            results.notes.append(f"{skipped} of {len(mine)} compiled graphs were {NOT_JUDGED}")
        for command in (x for x in results.results if x.id in self.commands):
            own = [x for x in mine if (x.suite, x.backend) == (command.suite, command.backend)]
            counts = self.pipeline.file.environments[command.environment].blocking
            if counts and own and not any(OUTCOMES[x.outcome].executed for x in own):
                results.problems.append(f"{command.id}: none of its calls could be judged")

    def attempt(self, test: Test, expect_failure: bool = False) -> Attempt:
        if test.id in self.commands:
            return attempt_from(_report_of(self.commands[test.id]))
        if test.id not in self.graphs:
            return self.executor.attempt(test, expect_failure)

        def run(trial: Trial) -> Attempt:
            return self.executor.attempt(replace(test, trial=trial), expect_failure)

        if (found := self.judged.get(test.id)) is None:
            python = self.environment(test.environment).interpreter
            judging = Judging(self.graphs[test.id], test.trial, self.pipeline.root, python, run)
            found = self.judged[test.id] = judging.judge()
        elif found.trial and found.shows:
            return run(replace(found.trial, stirred=test.trial.stirred))
        return found.attempt

    def reduce(self, test: Test, order: ReductionOrder, width: Callable[[], int]) -> Finding:
        if test.trial.case.format != "command":
            return self.executor.reduce(test, order, width)
        found = self.judged.get(test.id)
        if not (found and found.trial and found.call):
            raise InfrastructureError("there is no case to write a reproducer of")
        order = replace(order, search=order.search and found.shows)
        finding = self.executor.reduce(replace(test, trial=found.trial), order, width)
        record, call, root = finding.record, found.call, self.pipeline.root
        places = [_in_program(place, call.lines) for place in record.source]
        source = [x for x in places if x] or [call.defined or call.caller]
        record = replace(record, source=tuple(dict.fromkeys(shown(x, root) for x in source)))
        # The folder is a new one in every run, and a bug's id must not be.
        home = os.path.dirname(found.trial.case.location)
        if home in record.identity:
            finding = replace(finding, bug=digest(record.identity.replace(home, test.case))[:8])
        return replace(finding, record=record)

    def warm_up(self, test: Test) -> None:
        # Which server a recorded call needs shows only as it is judged.
        if test.trial.case.format != "command":
            self.executor.warm_up(test)

    def interrupt(self) -> None:
        self.interrupted = True
        self.executor.interrupt()

    def _record(self, test: Test, announce: Callable[[str], None]) -> Recording:
        variables = self.environment(test.environment).variables
        announce(f"running {test.id}")
        words = self.pipeline.file.suites[test.suite].command
        command = Command(words, self.pipeline.root, variables, test.trial.timeout)
        command.cancelled = lambda: self.interrupted
        return command.record(self.scratch / f"calls-{digest(test.id)}")


def _report_of(recording: Recording) -> Report:
    """The command's own result, apart from those of its calls."""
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
