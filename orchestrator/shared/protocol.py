"""The plain data that the host and its workers exchange. Standard library only."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from orchestrator.shared.blame import Blame, Part
from orchestrator.shared.formats import FORMATS, CaseFormat, Format
from orchestrator.shared.measures import (
    Budgets,
    Change,
    Contest,
    LayerError,
    Limits,
    Measure,
    Overrun,
)
from orchestrator.shared.mismatch import Mismatch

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
FaultName = Literal["compile_error", "runtime_error", "accuracy", "crash", "hang", "slowdown"]
Promise = Literal[
    "mutation", "buffers", "aliasing", "strides", "gradients", "survival", "state", "types"
]
ERRORS = ("parse", "infrastructure")  # of the case or of regress, and never the compiler's

FUNCTION = "function"  # what a server for compilers of the users' own warms up
EVALUATE = "evaluate"  # the stage at which a compiled model is held against the float one
BUDGETS = "budgets"  # the stage at which it is timed, and its figures are held to their budgets
INTERMITTENT_TRIES = 6  # of a probe or a script, for a failure that comes and goes

# Names inside a job's scratch folder.
WRITTEN = "written"  # what diagnostics.write kept
DUMPS = "dumps"  # files that the pipeline asked for, published whatever the outcome
WIDTH = "width"  # how many probes a reduction may run at once; the host rewrites it
REPRODUCERS = "reproducers"  # one numbered folder per step of a reduction
RECORD = "record.pickle"  # the Reproducer that describes such a folder
BLAME = "blame.pickle"  # what a search for the culprit has found so far
DIAGNOSTICS = "diagnostics"  # what diagnostics.write kept of the reduced case
STAND, STAND_DOWN = "stand", "stand-down"  # the socket of a race's rival; a file that ends it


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
    disable: tuple[str, ...] = ()
    cores: int = 1  # that are idle, and that this compile may keep busy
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
    """Time the case, and do not judge it. With no contests, stand by as another race's rival."""

    contests: tuple[Contest, ...]
    patience: float  # the test's own time limit
    gradients: bool = False
    rival: Rival | None = None
    stand: str = ""  # the folder in which the rival stands by
    is_probe: bool = False  # a rough answer will do


class Job(enum.Enum):
    """Why a trial is run."""

    JUDGE = "a test's first run"
    JUDGE_FOR_CACHE = "the same, with all that it reads watched"
    CONFIRM = "a run that is expected to fail"
    CONFIRM_VALUES = "the same with unused memory filled, to learn if a wrong result comes from it"
    PROBE = "a candidate of a reduction, which the whole model's limits are not meant for"
    PROBE_LOSS = "a candidate for a broken limit"

    @property
    def is_first(self) -> bool:
        return self in (Job.JUDGE, Job.JUDGE_FOR_CACHE)

    @property
    def is_probe(self) -> bool:
        return self in (Job.PROBE, Job.PROBE_LOSS)


@dataclass(frozen=True)
class Variation:
    """What is changed of a case, so that a compiler has a chance to be wrong."""

    moved: tuple[str, ...] = ()  # the names of constant weights
    signed: tuple[int, ...] = ()  # the inputs that get both signs, by their place among tensors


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
    trivial_reference: bool = False  # it may prove nothing, as when it is all NaN
    raises: bool = False
    autocast: str | None = None
    limits: Limits = field(default_factory=Limits)
    budgets: Budgets = field(default_factory=Budgets)
    anchors: dict[str, Measure] = field(default_factory=dict)  # what the budgets grow from
    race: Race | None = None
    fault: Fault | None = None
    job: Job = Job.JUDGE

    @property
    def is_measured(self) -> bool:
        """Whether to record its figures. A probe needs them only to hold them to a budget."""
        return not self.fault and (bool(self.anchors) or not self.job.is_probe)

    def on_cores(self, cores: int) -> Trial:
        """A limit on memory or on compile time is meant for one tool at a time."""
        is_limited = self.memory or self.budgets.compile_seconds or self.race
        return self if is_limited else replace(self, backend=replace(self.backend, cores=cores))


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
    origin: str = ""  # where it was raised. It moves between releases, so nothing is compared by it

    @property
    def is_of_evaluation(self) -> bool:
        """It shows only on the case's whole evaluation, against the float model."""
        return self.signature.stage == EVALUATE or self.signature.cause == "budgets.sqnr"

    @property
    def is_of_budgets(self) -> bool:
        return self.signature.stage == BUDGETS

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


