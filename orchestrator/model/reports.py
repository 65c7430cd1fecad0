"""What a worker says happened in one run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from orchestrator.model.blame import Part
from orchestrator.model.health import Health, counted_kinds
from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.model.measures import (
    Change,
    LayerError,
    Measure,
    Overrun,
)
from orchestrator.model.mismatch import Mismatch, Rounds
from orchestrator.model.trials import Variation

Kind = Literal[
    "parse",
    "unsupported",
    "compile",
    "check",
    "run",
    "compute",
    "crash",
    "timeout",
    "infrastructure",
]
ERRORS = ("parse", "infrastructure")  # of the case or of regress, and never the compiler's
EVALUATE = "evaluate"  # the stage at which a compiled model is held against the float one
BUDGETS = "budgets"  # the stage at which it is timed, and its figures are held to their budgets


@dataclass(frozen=True)
class Signature:
    """What a failure keeps as it is reduced. `cause` is a normalised message, signal or aspect."""

    kind: Kind
    stage: str | None
    cause: str


@dataclass(frozen=True)
class Statistics:
    """How one output differs from the reference. Figures cover the finite elements."""

    output: str
    elements: int
    differing: int
    max_error: float
    mean_error: float
    mean_deviation: float
    l2_norm: float
    sqnr: float | None  # decibels; None when there is no noise or no signal
    first_index: tuple[int, ...] | None = None
    expected: str | None = None
    actual: str | None = None


@dataclass(frozen=True)
class Failure:
    signature: Signature
    message: str
    traceback: str = ""
    exception: str | None = None  # its class name
    run: int = 0
    call: int = 0
    output: int | None = None  # position among the flattened outputs
    mismatches: tuple[Mismatch, ...] = ()  # all of a wrong result; the message tells of the first
    listed: str = ""  # the operators and items that its exception names after the first line
    reducible: bool = True  # False if something is missing, as it would be from any smaller graph
    overruns: tuple[Overrun, ...] = ()  # the broken budgets
    in_case: bool = False  # it came while the case was loaded or run in eager, before any compiler
    rounds: Rounds | None = None  # its run and call are then the last of a round
    origin: str = ""  # where it was raised. It moves between releases, so nothing is compared by it

    @property
    def is_of_evaluation(self) -> bool:
        """It shows only on the case's whole evaluation, against the float model."""
        return self.signature.stage == EVALUATE or self.signature.cause == "budgets.sqnr"

    @property
    def is_of_budgets(self) -> bool:
        return self.signature.stage == BUDGETS

    @property
    def is_of_health(self) -> bool:
        """Its events say where it is, so it needs no second run and no reduction."""
        return self.kind == "check" and bool(counted_kinds(self.signature.cause))

    @property
    def is_undecided(self) -> bool:
        """A budget that was neither kept nor broken. There is no bug to reduce."""
        return self.is_of_budgets and self.kind == "check" and not self.overruns

    @property
    def told(self) -> str:
        return f"{self.message} ({self.origin})" if self.origin else self.message

    @property
    def kind(self) -> Kind:
        return self.signature.kind


@dataclass(frozen=True)
class Origin:
    """Where in the model a node of a graph comes from."""

    lines: tuple[tuple[str, str], ...]  # files and lines of the stack, the innermost first
    module: str  # the path of the innermost
    function: str  # the name of torch's that was called


Lead = frozenset[Origin]  # nodes that may be enough to show a failure


@dataclass(frozen=True)
class Tally:
    """How much of a captured function was held to eager."""

    calls: int
    judged: int
    gradients: bool

    def __str__(self) -> str:
        counts = f"judged {self.judged:,} of {self.calls:,} call{'' if self.calls == 1 else 's'}"
        return f"{counts}, with gradients" if self.gradients else counts


@dataclass
class Report:
    """What happened in one trial. What it means for the gate is the host's business."""

    failure: Failure | None = None
    skipped: str | None = None
    planted: int | None = None  # at how many places an injection found its operator
    gradients: bool = False  # they were judged, so a script must ask for them too
    precision: tuple[str, ...] = ()  # lines that allow or forbid TF32 as the case did
    tally: Tally | None = None
    methods: bool = False  # its calls name methods
    built: str = ""  # the kind of file that its get_artifact() gave
    seconds: float = 0.0
    log: str = ""
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # what weakens a pass
    variation: Variation | None = None  # of its varied runs
    # None without a ModelNew. Else the input on which it failed as it is, if it did: first alone,
    # and then after each call that may have had a part in it.
    kernel_inputs: tuple[KernelInput, ...] | None = None
    statistics: list[Statistics] = field(default_factory=list)
    metrics: dict[str, int] = field(default_factory=dict)
    measures: dict[str, Measure] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    awaiting: dict[str, float] = field(default_factory=dict)  # the budgets that had no baseline
    health: Health | None = None
    layers: list[LayerError] = field(default_factory=list)
    keep_in_float: list[str] | None = None  # modules seen to bring the model within its limits
    parts: list[Part] = field(default_factory=list)  # if the backend is traced
    leads: list[Lead] = field(default_factory=list)  # the likeliest first
    stage_seconds: dict[str, float] = field(default_factory=dict)
    reads: list[str] = field(default_factory=list)
    unwatched: list[str] = field(default_factory=list)  # why `reads` may not be all that it read
    disturbed: bool = False  # watching made one of its system calls fail, so it tells nothing
    callers: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Exit:
    """How a child process ended."""

    status: int  # negative for a signal
    log: str
    seconds: float
    limit: Literal["time", "memory"] | None = None
