"""Make one result of a subject's verdicts, and find a case that shows its failure again."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.environments.variables import redact
from orchestrator.machines.redaction import attempt_from
from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.evidence import Attempt, Finding
from orchestrator.model.recording import CASE, INTERRUPTED, SPELLED, Verdict, WrittenCase
from orchestrator.model.reports import ERRORS, Failure, Kind, Report, Signature, Tally
from orchestrator.model.trials import CaseRef, Stage, Trial
from orchestrator.producers.capture.command import how_it_ended
from orchestrator.producers.capture.recording import Calls, Recording, shown
from orchestrator.spec.cases import FORMATS
from orchestrator.spec.stages import OTHER_TORCH_BACKEND

NOT_COMPILED = "it ran in eager: torch.compile is disabled, or Dynamo made no graph of it"
MOST_CASES = 4  # that are tried for one failure


@dataclass
class Judgement:
    attempt: Attempt
    trial: Trial | None = None  # of the case
    case: WrittenCase | None = None
    shows: bool = False  # the case fails too
    shared: Pursuit | None = None


@dataclass
class Pursuit:
    """Of one failure. The ranks that have it all share one case and one reduction."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    judgement: Judgement | None = None
    finding: Finding | None = None


@dataclass
class Judging:
    calls: Calls
    recording: Recording
    trial: Trial
    run: Callable[[Trial], Attempt]
    pursuits: dict[object, Pursuit]
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    def judge(self) -> Judgement:
        self.verdicts = sorted(map(self._with_crash, self.calls.verdicts), key=_order)
        failed = [x for x in self.verdicts if x.report.failure and not self._is_programs_own(x)]
        if not failed and any(x.level == "file" for x in self.verdicts):
            return self._of_file()
        found = self._of_failure(failed) if failed else self._of_doubts() or self._of_pass()
        judged = [x for x in self.verdicts if x.call and not x.report.skipped]
        tally = Tally(
            self.calls.count,
            len({(x.subject.key, x.call) for x in judged}),
            any(x.report.gradients for x in judged),
        )
        report, root = found.attempt.report, Path(self.trial.root)
        notes = [str(tally), f"called at {shown(self.calls.subject.caller, root)}", *self.notes]
        report = replace(
            report,
            tally=tally,
            metrics=report.metrics | {"calls": tally.judged},
            notes=[*map(redact, notes), *report.notes],
            caveats=[*report.caveats, *map(redact, dict.fromkeys(self.caveats))],
        )
        return replace(found, attempt=replace(found.attempt, report=report, shown_by=found.trial))

    def _of_file(self) -> Judgement:
        """Nothing has run it yet, so it gets all the runs that a pipeline's case would."""
        cases = [case for x in self.verdicts for case in x.cases]
        if not cases:
            return _unjudged(*(x.doubt for x in self.verdicts if x.doubt))
        settings = {key: getattr(self.trial, key) for key in ("unseen_inputs", "varied_runs")}
        for case in cases:  # each process of the command has made its own
            attempt = self.run(trial := replace(self._trial_of(case), **settings))
            if attempt.failure or attempt.report.skipped:
                break
        if attempt.report.skipped or (attempt.failure and not _shows(attempt)):
            return _unjudged(_outcome(attempt))
        place = shown(self.calls.subject.caller, Path(self.trial.root))
        attempt.report.notes.insert(0, redact(f"exported at {place}, and run on {case.compiler}"))
        attempt.report.caveats += [text for x in self.verdicts for text in x.report.caveats]
        attempt = replace(_varying(attempt), shown_by=trial)
        return Judgement(attempt, trial, case, shows=bool(attempt.failure))

    def _with_crash(self, verdict: Verdict) -> Verdict:
        ended = self.recording.ended
        if not (verdict.never_returned and ended.status) or self.recording.was_interrupted:
            return verdict
        kind: Kind = "timeout" if ended.limit else "crash"
        message = f"call {verdict.call} never returned, and the command {how_it_ended(ended)}"
        failure = Failure(Signature(kind, "run", how_it_ended(ended)), message)
        return replace(verdict, report=Report(failure, log=ended.log))

    def _is_programs_own(self, verdict: Verdict) -> bool:
        """An error that the function raises in eager too. Its graph may raise by a wrong trace."""
        return any(
            (x.subject.key, x.call, x.level) == (verdict.subject.key, verdict.call, "function")
            and x.eager_raises
            and not x.report.failure
            for x in self.verdicts
        )

    def _of_failure(self, failed: list[Verdict]) -> Judgement:
        first = next(
            (x for x in failed if x.report.failure and x.report.failure.kind not in ERRORS),
            failed[0],
        )
        seen, subject = _attempt_of(first.report), self.calls.subject
        assert seen.failure
        if seen.failure.kind != "compute" and first.call:
            self.notes.append(f"it failed in call {first.call}")
        if seen.failure.kind in ERRORS or not seen.failure.reducible:
            return Judgement(seen)
        key = (
            subject.function,
            subject.mode,
            subject.defined,
            subject.ordinal,
            seen.failure.signature,
        )
        pursuit = self.pursuits.setdefault(key, Pursuit())
        with pursuit.lock:
            if is_first := pursuit.judgement is None:
                pursuit.judgement = self._pursued(failed, seen)
        found = pursuit.judgement
        assert found
        if found.shows:
            attempt = found.attempt if is_first else replace(found.attempt, folder=None)
            seen = _told_as(attempt, seen)
        return replace(found, attempt=seen, shared=pursuit)

    def _pursued(self, failed: list[Verdict], seen: Attempt) -> Judgement:
        """A graph's case comes first: it is smaller, and runs none of the program's own code."""
        cases = [case for x in sorted(failed, key=lambda x: x.level != "graph") for case in x.cases]
        why = next((text for x in failed for text in x.obstacles), "no case of it was written")
        for case in cases[:MOST_CASES]:
            attempt = self.run(trial := self._trial_of(case))
            if _shows(attempt) and _is_wrong_value(attempt) == _is_wrong_value(seen):
                return self._plainest(Judgement(attempt, trial, case, shows=True))
            why = _outcome(attempt)
        self.notes.append(f"the failure is kept as the program showed it: {why}")
        return Judgement(seen, self._trial_of(cases[0]), cases[0]) if cases else Judgement(seen)

    def _of_doubts(self) -> Judgement | None:
        """What no call settled is compiled again and judged as a case, or else it is red."""
        doubts: dict[object, list[Verdict]] = {}
        for x in self.verdicts:
            if x.level == "graph" and not (x.is_whole_pass or self._is_settled(x)):
                doubts.setdefault((x.subject.key, x.graphs, x.backward), []).append(x)
        for verdicts in doubts.values():
            reason = verdicts[0].report.skipped or verdicts[0].doubt
            if (case := next((case for x in verdicts for case in x.cases), None)) is None:
                obstacles = [text for x in verdicts for text in x.obstacles if text != reason]
                return _unjudged(str(reason), *obstacles[:1])
            attempt = self.run(trial := self._trial_of(case))
            if _shows(attempt):
                self.notes.append(f"a copy of its graph was compiled again, since {reason}")
                found = self._plainest(Judgement(attempt, trial, case, shows=True))
                return replace(found, attempt=_varying(found.attempt))
            if attempt.failure or attempt.report.skipped:
                return _unjudged(str(reason), _outcome(attempt))
            self.caveats.append(f"a copy of its graph was judged in its place, since {reason}")
        if (
            self.calls.subject.has_graph
            and not doubts
            and all(x.report.skipped for x in self.verdicts)
        ):
            return _unjudged("the program ended before a call was judged")
        return None

    def _is_settled(self, doubtful: Verdict) -> bool:
        return any(
            x.is_whole_pass
            and x.subject.key == doubtful.subject.key
            and set(doubtful.graphs) <= set(x.graphs)
            and x.backward >= doubtful.backward
            for x in self.verdicts
        )

    def _of_pass(self) -> Judgement:
        passed = [x for x in self.verdicts if not (x.report.skipped or x.report.failure)]
        if not (self.calls.subject.has_graph or any(x.eager_raises for x in passed)):
            return Judgement(attempt_from(Report(skipped=NOT_COMPILED)))
        of_function = [x for x in self.verdicts if x.level == "function"]
        if self.calls.subject.defined and all(x.report.skipped for x in of_function):
            why = of_function[0].report.skipped if of_function else "the program cannot be forked"
            self.caveats.append(f"only its graphs were held to eager, and not the function: {why}")
        for x in self.verdicts:
            if x.level == "graph" and x.report.skipped not in (None, INTERRUPTED):
                self.caveats.append(f"some calls could not be judged: {x.report.skipped}")
        report = Report(seconds=sum(x.report.seconds for x in passed))
        report.notes = list(dict.fromkeys(text for x in passed for text in x.report.notes))[:10]
        report.caveats = list(dict.fromkeys(text for x in passed for text in x.report.caveats))[:10]
        return Judgement(attempt_from(report))

    def _trial_of(self, case: WrittenCase) -> Trial:
        stages = (OTHER_TORCH_BACKEND if case.backend else BUILT_IN[case.compiler]).stages
        backend = replace(
            self.trial.backend,
            compiler=case.compiler,
            reference=None,
            checks={},
            stages=case.stages or tuple(map(Stage, stages)),
            torch_backend=case.backend,
            options=case.options,
            fullgraph=case.fullgraph,
            dynamic=case.dynamic,
            device=case.device,
            promises=self.trial.backend.promises | ({} if case.gradients else {"gradients": False}),
        )
        return replace(
            self.trial,
            case=CaseRef(FORMATS[Path(case.file).suffix], case.file),
            backend=backend,
            training=case.gradients,
            autocast=case.autocast,
            unseen_inputs=False,
            varied_runs=False,
            runs=1,
            raises=case.raises,
        )

    def _plainest(self, found: Judgement) -> Judgement:
        """With its data as source, if it then fails in the same way."""
        assert found.trial and found.attempt.failure
        if (file := Path(found.trial.case.location)).name != CASE:
            return found
        self.run(replace(found.trial, case=CaseRef("command", str(file.parent))))
        if (spelled := file.with_name(SPELLED)).exists():
            trial = replace(found.trial, case=CaseRef("python", str(spelled)))
            failure = (attempt := self.run(trial)).failure
            if failure and failure.signature == found.attempt.failure.signature:
                return replace(found, attempt=attempt, trial=trial)
        return found


