"""What "the same failure" means: one value and one comparison. Standard library only."""

from __future__ import annotations

import hashlib
import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import ClassVar

from orchestrator.model.measures import Overrun
from orchestrator.model.mismatch import FIRST_VARIED_RUN, Mismatch
from orchestrator.model.reports import Failure, Signature
from orchestrator.model.wording import details_of, without_figures, without_lists

MOST_MARGINAL = 3  # so few elements, all near their bound, may be right on another processor
NONFINITE_SHARE = 0.01
SEAL = re.compile(r" #([0-9a-f]{8})\Z")
HINT = "; hint: "  # what follows in a message is advice, and no part of the failure
AS_STORED = {"extra": "forbid", "strict": False, "allow_inf_nan": False}  # for the host to read it

Key = tuple[str, str, int, int, int]


@dataclass(frozen=True)
class Wrong:
    """One wrong aspect of one output in one call. Wrong values have figures, and no text."""

    __pydantic_config__: ClassVar = AS_STORED

    name: str
    aspect: str = "values"
    run: int = 0
    call: int = 0
    text: str = ""
    varies: bool = False  # from one run of the test to the next, as stray memory does
    differing: int = 0
    clear: int = 0  # of those, how many are too far off to be right on any processor
    nonfinite: int = 0
    max_error: float = 0.0  # for readers; the projections hold it
    place: str = ""  # a digest of which elements differ
    absolute: tuple[float, ...] = ()  # what rounding can explain, then projections of the error
    relative: tuple[float, ...] = ()  # the same, with each error as a share of its element
    level: float = 0.0  # of a broken limit: the figure, of which more is better
    slack: float = 0.0  # how much lower it may come out, and be the same failure

    @classmethod
    def of(cls, found: Mismatch) -> Wrong:
        figures = dict(found.footprint)
        figures |= {key: tuple(x) for key, x in figures.items() if isinstance(x, list)}
        text = "" if figures else without_figures(found.text)
        return replace(cls(found.name, found.aspect, found.run, found.call, text), **figures)

    @classmethod
    def of_overrun(cls, found: Overrun) -> Wrong:
        slack, size = (round(x, 3) for x in found.extent)
        return cls(found.key, "growth", differing=1, clear=1, absolute=(slack, size))

    @property
    def is_of_varied_run(self) -> bool:
        return self.run <= FIRST_VARIED_RUN

    @property
    def may_be_absent(self) -> bool:
        return self.varies or self.is_marginal or bool(self.slack)

    @property
    def is_marginal(self) -> bool:
        return bool(self.absolute) and not self.clear and self.differing <= MOST_MARGINAL

    def covers(self, now: Wrong) -> bool:
        if self.slack:
            return now.level >= self.level - self.slack
        if _key(self.text) != _key(now.text) and not (self.varies and self.text == "varies"):
            return False
        if self.varies:
            # Stray memory may hold the right value, so fewer elements may differ.
            return not self.place or self.place == now.place or 0 < now.differing < self.differing
        most_nonfinite = max(self.nonfinite, now.nonfinite)
        return (
            not now.varies
            and self.clear <= now.differing
            and now.clear <= self.differing
            and abs(self.nonfinite - now.nonfinite) <= NONFINITE_SHARE * most_nonfinite
            and _within_rounding(self.absolute, now.absolute)
            and _within_rounding(self.relative, now.relative)
        )

    def varying(self, other: Wrong | None = None) -> Wrong:
        """Without its size, and without its place unless `other` has the same."""
        if self.slack:
            return replace(self, level=min(self.level, (other or self).level))
        text = self.text if not other or _key(other.text) == _key(self.text) else "varies"
        bare = Wrong(self.name, self.aspect, self.run, self.call, text, varies=True)
        if other and self.place and self.place == other.place:
            return replace(bare, place=self.place, differing=self.differing)
        return bare


