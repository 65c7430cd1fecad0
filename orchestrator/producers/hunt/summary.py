"""Say what a hunt tried, what it found, and what it left unchecked."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from orchestrator.producers.hunt.engine import Engine
from orchestrator.reports.text import counted, one_line
from orchestrator.results import Result, Results

SET_ASIDE = {
    "invalid": "raised in eager",
    "unsupported": "are not supported",
    "repeats": "failed like a cause that was already found, and were set aside",
    "unconfirmed": "failed once, and not again on the backend as the pipeline has it",
}


def conclude(engine: Engine, results: Results, stream: str, blocking: bool) -> None:
    left = engine.unexamined
    results.results += [*engine.findings.results.values(), *_passes(engine, stream)]
    results.notes += _notes(engine, stream)
    objections = results.problems if blocking else results.notes
    if left:
        text = f"{counted(left, 'failing program')} could not be examined in time"
        (results.notes if engine.is_red else objections).append(f"{text}; the corpus has them")
    if not engine.passed and not any(result.blocking for result in results.results):
        refusal = next((text for text, _ in engine.state.refusals.most_common(1)), None)
        why = one_line(engine.skipped or refusal or "none ended in time, or all have known bugs")
        objections.append(f"the hunt could pass no program: {why}")
    elif engine.skipped:
        objections.append(f"the hunt could not go on: {one_line(engine.skipped)}")


def progress(engine: Engine) -> str:
    causes, left = len(engine.findings.results), max(0, engine.state.clock.left)
    return f"{counted(engine.drawn, 'program')}, {counted(causes, 'cause')}, {left:.0f} s left"


def log(engine: Engine, seed: int) -> dict[str, Any]:
    state = engine.state
    return {
        "seed": seed,
        "counts": +state.counts,
        "seconds": {kind: round(seconds, 1) for kind, seconds in engine.spent.items()},
        "families": {name: asdict(tally) for name, tally in state.sampler.tallies.items()},
        "refusals": dict(state.refusals.most_common(20)),
    }


def _passes(engine: Engine, stream: str) -> Iterator[Result]:
    """One result for all the programs of a family that passed."""
    for family, tally in sorted(engine.state.sampler.tallies.items()):
        if tally.passed:
            test = engine.state.target.named(f"{family}-seed{stream}")
            yield Result(
                **{key: getattr(test, key) for key in ("id", "suite", "case", "backend")},
                environment=test.environment,
                optional=True,
                outcome="passed",
                blocking=False,
                seconds=round(tally.seconds, 3),
                metrics={"programs": tally.passed},
                notes=[f"{tally.passed} of its {counted(tally.programs, 'program')} passed"],
            )


def _notes(engine: Engine, stream: str) -> Iterator[str]:
    counts = engine.state.counts
    tried = sum(tally.programs for tally in engine.state.sampler.tallies.values())
    fates = [f"{engine.passed} passed"]
    fates += [f"{counts[key]} {text}" for key, text in SET_ASIDE.items() if counts[key]]
    whole = f"{counted(tried, 'program')} in {counted(counts['compiles'], 'compile')}"
    yield f"seed {stream}: {whole}: {'; '.join(fates)}"
    if counts["gone"]:
        yield f"{counted(counts['gone'], 'bug')} of earlier hunts no longer showed"