@dataclass
class Report:
    """What happened in one trial. What it means for the gate is the host's business."""

    failure: Failure | None = None
    skipped: str | None = None
    planted: int | None = None  # at how many places an injection found its operator
    gradients: bool = False  # they were judged, so a script must ask for them too
    methods: bool = False  # its calls name methods
    seconds: float = 0.0
    log: str = ""
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # what weakens a pass
    variation: Variation | None = None  # of its varied runs
    statistics: list[Statistics] = field(default_factory=list)
    metrics: dict[str, int] = field(default_factory=dict)
    measures: dict[str, Measure] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    awaiting: dict[str, float] = field(default_factory=dict)  # the budgets that had no baseline
    layers: list[LayerError] = field(default_factory=list)
    keep_in_float: list[str] | None = None  # modules seen to bring the model within its limits
    parts: list[Part] = field(default_factory=list)  # if the backend is traced
    stage_seconds: dict[str, float] = field(default_factory=dict)
    reads: list[str] = field(default_factory=list)
    unwatched: list[str] = field(default_factory=list)  # why `reads` may not be all that it read
    disturbed: bool = False  # watching made one of its system calls fail, so it tells nothing
    callers: list[str] = field(default_factory=list)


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
    unreduced_identity: str = ""
    constants: str = ""  # what the bug needs of its numbers, which released ids do not hold
    ops_before: int | None = None
    operators: tuple[str, ...] | None = None
    input_elements: int | None = None
    source: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    graph: tuple[Node, ...] = ()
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


@dataclass(frozen=True)
class Exit:
    """How a child process ended."""

    status: int  # negative for a signal
    log: str
    seconds: float
    limit: Literal["time", "memory"] | None = None


@dataclass(frozen=True)
class WarmUp:
    """The first message to a server."""

    compiler: str | None
    sources: tuple[str, ...] = ()
    preload: tuple[str, ...] = ()
    device: str = "cpu"


@dataclass(frozen=True)
class RunTrial:
    """Answered by a Report."""

    trial: Trial
    scratch: str
    diagnostics: Any = "failed"  # the pipeline's condition
    expect_failure: bool = False  # then diagnostics are written out at once, to outlive a crash


@dataclass(frozen=True)
class Reduce:
    """Answered by an Exit. The reproducers are in the scratch folder, even if it was cut short."""

    trial: Trial
    scratch: str
    report: Report
    seconds: float | None  # None asks only for a reproducer of the original case
    intermittent: bool = False
    known_bugs: tuple[tuple[str, ...], ...] = ()  # the operators of like failures seen before


@dataclass(frozen=True)
class SeekCulprit(Reduce):
    """Follows a Reduce in its scratch folder, in a process that has not loaded the case."""


@dataclass(frozen=True)
class RunScript:
    """Answered by an Exit: `python repro.py` in a new interpreter."""

    scratch: str
    timeout: float
    memory: int | None = None


@dataclass(frozen=True)
class ListItems:
    """Answered by a Listing."""

    source: str
    options: dict[str, Any]
    root: str
    scratch: str


@dataclass(frozen=True)
class Listing:
    items: tuple[str, ...] = ()
    error: str | None = None
    bad_options: bool = False


@dataclass(frozen=True)
class MakeStubs:
    """Answered by Stubs. Paths stay as they were typed, since the stubs quote `output_dir`."""

    scratch: str
    folder: str  # where the paths start
    source: str
    output_dir: str
    impl: str | None
    dry_run: bool


@dataclass(frozen=True)
class Stubs:
    files: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()  # of the operator list
    error: str | None = None  # of the environment or the disk


Request = RunTrial | Reduce | RunScript | ListItems | MakeStubs
