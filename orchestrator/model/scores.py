"""The rounds of a race so far: what they say, and whether another is needed."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.model import intervals
from orchestrator.model.measures import Change, Contest, Measure, Overrun
from orchestrator.model.overruns import held

# By figure, the seconds of "compiled", its "yardstick" and perhaps its "rival".
Round = dict[str, dict[str, float]]
MOST_PROBE_ROUNDS = 3
NARROW_ENOUGH = 0.05


@dataclass
class Scores:
    contests: Sequence[Contest]
    is_probe: bool = False
    rounds: list[Round] = field(default_factory=list)

    def is_final(self, out_of_time: bool = False) -> bool:
        count = len(self.rounds)
        if self.is_probe:
            return count >= MOST_PROBE_ROUNDS or (count > 0 and self.is_decided())
        if count >= intervals.LOOKS[-1] or (out_of_time and count >= intervals.LOOKS[0]):
            return True
        return count in intervals.LOOKS and self.is_decided() and self._makes_a_baseline()

    def measures(self) -> dict[str, Measure]:
        found = {name: self._interval(self._seconds(name, "compiled")) for name in self.rounds[0]}
        if "latency" in found:
            found["speedup"] = intervals.inverse(self._ratio("latency", "yardstick"))
        if "compile_seconds" in found:
            found["compile_cost"] = self._ratio("compile_seconds", "yardstick")
        return found

    def changes(self) -> dict[Contest, Change]:
        return {x: self._change(x) for x in self.contests if not x.recorded_only}

    def overruns(self) -> list[Overrun]:
        found = []
        for contest, change in self.changes().items():
            if change.verdict == "over":
                yardstick = statistics.geometric_mean(self._seconds(contest.name, "yardstick"))
                most = contest.budget * change.before / yardstick
                found.append(Overrun(contest.key, change, most))
        return found

    def _change(self, contest: Contest) -> Change:
        growth = self._ratio(contest.name, "rival" if contest.has_rival else "yardstick")
        if contest.anchor:
            growth = intervals.quotient(growth, contest.anchor)
        after = statistics.geometric_mean(self._seconds(contest.name, "compiled"))
        before = after / growth.value
        change = Change(contest.name, contest.against, before, after, growth, anchor=contest.anchor)
        return held(change, contest.budget)

    def is_decided(self) -> bool:
        return all(change.verdict != "undecided" for change in self.changes().values())

    def _makes_a_baseline(self) -> bool:
        """A later run can decide nothing against an interval that takes up all of its budget."""
        return bool(self.overruns()) or all(
            intervals.width_of(self._ratio(x.name, "yardstick"))
            <= max(NARROW_ENOUGH, math.log(x.budget) / 2)
            for x in self.contests
            if x.anchor or x.recorded_only
        )

    def _ratio(self, name: str, other: str) -> Measure:
        return self._interval([x[name]["compiled"] / x[name][other] for x in self.rounds])

    def _seconds(self, name: str, side: str) -> list[float]:
        return [times[name][side] for times in self.rounds]

    def _interval(self, samples: list[float]) -> Measure:
        return intervals.rough(samples) if self.is_probe else intervals.interval(samples)
