"""Learn what each found bug needs: to keep clear of it, and to know it without a reduction."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from orchestrator.generate.cases import case_text
from orchestrator.generate.features import name_of, of_kind, operators_in
from orchestrator.model.mismatch import ON_EAGER_STREAM
from orchestrator.model.operator_names import short_operator
from orchestrator.model.reports import Signature
from orchestrator.model.reproducers import Reproducer
from orchestrator.producers.hunt.corpus import Bug, Suspect

WRONG = "compute "
WRONG_VALUES = f"{WRONG}values"
FAULT = "infrastructure "
ERRORS = ("compile ", "run ", FAULT)  # their messages tell one cause from another
REPEAT = 0.25  # a failure that is less likely than this to be new is not reduced
NEAR_MISS = 0.45  # the most for a failure with a bug's operators, in other dtypes
LEAST_CHANCE = 0.05
MOST_SEEN = 4000


def symptom_of(signature: Signature) -> str:
    if signature.kind == "compute":
        return symptom_of_mismatch(signature.cause)
    return f"{signature.kind} at {signature.stage}: {signature.cause}"


def symptom_of_mismatch(aspect: str) -> str:
    """One wrong value may show in an output, an input or a buffer."""
    aspect = aspect.removesuffix(ON_EAGER_STREAM)
    return WRONG_VALUES if aspect in ("mutation", "buffers") else WRONG + aspect


def needs_of(suspect: Suspect, record: Reproducer | None) -> frozenset[str]:
    """Those of its features that are left in the reduced graph."""
    features = suspect.features
    if record is None or not record.operators:
        return features
    left = {short_operator(target).strip("_").lower() for target in record.operators}
    # The reducer says from which lines of the case the operators that are left came.
    lines = case_text(suspect.group).splitlines()
    numbers = [place.rpartition(":")[2] for place in record.source]
    sources = [lines[int(n) - 1] for n in numbers if n.isdecimal() and int(n) <= len(lines)]
    written = features & frozenset().union(*map(operators_in, sources)) or of_kind("op", features)
    needs = {x for x in written if name_of(x) in left}
    if left - set(map(name_of, needs)):
        # An operator with another name in the source, such as a subscript, could be any of them.
        needs = (needs or set(written)) | of_kind("family", features)
    made = (node for node in record.graph if node.role != "operator" or ".to." in node.label)
    # The reducer turns a dtype into float32 wherever the bug allows, so only the others count.
    dtypes = {f"dtype:{node.type.partition('[')[0]}" for node in made} - {"dtype:float32"}
    return frozenset(needs | (dtypes & features))


class Repeats:
    """Needs are only a guess, so each is held against the programs that have run."""

    def __init__(self) -> None:
        self.bugs: list[Bug] = []
        self.seen: deque[tuple[frozenset[str], str | None]] = deque(maxlen=MOST_SEEN)
        self.rates: dict[tuple[frozenset[str], str], tuple[float, float]] = {}

    def saw(self, features: frozenset[str], symptom: str | None) -> None:
        self.seen.append((features, symptom))
        self.rates = {key: x for key, x in self.rates.items() if not key[0] <= features}

    def chance(self, features: frozenset[str]) -> float:
        """With which to try such a program. It is low if most of its like show a known bug."""
        shares = [self._rates(needs, bug)[0] for bug, needs in self._needs() if needs <= features]
        return max(LEAST_CHANCE, (1 - max(shares, default=0)) ** 3)

    def novelty(self, suspect: Suspect) -> float:
        """Roughly the chance that its cause is none of those known."""
        if suspect.symptom.startswith(ERRORS):
            return float(not self.knows(suspect.symptom))
        novelty, features = 1.0, suspect.features
        for bug, needs in self._needs():
            if bug.example.symptom != suspect.symptom:
                continue
            ops = of_kind("op", needs)
            if needs <= features:
                # It may be another bug as often as the symptom shows without these needs.
                with_needs, without = self._rates(needs, bug)
                novelty = min(novelty, without / with_needs)
            elif ops and ops <= features:
                novelty = min(novelty, NEAR_MISS)
            else:
                novelty = min(novelty, 1 - (1 - NEAR_MISS) * len(needs & features) / len(needs))
        return novelty

    def knows(self, symptom: str) -> bool:
        return any(bug.example.symptom == symptom for bug in self.bugs)

    def explains(self, features: frozenset[str], symptom: str) -> bool:
        return any(x <= features and bug.example.symptom == symptom for bug, x in self._needs())

    def _needs(self) -> Iterator[tuple[Bug, frozenset[str]]]:
        return ((bug, needs) for bug in self.bugs for needs in bug.needs if needs)

    def _rates(self, needs: frozenset[str], bug: Bug) -> tuple[float, float]:
        """How often its symptom shows in programs with these needs, and in the unexplained rest."""
        symptom = bug.example.symptom
        if (needs, symptom) not in self.rates:
            shows = [seen == symptom for features, seen in self.seen if needs <= features]
            unexplained = sum(x == symptom and not self.explains(f, symptom) for f, x in self.seen)
            rest = len(self.seen) - len(shows)
            self.rates[needs, symptom] = (
                (sum(shows) + 1) / (len(shows) + 2),
                unexplained / (rest + 1),
            )
        return self.rates[needs, symptom]

    def forget(self, bug: Bug) -> None:
        self.rates.clear()
        self.bugs = [x for x in self.bugs if x is not bug]

    def learn(self, bug: Bug) -> None:
        """If its cause is known, that has these needs too from now on."""
        self.rates.clear()
        known = next((x for x in self.bugs if x.cause == bug.cause), None)
        if known is None:
            self.bugs.append(bug)
        else:
            known.needs += [needs for needs in bug.needs if needs not in known.needs]
