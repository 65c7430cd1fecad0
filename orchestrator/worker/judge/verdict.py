"""Word the mismatches of a trial as one failure."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from orchestrator.model.mismatch import FIRST_KERNEL_RUN, ON_EAGER_STREAM, Mismatch
from orchestrator.model.reports import Failure, Signature
from orchestrator.worker.failures import Failed
from orchestrator.worker.portable.unseen import (
    MOVED,
    MOVED_AND_SIGNED,
    RESIZED,
    SIGNED,
    UNSEEN_RUNS,
)

MOST_NAMED, MOST_DETAILED = 3, 50
# Differences that some programs can live with, by the promise that holds a compiler to them.
ALONE = {"strides": "strides differ", "state": "the state differs", "types": "types differ"}
VARIED = {
    RESIZED: "at other sizes, ",
    SIGNED: "with inputs of both signs, ",
    MOVED: "with its constant weights moved, ",
    MOVED_AND_SIGNED: "with its constant weights moved and inputs of both signs, ",
}


def wrong_result(found: Sequence[Mismatch], outputs: list[str], in_sequence: bool) -> Failed:
    """`outputs` names those of the call in which the first was found."""
    first = found[0]
    message = f"{_where(first, in_sequence)}{first.name}: {first.text}"
    named = dict.fromkeys(f"{x.name} ({x.aspect})" for x in found)
    if others := list(named)[1:]:
        message += f"; also wrong: {some_of(others)}"
    aspect, *more = {x.aspect.removesuffix(ON_EAGER_STREAM) for x in found}
    if aspect in ALONE and not more:
        message += f"; only {ALONE[aspect]}: promises = {{ {aspect} = false }} turns this check off"
    message += f"; {first.rounds.told}" if first.rounds else ""
    details = (f"{_where(x, in_sequence)}{x.name}: {x.text}" for x in found[1:MOST_DETAILED])
    failure = Failure(Signature("compute", "run", first.aspect), message, "\n".join(details))
    output = outputs.index(first.name) if first.name in outputs else None
    return Failed(replace(failure, output=output, mismatches=tuple(found), rounds=first.rounds))


def some_of(names: Collection[str]) -> str:
    named = ", ".join(list(names)[:MOST_NAMED])
    return f"{named} and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else named


def _where(mismatch: Mismatch, in_sequence: bool) -> str:
    if mismatch.run <= FIRST_KERNEL_RUN:
        return mismatch.when
    if mismatch.run in UNSEEN_RUNS:
        return "on a second input, "
    run = VARIED.get(mismatch.run) or (f"run {mismatch.run}, " if mismatch.run else "")
    return f"{run}call {mismatch.call}, " if in_sequence else run
