"""Hold a figure to its budget, and word what broke. Host and worker both do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.model.measures import Change, Measure, Overrun
from orchestrator.model.reports import BUDGETS, Failure, Signature

BASELINE = "baseline"
FIGURES = ("bytes", "memory", "sqnr")
TIMES = ("latency", "compile_seconds")
MIN_SPEEDUP = "limits.min_speedup"


def figure_change(name: str, before: Measure, after: Measure, against: str | None) -> Change:
    """`against` is None for the baseline."""
    old, new = before.value, after.value
    growth = Measure(old - new if name == "sqnr" else max(new, 1) / max(old, 1))
    return Change(name, against or BASELINE, old, new, growth, anchor=None if against else before)


def held(change: Change, budget: float) -> Change:
    low, high = ends(change.growth)
    if low > budget:
        return replace(change, budget=budget, verdict="over")
    return replace(change, budget=budget, verdict="within" if high <= budget else "undecided")


def ends(found: Measure) -> tuple[float, float]:
    return found.low or found.value, found.high or found.value


def failure_of(overruns: Sequence[Overrun]) -> Failure | None:
    """A slowdown comes first, since only that can be reduced."""
    if not overruns:
        return None
    first, *others = sorted(overruns, key=lambda x: (x.change.name != "latency", x.key))
    return Failure(
        Signature("check", BUDGETS, first.key),
        "; ".join(told(x.key, x.change) for x in (first, *others)),
        reducible=first.change.name == "latency",
        overruns=(first, *others),
    )


def unchecked(key: str, reason: str) -> Failure:
    """The pipeline asks for what this test cannot give."""
    message = f"{key} cannot be checked: {reason}"
    return Failure(Signature("parse", BUDGETS, f"{key} cannot be checked"), message)


def undecided(changes: Mapping[str, Change], advice: str) -> Failure | None:
    """`changes` are by key. A time that may be over its budget is no pass."""
    unsure = {key: change for key, change in changes.items() if change.verdict == "undecided"}
    if not unsure:
        return None
    said = [f"{key} could not be decided: {told(key, change)}" for key, change in unsure.items()]
    signature = Signature("check", BUDGETS, f"{min(unsure)} could not be decided")
    return Failure(signature, f"{'; '.join(said)}. {advice}", reducible=False)


def told(key: str, change: Change) -> str:
    budget = change.budget or 0
    return f"{key} is {1 / budget if key == MIN_SPEEDUP else budget:g}, and {_found(key, change)}"


def amount(name: str, value: float) -> str:
    if name not in TIMES:
        return f"{value:.1f} dB" if name == "sqnr" else f"{value:,.0f} bytes"
    if value < 1e-3:
        return f"{value * 1e6:.0f} us"
    return f"{value * 1e3:.3g} ms" if value < 1 else f"{value:.3g} s"


def _found(key: str, change: Change) -> str:
    name, growth = change.name, change.growth
    other = "the baseline" if change.anchor else change.against
    figures = f"{amount(name, change.after)} against {amount(name, change.before)}"
    if key == MIN_SPEEDUP:
        low, high = ends(growth)
        speedup = _times(Measure(1 / growth.value, 1 / high, 1 / low))
        return f"the speedup over eager is {speedup}: {figures}"
    if name == "sqnr":
        return f"{growth.value:.1f} dB were lost to {other}: {figures}"
    if change.anchor and name in TIMES:
        figures += " at this machine's speed"
    return f"it grew {_times(growth)} over {other}: {figures}"


def _times(ratio: Measure) -> str:
    def short(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    low, high = ends(ratio)
    return f"{short(ratio.value)}x" + (f" ({short(low)} to {short(high)})" if ratio.low else "")
