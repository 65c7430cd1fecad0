"""Ask for other runs of the reference until each suspect value is explained, or is not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from orchestrator.worker.judge.elements import distance
from orchestrator.worker.judge.observe import Observation
from orchestrator.worker.judge.suspect import Suspect, as_tensor

Run = list[Observation]
Key = tuple[int, str, str]  # call, aspect and name
STRUCTURE = "structure", "output"
MOST_SAMPLES = 32


class Oracle:
    """Other runs of the reference, which may explain a difference. This one explains none."""

    sees_operators = False  # else `rounded` moves only what goes in
    lossy: Any = None  # makes, of a model, one that is as far off as its compiler may be on purpose
    changes_state = False

    def rounded(self) -> Iterator[Run]:
        """A run as it is, and then runs with other roundings."""
        return iter(())

    def in_float64(self) -> Run | None:
        return None

    def one_step_off(self) -> list[Run]:
        """Runs of a quantized graph."""
        return []

    def initial_parameters(self) -> dict[str, torch.Tensor]:
        """By their names in an observation."""
        return {}

    def unsteady(self, keys: list[Key]) -> list[Key]:
        """Those that come out otherwise each time, as the reading of a clock does."""
        return []

    def drawn(self) -> Iterator[Run]:
        """Runs of a random model under other seeds."""
        return iter(())


def value_at(run: Run, key: Key) -> Any:
    seen = run[key[0]]
    return seen.structure if key[1:] == STRUCTURE else as_tensor(seen.of(key[1]).get(key[2]))


def weigh(suspects: list[Suspect], oracle: Oracle) -> None:
    """The cheapest evidence comes first, and none is fetched once nothing is wrong."""
    for gather in (_steps, _roundings, _float64):
        if suspects := [x for x in suspects if x.wrong().any()]:
            gather(suspects, oracle)


def _steps(suspects: list[Suspect], oracle: Oracle) -> None:
    runs = oracle.one_step_off()
    for suspect in (x for x in suspects if runs and (oracle.lossy or not x.is_exact)):
        moves = [distance(value_at(run, suspect.key), suspect.expected) for run in runs]
        if (step := torch.stack(moves).nan_to_num(0, 0).amax(0)).any():
            suspect.count_steps(step)


def _roundings(suspects: list[Suspect], oracle: Oracle) -> None:
    unsettled = [x for x in suspects if not x.is_stated]
    for count, run in enumerate(oracle.rounded() if unsettled else ()):
        for suspect in unsettled:
            (suspect.add_sample if count else suspect.start_sampling)(run[suspect.call])
        unsettled = [x for x in unsettled if not (count and x.is_settled())]
        if not unsettled or count == MOST_SAMPLES:
            return


def _float64(suspects: list[Suspect], oracle: Oracle) -> None:
    # A stated qtol is meant to the step.
    suspects = [x for x in suspects if x.step is None or x.tolerance.qtol is None]
    if precise := suspects and oracle.in_float64():
        for x in suspects:
            x.ask_float64(value_at(precise, x.key), x.noise is None or not oracle.sees_operators)