def _order(verdict: Verdict) -> tuple[int, bool]:
    return verdict.call, verdict.level != "function"


def _attempt_of(report: Report) -> Attempt:
    return _varying(attempt_from(report))


def _varying(attempt: Attempt) -> Attempt:
    """The next run of the program may fail in another call, and on other data."""
    steady = attempt.fingerprint
    if not (steady and steady.wrong):
        return attempt
    return replace(
        attempt, unredacted=attempt.unredacted or attempt.report, sealed=steady.varying()
    )


def _told_as(of_case: Attempt, seen: Attempt) -> Attempt:
    """The case's failure, which the reducer needs, in the words and figures of the program's."""
    assert of_case.failure and seen.failure
    if of_case.failure.kind == "crash":  # only the case tells of which signal
        return of_case
    failure = replace(of_case.failure, message=seen.failure.message)
    report = replace(of_case.report, failure=failure, statistics=seen.report.statistics)
    return _varying(
        replace(of_case, report=report, unredacted=of_case.reports[0], sealed=of_case.fingerprint)
    )


def _unjudged(*reasons: str) -> Judgement:
    signature = Signature("check", "run", "not judged")
    failure = Failure(signature, f"not judged: {'; '.join(reasons)}", reducible=False)
    return Judgement(attempt_from(Report(failure)))


def _shows(attempt: Attempt) -> bool:
    """A check, such as that something was compiled, is the gate's and not the program's."""
    return bool(attempt.failure and attempt.failure.kind not in (*ERRORS, "check"))


def _is_wrong_value(attempt: Attempt) -> bool:
    return bool(attempt.failure and attempt.failure.kind == "compute")


def _outcome(attempt: Attempt) -> str:
    said = attempt.report.skipped or (attempt.failure and attempt.failure.message)
    return f"compiled again, its case gives {said}" if said else "compiled again, its case passes"
