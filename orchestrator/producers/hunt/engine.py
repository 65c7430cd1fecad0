"""Decide what each thread of a hunt does next: replay a bug, reduce a suspect, or search."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from orchestrator.producers.hunt.corpus import Bug, Suspect
from orchestrator.producers.hunt.findings import Findings
from orchestrator.producers.hunt.repeats import ERRORS, WRONG_VALUES
from orchestrator.producers.hunt.search import Search
from orchestrator.producers.hunt.state import Skipped, State

SURELY_NEW = 0.7  # the novelty from which a suspect is reduced at once
DOUBTFUL_SHARE = 0.45  # while reductions have had more of the time, doubtful suspects wait
REPLAY_SHARE = 0.15  # of the time, for bugs that the pipeline accepts
VARIED_SHARE, HIDING_SHARE = 0.2, 0.8  # of the packs: other options; known culprits disabled
MOST_FAULTS = 3  # of regress or the environment, before any program has passed
Work = Callable[[], None]


@dataclass
class Engine:
    state: State
    findings: Findings
    most_programs: int | None = None
    spent: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # seconds, by work
    busy: list[Suspect] = field(default_factory=list)
    pursued: Counter[str] = field(default_factory=Counter)  # by symptom, and by family
    drawn: int = 0
    skipped: str | None = None

    def __post_init__(self) -> None:
        corpus = self.state.corpus
        self.accepted = [bug for bug in corpus.bugs if self.findings.accepted(bug) is not None]
        self.unaccepted = [bug for bug in corpus.bugs if self.findings.accepted(bug) is None]
        for bug in self.accepted:
            self.state.repeats.learn(bug)

    @property
    def passed(self) -> int:
        return sum(tally.passed for tally in self.state.sampler.tallies.values())

    @property
    def is_red(self) -> bool:
        return any(result.blocking for result in list(self.findings.results.values()))

    @property
    def unexamined(self) -> int:
        """Failures, of this hunt or an earlier one, that have neither a result nor an excuse."""
        bugs = [x for x in self.state.corpus.bugs if x.cause not in self.findings.results]
        return len(self.state.unexamined()) + sum(self.findings.accepted(x) is None for x in bugs)

    def step(self) -> bool:
        """One piece of work. False if there is none left for this thread."""
        with self.state.lock:
            if (chosen := self._next()) is None:
                return False
            (kind, work), started = chosen, self.state.clock.elapsed
            try:
                work()
            except Skipped as skipped:
                self.skipped = str(skipped)
            self.spent[kind] += self.state.clock.elapsed - started
            return True

    def open_suspects(self) -> list[Suspect]:
        """Those that are no repeats, the most promising first."""
        state = self.state
        fresh: list[Suspect] = []
        for suspect in state.suspects:
            (state.set_aside if state.is_repeat(suspect) else fresh).append(suspect)
        state.counts["repeats"] += len(state.suspects) - len(fresh)
        state.suspects = sorted(fresh, key=self._priority, reverse=True)
        return state.suspects

    def _next(self) -> tuple[str, Work] | None:
        clock, total = self.state.clock, sum(self.spent.values())
        if self.skipped or self._is_broken():
            return None
        may_search = (clock.may_search() or not self.drawn) and self.drawn != self.most_programs
        # A hunt is not green while a failure is unexplained, so that goes on beyond the end.
        may_reduce = clock.may_reduce() or not (self.is_red or self.busy)
        if self.unaccepted and may_reduce:
            return "reducing", partial(self._replay, self.unaccepted.pop(0))
        suspect = next((x for x in self.open_suspects() if not self._must_wait(x)), None)
        if suspect and may_reduce:
            is_sure = self.state.repeats.novelty(suspect) >= SURELY_NEW or not self.is_red
            if is_sure or not may_search or self.spent["reducing"] < DOUBTFUL_SHARE * total:
                return "reducing", partial(self._pursue, suspect)
        has_room = self.spent["replaying"] <= REPLAY_SHARE * total or not may_search
        if self.accepted and has_room and (clock.left > 0 or not total):
            return "replaying", partial(self._replay, self.accepted.pop(0))
        if not may_search:
            return None
        return "searching", self._search

    def _search(self) -> None:
        state, random = self.state, self.state.sampler.random
        group = state.sampler.pack()
        if self.most_programs:
            group = group[: self.most_programs - self.drawn]
        self.drawn += len(group)
        variants = [x for x in state.target.variants if x not in state.broken_variants]
        is_varied = variants and self.passed and random.random() < VARIED_SHARE
        # Not always: a culprit that is switched off hides its other bugs too.
        hidden = [name for bug in state.repeats.bugs if bug.narrow for name in bug.culprit]
        disable = tuple(hidden) if random.random() < HIDING_SHARE else ()
        Search(state, random.choice(variants) if is_varied else "", disable).run(group)

    def _pursue(self, suspect: Suspect) -> None:
        self.state.suspects.remove(suspect)
        self.pursued.update([suspect.symptom, suspect.group[0].family])
        with self.state.examining(suspect):
            self.state.checkpoint()
            self._busy_with(suspect, partial(self.findings.pursue, suspect))

    def _replay(self, bug: Bug) -> None:
        """The bug stays in the corpus until its replay has ended."""
        self._busy_with(bug.example, partial(self.findings.replay, bug))

    def _busy_with(self, suspect: Suspect, work: Work) -> None:
        self.busy.append(suspect)
        try:
            work()
        finally:
            self.busy.remove(suspect)

    def _must_wait(self, suspect: Suspect) -> bool:
        """The reduction of its like is under way, and may explain it."""
        like = [x for x in self.busy if x.symptom == suspect.symptom]
        if like and (suspect.symptom.startswith(ERRORS) or not self.state.repeats.bugs):
            return True
        return any(x.group[0].family == suspect.group[0].family for x in like)

    def _priority(self, suspect: Suspect) -> float:
        """Wrong values come first. Packs, and what is like many earlier suspects, come last."""
        gain = 2 if suspect.symptom == WRONG_VALUES else 1 / (1 + self.pursued[suspect.symptom])
        cost = (1 + self.pursued[suspect.group[0].family] / 3) * len(suspect.group)
        return self.state.repeats.novelty(suspect) ** 2 * gain / cost

    def _is_broken(self) -> bool:
        faults = [x for x in self.findings.results.values() if x.kind == "infrastructure"]
        return bool(faults) and not self.passed and self.drawn >= MOST_FAULTS
