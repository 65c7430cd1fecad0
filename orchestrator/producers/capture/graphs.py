"""The recorded calls of one graph, and the trials that judge them."""

from __future__ import annotations

import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.recording import BEFORE, CASE, RecordedCall
from orchestrator.model.trials import CaseRef, Stage, Trial
from orchestrator.producers.capture.command import Recording
from orchestrator.spec.cases import printable
from orchestrator.spec.stages import OTHER_TORCH_BACKEND

MOST_EARLIER_CALLS = 12
HISTORY = """

def get_calls():
    for name in {names}:
        yield saved(name)["inputs"]
"""


@dataclass(frozen=True)
class Graph:
    folders: list[Path]
    recording: Recording

    @property
    def first(self) -> RecordedCall:
        return self.recording.calls[self.folders[0]]

    def as_seen(self, trial: Trial, folder: Path) -> Trial:
        backend = replace(trial.backend, device=self.recording.calls[folder].device)
        return replace(trial, case=CaseRef("command", str(folder)), backend=backend)

    def again(self, trial: Trial, folder: Path) -> Trial:
        """The call as an ordinary case, compiled as the program compiled it."""
        call = self.recording.calls[folder]
        stages = (OTHER_TORCH_BACKEND if call.backend else BUILT_IN["inductor"]).stages
        backend = replace(
            trial.backend,
            reference=None,
            checks={},
            stages=tuple(map(Stage, stages)),
            torch_backend=call.backend,
            options=call.options,
            fullgraph=call.fullgraph,
            dynamic=call.dynamic,
            device=call.device,
            promises=trial.backend.promises | ({} if call.grad_enabled else {"gradients": False}),
        )
        return replace(
            trial,
            case=CaseRef("python", str(folder / CASE)),
            backend=backend,
            training=call.grad_enabled,
            autocast=call.autocast,
            unseen_inputs=False,
            varied_runs=False,
            runs=1,
            raises=False,
        )

    def with_history(self, folder: Path) -> Path | None:
        """A case of the calls up to this one, for a bug that needs a recompile or a state."""
        calls = self.recording.calls
        form = calls[folder].series, calls[folder].form
        alike = [x for x, y in calls.items() if (y.series, y.form) == form and not y.obstacle]
        *earlier, last = alike[: alike.index(folder) + 1]
        if not earlier:
            return None
        first, *later = [*earlier[:MOST_EARLIER_CALLS], last]
        home = folder.with_name(f"{folder.name}-history")
        shutil.copytree(first, home, copy_function=os.link)
        names = [f"call_{number}.pt" for number in range(1, len(later) + 1)]
        for source, name in zip(later, names, strict=True):
            os.link(source / BEFORE, home / name)
        (home / CASE).unlink()
        text = (first / CASE).read_text("utf-8") + HISTORY.format(names=[BEFORE, *names])
        (home / CASE).write_text(text, encoding="utf-8")
        return home


def graphs_in(recording: Recording) -> Iterator[tuple[str, Graph]]:
    """Each with its name. Namesakes are numbered in the order of their first calls."""
    groups: dict[str, list[Path]] = defaultdict(list)
    for folder, call in recording.calls.items():
        groups[call.graph].append(folder)
    seen: Counter[str] = Counter()
    for graph in (Graph(folders, recording) for folders in groups.values()):
        seen[name := printable(graph.first.name)] += 1
        yield f"{name}#{seen[name]}" if seen[name] > 1 else name, graph


def shown(place: str, root: Path) -> str:
    """A file, or file:line, from the project's folder if it lies there."""
    return place.removeprefix(f"{root}{os.sep}").removeprefix(f"{root.resolve()}{os.sep}")