@dataclass(frozen=True)
class Fingerprint(Signature):
    """How one test fails. The signature is the part that also holds for a smaller graph."""

    __pydantic_config__: ClassVar = AS_STORED

    stage: str | None = None
    cause: str = ""
    details: str = ""  # the operators, dtypes and codes of the message that `cause` leaves out
    run: int = 0
    call: int = 0
    wrong: tuple[Wrong, ...] = ()

    @classmethod
    def of(cls, failure: Failure) -> Fingerprint:
        kind, stage = failure.kind, failure.signature.stage
        if failure.overruns:
            return cls(kind, stage, wrong=tuple(map(Wrong.of_overrun, failure.overruns)))
        wrong = tuple(map(Wrong.of, failure.mismatches))
        if wrong and kind in ("compute", "check"):
            # Their signature's cause is the first one's aspect, and the first may be marginal.
            return cls(kind, stage, wrong=wrong)
        cause = without_lists(failure.signature.cause, failure.listed)
        # Here the counts say how far it is broken. Bytes move with every release.
        message = failure.message.partition(HINT)[0]
        counts = kind in ("check", "compute") and "bytes" not in message
        details = details_of(message, failure.listed, cause, counts)
        # How far a slow test gets depends on the machine.
        run, call = (0, 0) if kind == "timeout" else (failure.run, failure.call)
        return cls(kind, stage, cause, details, run, call, wrong)

    @property
    def varies(self) -> bool:
        return any(wrong.varies for wrong in self.wrong)

    def covers(self, now: Fingerprint) -> bool:
        """Whether `now` is this failure again, and nothing more."""
        if self._heading() != now._heading():
            return False
        known, seen = self._by_key(), now._by_key()
        # Where luck decides, an input that came out right then may come out wrong now.
        stray = {key[:3]: wrong.varying() for key, wrong in known.items() if wrong.varies}
        if not any(wrong.is_of_varied_run for wrong in self.wrong):
            # An output that is wrong as the case is written will be so with other values too.
            outputs = {key[:2] for key in known}
            seen = {k: x for k, x in seen.items() if not (x.is_of_varied_run and k[:2] in outputs)}
        pairs = [(known.get(key) or stray.get(key[:3]), wrong) for key, wrong in seen.items()]
        return (
            all(old.covers(new) if old else new.is_marginal for old, new in pairs)
            and all(known[key].may_be_absent for key in known.keys() - seen.keys())
            and (any(old for old, _ in pairs) or not (known or seen))
        )

    def steady_with(self, again: Fingerprint | None) -> Fingerprint:
        """What two runs of one test have in common. `again` is None if the second one passed."""
        if again is None or self._heading() != again._heading():
            return self.varying()
        first, second = self._by_key(), again._by_key()
        pairs = {key: (wrong, second.get(key)) for key, wrong in first.items()}
        pairs |= {key: (wrong, None) for key, wrong in second.items() if key not in first}
        # Stray memory that was the same twice for one input is no steadier than for the others.
        unsteady = {
            key[:2]
            for key, (one, other) in pairs.items()
            if one.varies or not (one.covers(other) if other else one.is_marginal)
        }
        wrong = [a.varying(b) if key[:2] in unsteady else a for key, (a, b) in pairs.items()]
        return replace(self, wrong=tuple(wrong))

    def varying(self) -> Fingerprint:
        """Only which outputs are wrong, and in which aspect."""
        return replace(self, wrong=tuple(wrong.varying() for wrong in self.wrong))

    def varying_as(self, known: Fingerprint) -> Fingerprint:
        """With what `known` has on record for the outputs that it saw vary."""
        varying = [wrong for wrong in known.wrong if wrong.varies]
        outputs = {(_key(wrong.name), wrong.aspect) for wrong in varying}
        steady = [x for x in self.wrong if (_key(x.name), x.aspect) not in outputs]
        return replace(self, wrong=(*steady, *varying))

    def shown_as(self, redacted: Fingerprint) -> Fingerprint:
        """With the words of `redacted`, sealed so that they still compare as this one's do."""

        def sealed(text: str, shown: str) -> str:
            return text if text == shown else f"{shown} #{_key(text)}"

        wrong = tuple(
            replace(own, name=sealed(own.name, shown.name), text=sealed(own.text, shown.text))
            for own, shown in zip(self.wrong, redacted.wrong, strict=True)
        )
        cause, details = sealed(self.cause, redacted.cause), sealed(self.details, redacted.details)
        return replace(self, cause=cause, details=details, wrong=wrong)

    def _heading(self) -> tuple[object, ...]:
        return self.kind, self.stage, _key(self.cause), _key(self.details), self.run, self.call

    def _by_key(self) -> dict[Key, Wrong]:
        found, repeats = {}, Counter[object]()
        for wrong in self.wrong:
            key = _key(wrong.name), wrong.aspect, wrong.call, wrong.run
            found[(*key, repeats[key])] = wrong
            repeats[key] += 1
        return found


def _key(text: str) -> str:
    seal = SEAL.search(text)
    return seal[1] if seal else hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _within_rounding(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    if not one or len(one) != len(other):
        return one == other
    distance = math.dist(one[1:], other[1:]) / math.sqrt(len(one[1:]) or 1)
    return distance <= math.hypot(one[0], other[0])
