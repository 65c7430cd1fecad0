"""Run a pack of programs, and split it only as far as it takes to learn which of them fail."""

from __future__ import annotations

import re
import shutil
from dataclasses import replace

from orchestrator.generate.program import Program
from orchestrator.model.mismatch import Mismatch
from orchestrator.model.reports import Failure
from orchestrator.model.tests import Test
from orchestrator.producers.hunt.corpus import Group, Suspect
from orchestrator.producers.hunt.repeats import ERRORS, symptom_of, symptom_of_mismatch
from orchestrator.producers.hunt.state import State
from orchestrator.producers.hunt.support import named_in
from orchestrator.producers.hunt.target import with_backend

# These find the number of a program, in the names that `generate.cases` gives to a pack's parts.
IN_TRACEBACK = re.compile(r"\bself\.part(\d+)\(|\bin inputs(\d+)$", re.MULTILINE)
IN_MISMATCH = re.compile(r"^output (\d+)\b|\bpart(\d+)\.")
OF_INPUT = re.compile(r"\binput (\d+)")


class Search:
    """`disable` hides bugs that are known, by switching their culprits off."""

    def __init__(self, state: State, variant: str, disable: tuple[str, ...]) -> None:
        self.state, self.variant, self.disable = state, variant, disable

    def run(self, group: Group) -> bool:
        """Whether anything in the group failed."""
        state, test = self.state, self._test(group)
        attempt = state.attempt(test)
        report, failure = attempt.report, attempt.report.failure
        if attempt.folder:
            shutil.rmtree(attempt.folder, ignore_errors=True)
        state.sampler.charge(group, report.seconds)
        state.counts["compiles"] += 1
        if failure is None:
            for program in group:
                self._settle(program, None)
            return False
        if failure.kind == "infrastructure" and (self.variant or self.disable):
            # This release of the compiler may lack the option, or a part that an earlier one had.
            state.broken_variants.add(self.variant)
            self.variant, self.disable = "", ()
            return self.run(group)
        is_refused = state.target.refuses(test, attempt)
        if len(group) == 1:
            self._failed(group[0], failure, is_refused)
            return True
        if self._by_mismatches(group, failure):
            return True
        # A pack takes longer than its programs, so its timeout alone proves nothing.
        if is_refused or failure.kind == "timeout":
            self._split(group, failure, is_refused)
            return True
        whole = Suspect(group, symptom_of(failure.signature), self.variant)
        with state.examining(whole):
            if not self._split(group, failure, is_refused):
                state.suspects.append(whole)
        return True

    def _test(self, group: Group) -> Test:
        test = self.state.target.test(group, self.variant)
        disable = tuple(dict.fromkeys((*test.trial.backend.disable, *self.disable)))
        return with_backend(test, disable=disable)

    def _by_mismatches(self, group: Group, failure: Failure) -> bool:
        """A wrong result names its programs, and clears the others."""
        owners = [_owner(group, mismatch) for mismatch in failure.mismatches]
        if not owners or None in owners:
            return False
        for number, program in enumerate(group):
            own = [x for x, y in zip(failure.mismatches, owners, strict=True) if y == number]
            symptom = symptom_of_mismatch(own[0].aspect) if own else None
            self._settle(program, symptom)
            if symptom:
                self.state.suspects.append(Suspect((program,), symptom, self.variant, group))
        return True

    def _split(self, group: Group, failure: Failure, is_refused: bool) -> bool:
        """False if the failure needs programs of both parts."""
        state, symptom = self.state, symptom_of(failure.signature)
        named = {int("".join(found)) for found in IN_TRACEBACK.findall(failure.traceback)}
        likely = [x for number, x in enumerate(group) if number in named]
        likely = likely or [x for x in group if state.repeats.explains(x.features, symptom)]
        # One that is named for an expected failure is not worth a compile of its own.
        if len(likely) == 1 and (is_refused or state.repeats.knows(symptom)):
            self._failed(likely[0], failure, is_refused)
            self.run(tuple(x for x in group if x is not likely[0]))
            return True
        likely = likely or self._named_by_message(group, failure)
        is_halved = not 0 < len(likely) < len(group)
        first = group[: len(group) // 2] if is_halved else tuple(likely)
        rest = tuple(x for x in group if not any(x is y for y in first))
        if self.run(first):
            self.run(rest)
            return True
        if len(rest) == 1:
            return self.run(rest)
        # The rest must fail, so it is split at once. Its programs have other numbers now.
        return self._split(rest, replace(failure, traceback=""), is_refused)

    def _named_by_message(self, group: Group, failure: Failure) -> list[Program]:
        said = f"{failure.message} {failure.listed}"
        named = [named_in(said, x.features) - self.state.support.supported for x in group]
        return [program for program, features in zip(group, named, strict=True) if features]

    def _failed(self, program: Program, failure: Failure, is_refused: bool) -> None:
        state, symptom = self.state, symptom_of(failure.signature)
        said = f"{failure.message} {failure.listed}".strip()
        if failure.kind not in ("parse", "compute"):
            state.sampler.errors += 1
        if is_refused:
            state.sampler.tallies[program.family].programs += 1
            state.counts["invalid" if failure.kind == "parse" else "unsupported"] += 1
            state.refused(program.features, said)
            return
        self._settle(program, symptom)
        if symptom.startswith(ERRORS):
            # Later programs avoid what raised, as they avoid a missing operator.
            state.support.refused(program.features, said)
        state.suspects.append(Suspect((program,), symptom, self.variant))

    def _settle(self, program: Program, symptom: str | None) -> None:
        tally = self.state.sampler.tallies[program.family]
        tally.programs += 1
        self.state.repeats.saw(program.features, symptom)
        if symptom is None:
            tally.passed += 1
            self.state.support.passed(program.features)


def _owner(group: Group, mismatch: Mismatch) -> int | None:
    if found := IN_MISMATCH.search(mismatch.name):
        number = int(found[1] or found[2])
        return number if number < len(group) else None
    owners = [number for number, program in enumerate(group) for _ in program.inputs]
    found = OF_INPUT.search(mismatch.name)
    return owners[int(found[1])] if found and int(found[1]) < len(owners) else None
