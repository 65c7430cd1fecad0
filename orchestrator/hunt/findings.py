"""Take a suspect to a result: confirm it, set repeats aside, reduce it and publish it."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from orchestrator.artifacts.publisher import Publisher
from orchestrator.cache.store import Evidence
from orchestrator.environments.facts import Environment
from orchestrator.executors.executor import Attempt, Finding, ReductionOrder
from orchestrator.generate.features import of_kind
from orchestrator.hunt.corpus import Bug, Suspect
from orchestrator.hunt.repeats import FAULT, needs_of, symptom_of
from orchestrator.hunt.state import State
from orchestrator.hunt.target import with_backend
from orchestrator.planning.plan import Test
from orchestrator.reports.terminal import Terminal
from orchestrator.results import Result
from orchestrator.shared.blame import SUBSYSTEM
from orchestrator.shared.errors import InfrastructureError
from orchestrator.verdicts.outcomes import Referee

CASES = "cases"
MOST_GUESSES = 20
CULPRIT_SECONDS = 40.0  # without its culprit, a cause would be found again and again


@dataclass
class Findings:
    state: State
    environment: Environment
    referee: Referee
    publisher: Publisher
    terminal: Terminal
    width: Callable[[], int]
    results: dict[str, Result] = field(default_factory=dict)  # by cause

    def pursue(self, suspect: Suspect) -> None:
        if self._is_mended_as_a_known_bug(suspect):
            self.state.counts["repeats"] += 1
        elif confirmed := self._confirmed(suspect):
            suspect, test, attempt = confirmed
            if self.state.is_repeat(suspect):
                self.state.counts["repeats"] += 1
            elif not self._is_wrong_as_exported(suspect, test):
                self._report(suspect, test, attempt)
        else:
            self.state.counts["unconfirmed"] += 1

    def replay(self, bug: Bug) -> None:
        """A bug of an earlier hunt is known only if it still shows, and the pipeline accepts it."""
        state, confirmed = self.state, self._confirmed(bug.example)
        is_fault = bug.example.symptom.startswith(FAULT)
        if confirmed and confirmed[0].symptom.startswith(FAULT) and not is_fault:
            # A fault of regress or the machine does not show that the bug is gone.
            state.suspects.append(confirmed[0])
            return
        if confirmed and confirmed[0].symptom == bug.example.symptom:
            suspect, test, attempt = confirmed
            result = self.referee.decide(test, self.environment, Evidence([attempt])).result
            reason = self.accepted(bug)
            if reason is None:
                self._report(suspect, test, attempt)
            else:
                known = {"outcome": "known", "blocking": False, "reason": reason or None}
                known |= {"cause": bug.cause, "culprit": list(bug.culprit) or None}
                self._publish(bug.cause, test, result.model_copy(update=known), Evidence([attempt]))
        else:
            state.forget(bug)
            state.suspects += [confirmed[0]] if confirmed else []
        state.corpus.bugs = [x for x in state.corpus.bugs if x is not bug]

    def accepted(self, bug: Bug) -> str | None:
        """The reason that the pipeline gives for its cause."""
        test = self.state.target.test(bug.example.group, bug.example.variant)
        entries = self.referee.rules.known_failures(test, self.environment)
        return next((entry.reason for entry in entries if entry.cause == bug.cause), None)

    def _confirmed(self, suspect: Suspect) -> tuple[Suspect, Test, Attempt] | None:
        """In the plainest form that fails, on the backend as the pipeline has it."""
        for form in _forms(suspect):
            test = self.state.target.test(form.group, form.variant)
            attempt = self.state.attempt(test, expect_failure=True)
            failure = attempt.report.failure
            if failure and not self.state.target.refuses(test, attempt):
                return replace(form, symptom=symptom_of(failure.signature)), test, attempt
        return None

    def _is_mended_as_a_known_bug(self, suspect: Suspect) -> bool:
        """One compile without the culprits of its like, in place of a reduction."""
        ops, names = of_kind("op", suspect.features), list[str]()
        for bug in self.state.repeats.bugs:
            needed = (of_kind("op", needs) for needs in bug.needs)
            is_like = bug.narrow or any(x and x <= ops for x in needed)
            if is_like and bug.example.symptom == suspect.symptom:
                names += bug.culprit
        if not names or len(suspect.group) > 1:
            return False
        test = self.state.target.test(suspect.group, suspect.variant)
        disable = tuple(dict.fromkeys((*test.trial.backend.disable, *names)))
        return not self.state.attempt(with_backend(test, disable=disable)).report.failure

    def _is_wrong_as_exported(self, suspect: Suspect, test: Test) -> bool:
        """What torch.export has lost before the backend starts, no backend can get right."""
        exported = self.state.target.only_exported(test)
        if exported is None or not suspect.symptom.startswith(("compute", "run")):
            return False
        failure = self.state.attempt(exported).report.failure
        if failure is None or failure.kind == "infrastructure":
            return False
        self.state.counts["unsupported"] += 1
        self.state.refused(suspect.features, f"torch.export alone: {failure.message}")
        return True

    def _report(self, suspect: Suspect, test: Test, attempt: Attempt) -> None:
        state, evidence, started = self.state, Evidence([attempt]), self.state.clock.elapsed
        verdict = self.referee.decide(test, self.environment, evidence)
        if verdict.rerun:
            again = replace(test.trial, stirred=verdict.result.kind == "compute")
            evidence.attempts.append(state.attempt(replace(test, trial=again), expect_failure=True))
            verdict = self.referee.decide(test, self.environment, evidence)
        if verdict.reduce:
            evidence.finding = self._reduced(test, evidence)
            state.clock.reductions.append(state.clock.elapsed - started)
        result = self.referee.decide(test, self.environment, evidence).result
        if suspect.variant:
            result.notes.append(f"it fails only with {suspect.variant} on its backend")
        bug = _bug(suspect, result, evidence.finding)
        state.repeats.learn(bug)
        if bug.cause in self.results:
            state.counts["repeats"] += 1
        else:
            self._publish(bug.cause, test, result, evidence)

    def _reduced(self, test: Test, evidence: Evidence) -> Finding | None:
        state, report = self.state, evidence.attempts[0].report
        said = evidence.attempts[0].reports[0].failure
        assert report.failure and said
        bugs = (*state.corpus.bugs, *state.repeats.bugs)
        like = [x.operators for x in bugs if x.example.symptom == symptom_of(said.signature)]
        order = ReductionOrder(
            replace(report, failure=replace(report.failure, signature=said.signature)),
            min(self.referee.file.reduction.seconds, state.clock.budget()),
            intermittent=not evidence.attempts[-1].report.failure,
            known_bugs=tuple(filter(None, like))[-MOST_GUESSES:],
            least_for_culprit=CULPRIT_SECONDS,
        )
        self.terminal.started(activity := f"reducing {test.id}")
        try:
            return state.unlocked(lambda: state.executor.reduce(test, order, self.width))
        except InfrastructureError as error:
            report.notes.append(str(error))
            return None
        finally:
            self.terminal.ended(activity)

    def _publish(self, cause: str, test: Test, result: Result, evidence: Evidence) -> None:
        # The case goes first: it is by their cases that a later hunt knows findings to keep.
        with self.publisher.artifacts.writing(name := f"{CASES}/{test.case}.py") as path:
            path.write_text(test.trial.case.text or "", encoding="utf-8")
        result = self.publisher.publish(test, result, evidence, self.environment)
        result.files.append(name)
        result.metrics = {**result.metrics, "found_after": round(self.state.clock.elapsed)}
        self.results[cause] = result
        self.state.checkpoint()
        self.terminal.finished(result)
        for made in (*evidence.attempts, evidence.finding):
            if made and made.folder:
                shutil.rmtree(made.folder, ignore_errors=True)


def _forms(suspect: Suspect) -> Iterator[Suspect]:
    for variant in dict.fromkeys(["", suspect.variant]):
        yield Suspect(suspect.group, suspect.symptom, variant)
    if suspect.pack:
        yield Suspect(suspect.pack, suspect.symptom, suspect.variant)


def _bug(suspect: Suspect, result: Result, finding: Finding | None) -> Bug:
    record = finding.record if finding else None
    parts = result.blame.parts if result.blame and result.culprit else ()
    return Bug(
        result.cause or suspect.symptom,
        suspect,
        [needs_of(suspect, record)],
        (record and record.operators) or (),
        tuple(result.culprit or ()),
        narrow=bool(parts) and all(part.breadth < SUBSYSTEM for part in parts),
    )
