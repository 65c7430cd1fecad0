"""What a pass does not prove, told from the reference alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from orchestrator.worker.judge.elements import is_alike, is_exact
from orchestrator.worker.judge.leaves import Opaque
from orchestrator.worker.judge.oracle import Run
from orchestrator.worker.judge.suspect import as_tensor

NO_VALUES = "objects without values"


def blind_spots(run: Run, works_in_place: bool = False) -> Iterator[str]:
    if not (run := [seen for seen in run if not seen.raised]):
        return
    if not any(seen.outputs for seen in run):
        yield "the reference returns nothing, so no output was compared"
    by_reason: dict[str, list[str]] = {}
    for name in run[0].outputs:
        reasons = {_emptiness(seen.outputs.get(name)) for seen in run}
        if len(reasons) == 1 and (reason := reasons.pop()):
            by_reason.setdefault(reason, []).append(name)
    if works_in_place:
        by_reason.pop("None", None)
    for reason, names in by_reason.items():
        proof = "could be compared by type alone"
        if reason != NO_VALUES:
            proof = f"{reason} in the reference, which proves little"
        yield f"{proof}: {', '.join(names)}"
    gradients = [x for seen in run for x in seen.of("gradients").values()]
    trains = any(torch.is_tensor(x) for seen in run for x in seen.of("parameters").values())
    if "gradients" in run[0].records and not (trains or any(x.any() for x in gradients)):
        yield "the reference has no gradient other than zero, which proves little"


def proves_nothing(run: Run) -> str | None:
    """Why any compiler would pass on these outputs and gradients. None if one could fail."""
    if any(seen.raised or any(x.any() for x in seen.of("gradients").values()) for seen in run):
        return None
    values = [as_tensor(x) for seen in run for x in seen.outputs.values()]
    # A class, a count or a truth may well be zero in a few runs.
    if any(torch.is_tensor(x) and is_exact(x.dtype) and x.numel() for x in values):
        return None
    reasons = dict.fromkeys(map(_emptiness, values))
    return None if None in reasons else " or ".join(map(str, reasons)) or "nothing"


def about_random(name: str, changes_form: bool) -> str:
    if changes_form:
        return f"{name} has a random shape, so it was not compared"
    return f"{name} is random and the compiler draws otherwise, so only its statistics were judged"


def differ(run: Run) -> bool:
    """Whether the last call gives a plainly other result than the first."""
    first, last = ({**seen.outputs, **seen.of("mutation")} for seen in (run[0], run[-1]))
    return not all(is_alike(as_tensor(x), as_tensor(last.get(k)), 2) for k, x in first.items())


def has_new_nan(run: Run) -> bool:
    def has_nan(outputs: dict[str, Any]) -> bool:
        return any(
            torch.is_tensor(x) and not x.is_meta and (x != x).any() for x in outputs.values()
        )

    return has_nan(run[-1].outputs) and not has_nan(run[0].outputs)


def _emptiness(value: Any) -> str | None:
    if isinstance(value, Opaque) or (torch.is_tensor(value) and value.is_meta):
        return NO_VALUES
    if value is None:
        return "None"
    if not torch.is_tensor(value := as_tensor(value)):
        return None
    if value.numel() == 0:
        return "empty"
    for name, found in (("NaN", value != value), ("zero", value == 0)):
        if found.all():
            return f"all {name}"
    return None
