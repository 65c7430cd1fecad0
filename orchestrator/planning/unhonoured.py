"""Find the keys that a test would ignore. A gate that ignores a key is green for nothing."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.shared.measures import Budgets, Limits
from orchestrator.shared.protocol import Checks, Trial

# These only say how to run. On a backend that cases use too, they are meant for those.
SHAREABLE = {"options", "dynamic", "torch_backend", "disable", "runs", "training", "autocast"}


def unhonoured(trial: Trial, of_backend: Trial | None = None) -> Iterator[str]:
    """`of_backend` has the backend's own settings, if it also serves cases that honour them."""
    kind, backend = trial.case.kind, trial.backend
    stated = _stated(trial)
    excused = _stated(of_backend) if of_backend else {}
    for key in kind.ignored_keys:
        if stated[key] and not (key in SHAREABLE and stated[key] == excused.get(key)):
            name = ", ".join(stated[key]) if key == "stages" else key
            yield f"{kind.title} cannot honour {name}"
    checks = _checks(trial)
    if backend.compiler != "inductor" and any(x.max_graph_breaks is not None for x in checks):
        yield "max_graph_breaks counts the breaks of torch.compile, and this backend exports"


def _stated(trial: Trial) -> dict[str, list[str]]:
    backend, blank = trial.backend, Checks()
    values = {
        "limits": trial.limits != Limits(),
        "budgets": trial.budgets != Budgets(),
        "runs": trial.runs > 1 and trial.runs,
        "dynamic": backend.dynamic is not None and repr(backend.dynamic),
        **{key: getattr(trial, key) for key in ("training", "raises", "autocast")},
        **{
            key: getattr(backend, key)
            for key in ("reference", "options", "disable", "fullgraph", "torch_backend")
        },
    }
    checks = {key for x in _checks(trial) for key in vars(x) if vars(x)[key] != vars(blank)[key]}
    return {key: [repr(x)] if x else [] for key, x in values.items()} | {"stages": sorted(checks)}


def _checks(trial: Trial) -> list[Checks]:
    return [*(stage.checks for stage in trial.backend.stages), *trial.backend.checks.values()]
