"""Run a pack of programs, and split it only as far as it takes to learn which of them fail."""

from __future__ import annotations

import re
import shutil
from dataclasses import replace

from orchestrator.hunt.corpus import Group, Suspect
from orchestrator.hunt.repeats import ERRORS, symptom_of, wrong
from orchestrator.hunt.state import State
from orchestrator.hunt.support import named_in
from orchestrator.hunt.target import with_backend
from orchestrator.hunting.sketch import Sketch
from orchestrator.planning.plan import Test
from orchestrator.shared.mismatch import Mismatch
from orchestrator.shared.protocol import Failure

IN_TRACEBACK = re.compile(r"\bself\.part(\d+)\(|\bin inputs(\d+)$", re.MULTILINE)
IN_MISMATCH = re.compile(r"^output (\d+)\.|\bpart(\d+)\.")
OF_INPUT = re.compile(r"\binput (\d+)")


class Search:
    """`disable` hides bugs that are known, and `lines` asks which of the compiler's lines run."""

    def __init__(self, state: State, variant: str, disable: tuple[str, ...], lines: bool) -> None:
        self.state, self.variant, self.disable, self.lines = state, variant, disable, lines

    def run(self, group: Group) -> bool:
        """Whether anything in the group failed."""
        state, test = self.state, self._test(group)
        attempt = state.attempt(test)
        report, failure = attempt.report, attempt.report.failure
        if attempt.folder:
            shutil.rmtree(attempt.folder, ignore_errors=True)
        state.supply.ran(group, report)
        state.counts["compiles"] += 1
        if failure is None:
            for sketch in group:
                self._settle(sketch, None)
            return False
        if failure.kind == "infrastructure" and (self.variant or self.disable):
            # This release of the compiler may lack the option, or a part that an earlier one had.
            state.broken_variants.add(self.variant)
            self.variant, self.disable = "", ()
            return self.run(group)
        # An invalid program costs no compile, so its pack's lines are still to be had.
        self.lines = self.lines and failure.kind == "parse"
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
        test = with_backend(test, traced=True, disable=disable)
        return replace(test, trial=replace(test.trial, lines=self.lines))

    def _by_mismatches(self, group: Group, failure: Failure) -> bool:
        """A wrong result names its programs, and clears the others."""
        owners = [_owner(group, mismatch) for mismatch in failure.mismatches]
        if not owners or None in owners:
            return False
        for number, sketch in enumerate(group):
            own = [x for x, y in zip(failure.mismatches, owners, strict=True) if y == number]
            symptom = wrong(own[0].aspect) if own else None
            self._settle(sketch, symptom)
            if symptom:
                self.state.suspects.append(Suspect((sketch,), symptom, self.variant, group))
        return True

    def _split(self, group: Group, failure: Failure, is_refused: bool) -> bool:
        """False if the failure needs programs of both parts."""
        state, symptom = self.state, symptom_of(failure.signature)
        named = {int("".join(found)) for found in IN_TRACEBACK.findall(failure.traceback)}
        likely = [x for number, x in enumerate(group) if number in named]
        likely = likely or [x for x in group if state.repeats.explains(x.features, symptom)]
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

    def _named_by_message(self, group: Group, failure: Failure) -> list[Sketch]:
        said = f"{failure.message} {failure.listed}"
        named = [named_in(said, x.features) - self.state.support.supported for x in group]
        return [sketch for sketch, features in zip(group, named, strict=True) if features]

    def _failed(self, sketch: Sketch, failure: Failure, is_refused: bool) -> None:
        state, symptom = self.state, symptom_of(failure.signature)
        said = f"{failure.message} {failure.listed}".strip()
        state.supply.stoppers += failure.kind not in ("parse", "compute")
        if is_refused:
            state.supply.yields[sketch.family].programs += 1
            state.counts["invalid" if failure.kind == "parse" else "unsupported"] += 1
            state.refused(sketch.features, said)
            return
        self._settle(sketch, symptom)
        if symptom.startswith(ERRORS):
            # To keep clear of an error is the same art as to keep clear of a missing operator.
            state.support.refused(sketch.features, said)
        state.suspects.append(Suspect((sketch,), symptom, self.variant))

    def _settle(self, sketch: Sketch, symptom: str | None) -> None:
        spent = self.state.supply.yields[sketch.family]
        spent.programs += 1
        self.state.repeats.saw(sketch.features, symptom)
        if symptom is None:
            spent.passed += 1
            self.state.support.passed(sketch.features)


def _owner(group: Group, mismatch: Mismatch) -> int | None:
    if found := IN_MISMATCH.search(mismatch.name):
        number = int(found[1] or found[2])
        return number if number < len(group) else None
    owners = [number for number, sketch in enumerate(group) for _ in sketch.inputs]
    found = OF_INPUT.search(mismatch.name)
    return owners[int(found[1])] if found and int(found[1]) < len(owners) else None
