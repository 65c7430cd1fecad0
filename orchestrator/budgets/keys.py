"""What a test's budgets ask for: which figures, which races, and against whom."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from orchestrator.model import intervals
from orchestrator.model.measures import Contest, Measure
from orchestrator.model.overruns import BASELINE, FIGURES, MIN_SPEEDUP, TIMES
from orchestrator.model.tests import Test
from orchestrator.spec.pipeline import Pipeline
from orchestrator.spec.trials import with_case

PLANTED_BUDGET = 1.2  # for a planted slowdown in a test that has no budget of its own


def stated_keys(test: Test) -> dict[str, str]:
    """By the name of its measure. The backend that others are held to has no budgets itself."""
    budgets, keys = test.trial.budgets, {}
    if budgets.against != test.backend:
        names = (name for name in (*FIGURES, *TIMES) if getattr(budgets, name) is not None)
        keys = {name: f"budgets.{name}" for name in names}
    return keys | ({"speedup": MIN_SPEEDUP} if test.trial.limits.min_speedup else {})


def is_cacheable(test: Test) -> bool:
    """Not a time, nor what depends on another backend, which its key knows nothing of."""
    names = stated_keys(test).keys()
    return not (names - set(FIGURES) or (names and test.trial.budgets.against))


def rival_of(pipeline: Pipeline, test: Test) -> Test | None:
    name = test.trial.budgets.against
    if name is None or name == test.backend:
        return None
    other = replace(test, backend=name, environment=pipeline.environment_of(name))
    other = with_case(pipeline, other, test.case, test.trial.case)
    # With these budgets it measures the same things, and with no anchors it is held to none.
    return other.with_trial(budgets=test.trial.budgets, job=test.trial.job)


def comparable(measures: Mapping[str, Measure]) -> dict[str, Measure]:
    """What holds on another machine too: each time as a ratio to its yardstick."""
    found = {name: measures[name] for name in FIGURES if name in measures}
    if "speedup" in measures and measures["speedup"].value > 0:
        found["latency"] = intervals.inverse(measures["speedup"])
    if "compile_cost" in measures and measures["compile_cost"].value > 0:
        found["compile_seconds"] = measures["compile_cost"]
    return found


def anchored(test: Test, measures: Mapping[str, Measure]) -> Test:
    """With the baseline's figures in its trial, and so in its key in the cache."""
    if test.trial.budgets.against or not (keys := stated_keys(test)):
        return test
    return test.with_trial(anchors={k: x for k, x in comparable(measures).items() if k in keys})


def contests_of(test: Test, rival: Test | None) -> tuple[Contest, ...]:
    keys, trial, contests = stated_keys(test), test.trial, []
    for name in (name for name in TIMES if name in keys):
        contest = Contest(keys[name], name, BASELINE, getattr(trial.budgets, name))
        if rival:
            contests.append(replace(contest, against=rival.backend, has_rival=True))
        else:
            anchor = trial.anchors.get(name)
            contests.append(replace(contest, anchor=anchor, recorded_only=anchor is None))
    if least := trial.limits.min_speedup:
        contests.append(Contest(MIN_SPEEDUP, "latency", "eager", 1 / least))
    return tuple(contests)


def planted_contest(test: Test) -> Contest:
    budget = test.trial.budgets.latency or PLANTED_BUDGET
    return Contest("budgets.latency", "latency", test.backend, budget, has_rival=True)
