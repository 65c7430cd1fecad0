"""For each suspect, find its plainest failing test, and give that to the gate if it is new."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from orchestrator.artifacts.folder import HUNTED_CASES
from orchestrator.environments.facts import Environment
from orchestrator.gate.life import Gate
from orchestrator.gate.reductions import MOST_GUESSES, Reductions
from orchestrator.gate.verdicts.rules import covers
from orchestrator.generate.features import of_kind
from orchestrator.model.blame import SUBSYSTEM
from orchestrator.model.evidence import Attempt, Evidence, Finding, ReductionOrder
from orchestrator.model.tests import Test
from orchestrator.model.trials import Job
from orchestrator.producers.hunt.corpus import Bug, Suspect
from orchestrator.producers.hunt.repeats import FAULT, needs_of, symptom_of
from orchestrator.producers.hunt.state import State
from orchestrator.producers.hunt.target import with_backend
from orchestrator.results import Result
from orchestrator.spec import tables

CULPRIT_SECONDS = 40.0  # without its culprit, a cause would be found again and again


class HuntReductions(Reductions):
    """They end with the hunt, and start from the bugs of earlier hunts too."""

    def __init__(self, budget: tables.Reduction, state: State) -> None:
        super().__init__(budget)
        self.state = state

    def order(self, test: Test, evidence: Evidence, search: bool) -> ReductionOrder:
        order, state = super().order(test, evidence, search), self.state
        assert order.report.failure
        symptom, bugs = symptom_of(order.report.failure.signature), state.corpus.bugs
        like = [x.operators for x in (*bugs, *state.repeats.bugs) if x.example.symptom == symptom]
        return replace(
            order,
            seconds=min(self.budget.seconds, state.clock.budget()),
            known_bugs=tuple(filter(None, like))[-MOST_GUESSES:],
            least_for_culprit=CULPRIT_SECONDS,
        )


@dataclass
class Findings:
    state: State
    environment: Environment
    gate: Gate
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
            if not self._reported_as_known(bug, test, Evidence([attempt])):
                self._report(suspect, test, attempt)
        else:
            state.forget(bug)
            state.suspects += [confirmed[0]] if confirmed else []
        state.corpus.bugs = [x for x in state.corpus.bugs if x is not bug]

    def accepted(self, bug: Bug) -> str | None:
        """The reason that the pipeline gives for its cause. Only a replay tells if that holds."""
        test = self.state.target.test(bug.example.group, bug.example.variant)
        return next((entry.reason for entry in self._entries_for(bug, test)), None)

    def _entries_for(self, bug: Bug, test: Test) -> list[tables.KnownFailure]:
        entries = self.gate.referee.rules.known_failures(test, self.environment)
        return [entry for entry in entries if entry.cause == bug.cause]

    def _reported_as_known(self, bug: Bug, test: Test, evidence: Evidence) -> bool:
        """Its cause is remembered, so it needs no reduction."""
        result = self.gate.referee.decide(test, self.environment, evidence).result
        result = result.but(cause=bug.cause, culprit=list(bug.culprit) or None)
        for entry in self._entries_for(bug, test):
            if covers(entry, result, evidence.attempts[0]):
                known = result.but(outcome="known", blocking=False, reason=entry.reason or None)
                self.gate.finish(self._publish(bug.cause, test, known, evidence))
                return True
        return False

    def _confirmed(self, suspect: Suspect) -> tuple[Suspect, Test, Attempt] | None:
        """In the plainest form that fails, on the backend as the pipeline has it."""
        for form in _forms(suspect):
            test = self.state.target.test(form.group, form.variant)
            attempt = self.state.attempt(test.with_trial(job=Job.CONFIRM))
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
        state, started = self.state, self.state.clock.elapsed

        def bundle_if_new(test: Test, result: Result, evidence: Evidence) -> Result | None:
            with state.lock:
                if evidence.finding:
                    state.clock.reductions.append(state.clock.elapsed - started)
                state.repeats.learn(bug := _bug(suspect, result, evidence.finding))
                if bug.cause in self.results:
                    state.counts["repeats"] += 1
                    return None
                if suspect.variant:
                    result.notes.append(f"it fails only with {suspect.variant} on its backend")
                return self._publish(bug.cause, test, result, evidence)

        # This thread already has its turn, so it waits for no step.
        state.unlocked(lambda: list(self.gate.life_of(test, Evidence([attempt]), bundle_if_new)))

    def _publish(self, cause: str, test: Test, result: Result, evidence: Evidence) -> Result:
        # The case goes first: it is by their cases that a later run knows findings to keep.
        name = f"{HUNTED_CASES}/{test.case}.py"
        with self.gate.publisher.artifacts.writing(name) as path:
            path.write_text(test.trial.case.text or "", encoding="utf-8")
        result = self.gate.bundle(test, result, evidence)
        result.files.append(name)
        result.metrics = {**result.metrics, "found_after": round(self.state.clock.elapsed)}
        self.results[cause] = result
        self.state.checkpoint()
        return result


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
