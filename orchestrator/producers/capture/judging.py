"""Judge one graph's calls as they were seen, and find a case that shows their failure again."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.environments.variables import redact
from orchestrator.machines.redaction import attempt_from
from orchestrator.model.evidence import Attempt
from orchestrator.model.recording import CASE, NO_ERROR, SPELLED, RecordedCall
from orchestrator.model.reports import Failure, Kind, Report, Signature
from orchestrator.model.trials import CaseRef, Trial
from orchestrator.model.wording import normalise
from orchestrator.producers.capture.command import how_it_ended
from orchestrator.producers.capture.graphs import Graph, shown

NOT_JUDGED = "not judged"
NOT_COMPILED = "it ran in eager: torch.compile is disabled, or Dynamo made no graph of it"


@dataclass
class Judgement:
    attempt: Attempt
    trial: Trial | None = None  # the ordinary case of the call that failed
    call: RecordedCall | None = None  # whose definitions that case has
    shows: bool = False  # the case fails too


@dataclass
class RecordedCalls:
    """A graph's calls. They are judged once, and only a case that shows a failure runs again."""

    graph: Graph
    root: Path
    interpreter: str
    judgement: Judgement | None = None

    def attempt(self, trial: Trial, run: Callable[[Trial], Attempt]) -> Attempt:
        if (found := self.judgement) is None:
            found = Judging(self.graph, trial, self.root, self.interpreter, run).judge()
            found.attempt = replace(found.attempt, shown_by=found.trial)
            self.judgement = found
        elif found.trial and found.shows:
            return run(replace(found.trial, job=trial.job))
        return found.attempt


