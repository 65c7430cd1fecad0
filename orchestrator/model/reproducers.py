"""What a reduction says of each script that it leaves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from orchestrator.model.blame import Blame
from orchestrator.model.reports import Failure

INTERMITTENT_TRIES = 6  # of a probe or a script, for a failure that comes and goes


@dataclass(frozen=True)
class Node:
    """One box of a graph's picture."""

    name: str
    label: str
    role: Literal["input", "weight", "operator", "output"]
    type: str = ""
    inputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reproducer:
    """A folder with a repro.py. Without operators, it runs the original case."""

    failure: Failure
    stage: str | None  # the first stage at fault
    identity: str  # all that tells this bug from another. Empty if no graph was cut
    evidence: str  # a regular expression that the script's output matches when it shows the bug
    constants: str = ""  # what the bug needs of its numbers, which released ids do not hold
    ops_before: int | None = None
    operators: tuple[str, ...] | None = None
    input_elements: int | None = None
    condition: str = ""  # of a kernel: what its input must be like to show the bug
    source: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    graph: tuple[Node, ...] = ()
    is_plain_graph: bool = False  # its script has none of the case's code
    minimal: bool = False
    searched: bool = False  # False if no reduction was asked for
    finished: bool = False  # the search ended by itself, and not by its budget
    intermittent: bool = False
    blame: Blame | None = None
    probes: int = 0
    seconds: float = 0.0
    notes: tuple[str, ...] = ()
    reads_data: bool = False  # the original case does, so its stages may show real values
    private: tuple[str, ...] = ()  # the files of its folder that hold the user's own data
