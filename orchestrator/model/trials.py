"""All that a worker needs to know to run one test."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from orchestrator.model.formats import FORMATS, CaseFormat, Format
from orchestrator.model.health import Health
from orchestrator.model.measures import (
    Budgets,
    Contest,
    Limits,
    Measure,
)

FaultName = Literal["compile_error", "runtime_error", "accuracy", "crash", "hang", "slowdown"]
Promise = Literal[
    "mutation", "buffers", "aliasing", "strides", "gradients", "survival", "state", "types"
]


@dataclass(frozen=True)
class Tolerance:
    """None stands for the default of the value's dtype."""

    atol: float | None = None
    rtol: float | None = None
    qtol: float | None = None


@dataclass(frozen=True)
class Checks:
    check: tuple[str, ...] = ()
    check_not: tuple[str, ...] = ()
    check_count: dict[str, int] = field(default_factory=dict)
    check_node_count: dict[str, int] = field(default_factory=dict)
    max_graph_breaks: int | None = None
    max_recompiles: int | None = None
    max_undelegated: int | None = None
    max_bytes: int | None = None
    dump: bool = False


@dataclass(frozen=True)
class Stage:
    name: str
    options: dict[str, Any] = field(default_factory=dict)
    function: str | None = None  # module:attribute that takes the stage's place
    checks: Checks = field(default_factory=Checks)


@dataclass(frozen=True)
class Backend:
    compiler: str
    stages: tuple[Stage, ...] = ()  # empty: all that a compiler of the user's own has
    checks: dict[str, Checks] = field(default_factory=dict)  # by stage name, over the stage's own
    options: dict[str, Any] = field(default_factory=dict)
    promises: dict[Promise, bool] = field(default_factory=dict)
    device: str = "cpu"
    required: bool = False
    threads: int = 1
    runner: str | None = None
    isolation: Literal["fork", "fresh"] = "fork"
    reference: Backend | None = None
    fullgraph: bool = False
    dynamic: bool | None = None
    torch_backend: str | None = None
    opt_level: int | None = None
    target: str | dict[str, Any] = "llvm"
    passes: tuple[str, ...] | None = None
    provider: str | None = None
    disable: tuple[str, ...] = ()
    cores: int = 1  # that are idle, and that this compile may keep busy
    shared_builds: str = ""  # a folder for a reduction's probes, which may build in cheaper ways
    traced: bool = False  # report the parts that touch the graph
    stop: int | None = None  # run only this many stages, to learn which one is at fault

    def unchecked(self) -> Backend:
        """For a compile beside the test's own, which its checks and dumps are not meant for."""
        stages = tuple(replace(stage, checks=Checks()) for stage in self.stages)
        return replace(self, stages=stages, checks={}, traced=False)


@dataclass(frozen=True)
class CaseRef:
    format: CaseFormat
    location: str  # a path; for a source, its name
    item: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    text: str | None = None  # of an item that the host wrote itself

    @property
    def kind(self) -> Format:
        return FORMATS[self.format]

    @property
    def operator(self) -> str | None:
        """Of an item of the source "operators", which is named OPERATOR-DTYPE-SAMPLE."""
        is_sample = self.kind.is_built_in and self.location == "operators"
        return self.item.rsplit("-", 2)[0] if is_sample and self.item else None


@dataclass(frozen=True)
class Fault:
    fault: FaultName
    op: str
    native: bool = False
    delay: float = 0.0  # of a slowdown


@dataclass(frozen=True)
class Rival:
    """The backend that `budgets.against` names."""

    name: str
    environment: str
    backend: Backend
    autocast: str | None = None


@dataclass(frozen=True)
class Race:
    """Time the case, and do not judge it."""

    contests: tuple[Contest, ...]
    patience: float  # the test's own time limit
    gradients: bool = False
    rival: Rival | None = None
    rival_folder: str = ""  # that has the socket of the rival's server
    is_probe: bool = False  # a rough answer will do


class Job(enum.Enum):
    """Why a trial is run."""

    JUDGE = "a test's first run"
    JUDGE_FOR_CACHE = "the same, with all that it reads watched"
    ASSERT = "one call in the caller's own process, which its first failure ends"
    CONFIRM = "a run that is expected to fail"
    CONFIRM_VALUES = "the same with unused memory filled, to learn if a wrong result comes from it"
    PROBE = "a candidate of a reduction, which the whole model's limits are not meant for"
    PROBE_LOSS = "a candidate for a broken limit"
    SERVE_RIVAL = "in another environment, fork the rival for each round of a race"

    @property
    def is_first(self) -> bool:
        return self in (Job.JUDGE, Job.JUDGE_FOR_CACHE, Job.ASSERT)

    @property
    def is_probe(self) -> bool:
        return self in (Job.PROBE, Job.PROBE_LOSS)


@dataclass(frozen=True)
class Variation:
    """What is changed of a case, so that a compiler has a chance to be wrong."""

    moved: tuple[str, ...] = ()  # the names of constant weights
    signed: tuple[int, ...] = ()  # the inputs that get both signs, by their place among tensors
    resized: tuple[tuple[int, int, int], ...] = ()  # an input's place, an axis and its new size
    rebuilt: bool = False  # the model is exported afresh, in place of the case's built file


@dataclass(frozen=True)
class Trial:
    """All that a worker needs to know to run one test."""

    root: str
    case: CaseRef
    backend: Backend
    tolerance: Tolerance = Tolerance()
    timeout: float = 300
    memory: int | None = None
    runs: int = 1
    training: bool = False
    unseen_inputs: bool = True
    varied_runs: bool = True
    variation: Variation = Variation()  # the one that failed, in a reduction's probes
    precision: tuple[str, ...] = ()  # the failed test's `Report.precision`, in a reduction
    is_unsteady: bool = False  # that test's failure has `rounds`, so its probes need those too
    trivial_reference: bool = False  # it may prove nothing, as when it is all NaN
    raises: bool = False
    autocast: str | None = None
    limits: Limits = field(default_factory=Limits)
    budgets: Budgets = field(default_factory=Budgets)
    anchors: dict[str, Measure] = field(default_factory=dict)  # what the budgets grow from
    base_health: Health | None = None  # the same for the budgets of compile health
    race: Race | None = None
    fault: Fault | None = None
    job: Job = Job.JUDGE

    @property
    def is_measured(self) -> bool:
        """Whether to record its figures. A probe needs them only to hold them to a budget."""
        is_reported = not (self.job.is_probe or self.job is Job.ASSERT)
        return not self.fault and (bool(self.anchors) or is_reported)

    @property
    def wants_leads(self) -> bool:
        """Whether a reduction may start from this run. A planted bug has no first run."""
        is_planted = self.job is Job.CONFIRM and self.fault is not None
        # The fork that looks for them would count against a limit on memory.
        return (is_planted or self.job in (Job.JUDGE, Job.JUDGE_FOR_CACHE)) and not self.memory

    def on_cores(self, cores: int, shared_builds: str = "") -> Trial:
        """A limit on memory or on compile time is meant for the usual builds, one at a time."""
        if self.memory or self.budgets.compile_seconds or self.race:
            return self
        backend = replace(self.backend, cores=cores, shared_builds=shared_builds)
        return replace(self, backend=backend)