@dataclass
class Judging:
    graph: Graph
    trial: Trial
    root: Path
    interpreter: str
    run: Callable[[Trial], Attempt]
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    def judge(self) -> Judgement:
        calls, passed, obstacles = self.graph.recording.calls, {}, []
        for folder in self.graph.folders:
            seen = self._as_seen(folder)
            found = self._pursued(folder, seen) if seen.report.failure else Judgement(seen)
            if found.attempt.report.failure:
                return self._noted(found, calls[folder])
            if reason := found.attempt.report.skipped:
                obstacles.append(reason + _left_out(calls[folder]))
            else:
                passed[folder] = found.attempt.report
        if not passed:
            return self._noted(
                Judgement(_skipped(f"{NOT_JUDGED}: {obstacles[0]}")), self.graph.first
            )
        self.caveats += [f"a call was {NOT_JUDGED}: {x}" for x in dict.fromkeys(obstacles)]
        flowing = next((folder for folder in passed if calls[folder].gradients), None)
        is_promised = self.trial.backend.promises.get("gradients", True)
        if flowing and is_promised and (wrong := self._gradients(flowing)):
            return self._noted(wrong, calls[flowing])
        reports = list(passed.values())
        notes = list(dict.fromkeys(note for report in reports for note in report.notes))
        report = replace(reports[0], notes=notes, seconds=sum(x.seconds for x in reports))
        report.caveats = list(dict.fromkeys(text for each in reports for text in each.caveats))
        report.metrics["calls"] = len(passed)
        return self._noted(Judgement(Attempt(report)), self.graph.first)

    def _as_seen(self, folder: Path) -> Attempt:
        call, ended = self.graph.recording.calls[folder], self.graph.recording.ended
        if call.state == "running" and (ended.status or not call.obstacle):
            kind: Kind = "timeout" if ended.limit else "crash"
            message = f"the call never returned, and the command {how_it_ended(ended)}"
            failure = Failure(Signature(kind, "run", how_it_ended(ended)), message)
            return attempt_from(Report(failure, log=ended.log))
        if call.obstacle and call.error.get("stage") == "backend":
            # A backend's own error needs no reference.
            signature = Signature("compile", "backend", normalise(message := call.error["message"]))
            return attempt_from(Report(Failure(signature, message, call.error["traceback"])))
        if call.obstacle or call.state == "saving":
            return _skipped(call.obstacle or "the program ended while the call was being saved")
        if Path(call.interpreter).parent.resolve() != Path(self.interpreter).parent.resolve():
            return _skipped(f"it ran in {call.interpreter}, and the workers in {self.interpreter}")
        if not (call.compiled or call.error):
            return _skipped(NOT_COMPILED)
        attempt = self.run(self.graph.as_seen(self.trial, folder))
        found = attempt.report.failure
        if (
            found
            and found.kind != "infrastructure"
            and found.signature.stage in ("load", "reference")
        ):
            return _skipped(f"in eager: {found.message}")
        return attempt

    def _pursued(self, folder: Path, seen: Attempt) -> Judgement:
        """The failure of a case that shows it, or else the one that was seen."""
        call, failure = self.graph.recording.calls[folder], seen.report.failure
        assert failure
        if call.obstacle:
            self.notes.append(f"it has no case: {call.obstacle}")
        if failure.kind == "infrastructure" or call.obstacle:
            return Judgement(seen)
        only_eager_raises = failure.signature.cause == NO_ERROR
        why, trial = call.backend_obstacle, self.graph.again(self.trial, folder)
        for again, source in (
            () if why else self._cases(folder, replace(trial, raises=only_eager_raises))
        ):
            if _shows(attempt := self.run(again)):
                self.notes.append(f"in the program: {failure.message}")
                return self._plainest(Judgement(attempt, again, source, shows=True))
            why = why or _outcome(attempt)
        # These three may come from what a case lacks, from how the program ended, or from TF32.
        is_vague = failure.kind == "crash" and not self.graph.recording.ended.status
        if only_eager_raises or is_vague or (call.tf32 and failure.kind == "compute"):
            return Judgement(_skipped(f"{failure.message}; {why}"))
        self.notes.append(f"the failure is kept as the program showed it: {why}{_left_out(call)}")
        return Judgement(seen, None if call.backend_obstacle else trial, call)

    def _plainest(self, found: Judgement) -> Judgement:
        """With its data as source, if it then fails in the same way."""
        assert found.trial and found.attempt.report.failure
        folder = Path(found.trial.case.location).parent
        self.run(replace(found.trial, case=CaseRef("command", str(folder), SPELLED)))
        if (folder / SPELLED).exists():
            trial = replace(found.trial, case=CaseRef("python", str(folder / SPELLED)))
            failure = (attempt := self.run(trial)).report.failure
            if failure and failure.signature == found.attempt.report.failure.signature:
                return replace(found, attempt=attempt, trial=trial)
        return found

    def _cases(self, folder: Path, trial: Trial) -> Iterator[tuple[Trial, RecordedCall]]:
        yield trial, self.graph.recording.calls[folder]
        if home := self.graph.with_history(folder):
            yield replace(trial, case=CaseRef("python", str(home / CASE))), RecordedCall.load(home)

    def _gradients(self, folder: Path) -> Judgement | None:
        call = self.graph.recording.calls[folder]
        if not (why := call.backend_obstacle):
            attempt = self.run(trial := self.graph.again(self.trial, folder))
            failure = attempt.report.failure
            if _shows(attempt) and failure and _is_news(failure):
                return self._plainest(Judgement(attempt, trial, call, shows=True))
            if not (attempt.report.failure or attempt.report.skipped):
                return None
            why = _outcome(attempt)
        self.caveats.append(f"its gradients were {NOT_JUDGED}: {why}")
        return None

    def _noted(self, found: Judgement, call: RecordedCall) -> Judgement:
        notes = [f"called at {shown(call.caller, self.root)}", *self.notes]
        found.attempt.report.notes[:0] = map(redact, notes)
        found.attempt.report.caveats += map(redact, self.caveats)
        return found


def _skipped(reason: str) -> Attempt:
    return attempt_from(Report(skipped=reason))


def _left_out(call: RecordedCall) -> str:
    return f" (left out of its case: {', '.join(call.unsaved)})" if call.unsaved else ""


def _shows(attempt: Attempt) -> bool:
    """A check, such as that something was compiled, is the gate's and not the program's."""
    failure = attempt.report.failure
    return bool(failure and failure.kind not in ("parse", "infrastructure", "check"))


def _is_news(failure: Failure) -> bool:
    """The program traced this call, and kept its state right. The rest it may not have seen."""
    is_of_state = failure.signature.cause in ("buffers", "state", "parameters")
    return not (is_of_state or (failure.kind == "compile" and failure.signature.stage == "dynamo"))


def _outcome(attempt: Attempt) -> str:
    report = attempt.report
    said = report.skipped or (report.failure and report.failure.message)
    return f"compiled again, its case gives {said}" if said else "compiled again, its case passes"
