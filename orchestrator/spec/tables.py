"""Every table of pipeline.toml. They validate it, and the JSON Schema is generated from them."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, ConfigDict, Field

from orchestrator.diagnostics import condition_from_toml
from orchestrator.migrations import current_fingerprint
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.reports import Kind
from orchestrator.model.trials import FaultName, Promise
from orchestrator.spec.values import (
    Count,
    Importable,
    Margin,
    Name,
    Pattern,
    Positive,
    Seconds,
    Strings,
    Table,
    Text,
    Versions,
    key,
    listed,
)

VERSION = 1


class Environment(Table):
    requires: Strings = key("What pip installs: requirements and local paths.", [])
    interpreter: Text | None = key("An existing Python to use in place of building one.")
    python: Text | None = key('The Python to build it from, such as "3.12".')
    variables: dict[Text, Text] = key("Environment variables for its builds and tests.", {})
    install_args: Strings = key("More arguments for the installer.", [])
    installer: Literal["pip", "uv"] = key("The installer.", "pip")
    build: list[Annotated[list[Text], Field(min_length=1)]] = key(
        "Commands that run in the environment after `requires`, on every run.", []
    )
    refresh: Literal["never", "weekly", "daily", "always"] = key(
        "How often to rebuild it although its requirements read the same.", "never"
    )
    blocking: bool = key("Whether its results count toward the exit status.", True)
    depends: Strings = key("Globs of files whose change makes its tests run again.", [])
    runs_on: Strings = key("The labels of the CI runner for its jobs, such as one with a GPU.", [])
    preload: Strings = key("Modules that its warm servers import once for all tests.", [])


class Tolerance(Table):
    atol: Margin | None = key("Absolute tolerance for floats.")
    rtol: Margin | None = key("Relative tolerance for floats.")
    qtol: Margin | None = key("Output quantization steps added to the tolerance.")


Finite = Annotated[float, Field(allow_inf_nan=False)]
Factor = Annotated[Finite, Field(gt=0)]


class Limits(Table):
    min_sqnr: Finite | None = key("Least SQNR against the float model, in decibels.")
    min_agreement: Annotated[Finite, Field(ge=0, le=1)] | None = key(
        "Least share of top-1 answers that equal the float model's."
    )
    min_score: Finite | None = key("Least value of the case's get_score().")
    min_speedup: Factor | None = key("Least ratio of eager's time to the compiled time.")


class Budgets(Table):
    bytes: Factor | None = key("Most growth of the artifact, as a factor.")
    memory: Factor | None = key("Most growth of the model's own memory, as a factor.")
    latency: Factor | None = key("Most growth of a call's time, as a factor.")
    compile_seconds: Factor | None = key("Most growth of the compile time, as a factor.")
    sqnr: Margin | None = key("Most decibels lost.")
    against: str | None = key("A backend to compare with in place of the baseline.")
    graph_breaks: Count | None = key("Most graph breaks that the baseline does not have.")
    recompiles: Count | None = key("Most recompiles that the baseline does not have.")
    lost_caches: Count | None = key("Most graphs that newly bypass a cache or skip CUDA graphs.")


class StageChecks(Table):
    name: str = key("The stage.", ...)
    check: Strings = key("Texts that the stage's graph must hold.", [])
    check_not: Strings = key("Texts that it must not hold.", [])
    check_count: dict[str, Count] = key("Texts, and how often each must stand in it.", {})
    check_node_count: dict[str, Count] = key("Operators, and how many of each it must have.", {})
    max_graph_breaks: Count | None = key("Most graph breaks.")
    max_recompiles: Count | None = key("Most times that one function is compiled again.")
    max_undelegated: Count | None = key("Most operators left outside every delegate.")
    max_bytes: ByteSize | None = key("Largest artifact.")
    dump: bool = key("Publish the stage's artifact and its picture.", False)


class Stage(StageChecks):
    """Any other key is an option of the stage."""

    model_config = ConfigDict(extra="allow")
    function: Importable | None = key("A function that takes the stage's place.")


def _stage_table(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


Stages = Annotated[
    list[Annotated[Stage, BeforeValidator(_stage_table, json_schema_input_type=str | Stage)]],
    BeforeValidator(listed),
]


class Settings(Table):
    """An override's settings win over its suite's, and a suite's over its backend's."""

    tolerance: Tolerance = key("How far a float may be from the reference.", Tolerance())
    promises: dict[Promise, bool] = key("Turn the judging of a side effect on or off.", {})
    timeout: Seconds | None = key("Seconds for one test. Default: 300.")
    memory: ByteSize | None = key('Memory for one test, such as "8GiB".')
    runs: Positive | None = key("Seeded inputs to try on one compiled artifact. Default: 1.")
    unseen_inputs: bool | None = key(
        "Also judge an input that the compiler did not see. Default: true."
    )
    varied_runs: bool | None = key(
        "Also judge with constant weights moved, and with inputs of both signs. Default: true."
    )
    trivial_reference: bool | None = key("Eager is meant to give only NaN, zeros or nothing.")
    raises: bool | None = key("Eager is expected to raise, and the compiled side must too.")
    autocast: Literal["bfloat16", "float16"] | None = key("Call both sides under torch.autocast.")
    training: bool | None = key("Run in training mode, and judge gradients.")
    disable: Strings = key("Parts of the compiler to switch off. The lists add up.", [])
    limits: Limits = key("Absolute limits, against the float model in eager.", Limits())
    budgets: Budgets = key("The most that a figure may grow.", Budgets())


class Backend(Settings):
    environment: str | None = key("Where it runs. May be left out if there is only one.")
    compiler: str = key("A built-in compiler's name, or module:function.", ...)
    stages: Stages | None = key("Its stages in order, by name or as tables.")
    options: dict[str, Any] = key("The compiler's own options, or a function's keywords.", {})
    reference: str | None = key("A backend to compare with in place of eager PyTorch.")
    device: str = key('"cpu", "cuda" or "cuda:N".', "cpu", pattern=r"^[a-z]+(:\d+)?$")
    required: bool = key("An absent device is an error, not a skip.", False)
    threads: Positive = key("Threads for one test.", 1)
    jobs: Positive | None = key("Most tests and reduction probes at once.")
    isolation: Literal["fork", "fresh"] = key("fresh: a new interpreter per test.", "fork")
    depends: Strings = key("Globs of files whose change makes its tests run again.", [])
    fullgraph: bool = key("inductor: as in torch.compile.", False)
    dynamic: bool | None = key("inductor: as in torch.compile.")
    torch_backend: str | None = key("inductor: another torch.compile backend, or module:function.")
    runner: Importable | None = key("executorch: takes the .pte path and returns a callable.")
    provider: str | None = key("onnxruntime: the execution provider. openvino: the device.")
    opt_level: Literal[0, 1, 2, 3, 4] | None = key("tvm: the optimisation level.")
    target: str | dict[str, Any] = key("tvm: the target.", "llvm")
    passes: Strings | None = key("tvm: Relax passes to run in place of the level's own.")


class Suite(Settings):
    cases: Strings = key("Globs of case files and fuzzer folders.", [])
    source: Literal["operators", "generated", "pretrained", "reported"] | None = key(
        "A built-in source of cases."
    )
    command: list[Text] = key("A command to run, whose calls of torch.compile are the cases.", [])
    options: dict[str, Any] = key("The source's options.", {})
    seconds: Seconds | None = key("generated: go on with further graphs for this long.")
    backends: Strings | None = key("Where its cases run. Default: every backend.")
    default: bool = key("false: runs only when --suite names it.", True)
    parameters: dict[str, Annotated[list[Any], Field(min_length=1)]] = key(
        "Each combination of these values is a test of its own.", {}
    )
    depends: Strings = key("Globs of files whose change makes its tests run again.", [])


class Override(Settings):
    test: Strings = key("Globs of test ids, in which only * and ? are special.", ...)
    stages: list[StageChecks] = key("Checks and limits for the stages that they name.", [])


class Expectation(Table):
    kind: Kind | None = key("The kind of failure. Default: the fault's own.")
    match: Pattern | None = key("A regular expression over the message and native output.")
    max_operators: Count | None = key("Most operators after reduction.")
    max_elements: Count | None = key("Most tensor elements after reduction.")


def _expectation_table(value: object) -> object:
    return {"kind": value} if isinstance(value, str) else value


class Injection(Table):
    fault: FaultName = key("The bug to plant.", ...)
    op: str = key('The operator that gets it, such as "relu" or "aten.add.Tensor".', ...)
    suite: str | None = key("The suite to plant it in. Default: every suite of files.")
    cases: Strings | None = key("Globs of case names. Default: all of the suite.")
    backends: Strings | None = key("Default: all of the suite's.")
    native: bool = key("Use Inductor's own planted ReLU bug.", False)
    expect: Annotated[
        Expectation, BeforeValidator(_expectation_table, json_schema_input_type=Kind | Expectation)
    ] = key("How the test must fail.", Expectation())


class ErrorKind(Table):
    base: Kind = key("The built-in kind that such a failure has.", ...)
    match: Pattern | None = key("A regular expression over the message and native output.")
    action: Literal["fail", "skip", "retry"] = key("What such a failure leads to.", "fail")
    reduce: bool = key("Whether to reduce such a failure.", True)
    suites: Strings | None = key("Only in these suites.")
    backends: Strings | None = key("Only on these backends.")
    stages: Strings | None = key("Only at these stages.")


class When(Table):
    versions: dict[str, Versions] = key('Package versions, such as { torch = "<2.14" }.', {})
    platform: Strings | None = key('Any of these systems or architectures: "linux", "x86_64".')
    processor: Strings | None = key('Any of these CPU flags or words of its name: "avx2", "AMD".')


StoredFingerprint = Annotated[Fingerprint, AfterValidator(current_fingerprint)]


class KnownFailure(Table):
    test: Strings = key("Globs of test ids, in which only * and ? are special.", ...)
    kind: str | None = key("The built-in kind or error kind that it fails with.")
    match: Pattern | None = key("A regular expression over the message and native output.")
    bug: str | None = key("The bug id that it reduces to.")
    cause: str | None = key("The cause that it reduces to. Tests that a glob names may then pass.")
    reason: str = key("Why it fails.", "")
    strict: bool = key("Whether a pass turns the gate red.", True)
    reduce: bool = key("Reduce it although it is known.", False)
    when: When = key("Where the entry applies.", When())
    fingerprints: dict[str, StoredFingerprint] = key(
        "By test id, how it fails. `accept` writes it.", {}
    )


class Reduction(Table):
    seconds: Margin = key("Budget for one failure.", 300)
    total_seconds: Margin = key("Budget for all failures of a run.", 3600)
    known: bool = key("Reduce known failures too.", False)


def _condition(value: object) -> object:
    condition_from_toml(value)
    return value


class Diagnostics(Table):
    when: Annotated[Any, AfterValidator(_condition)] = key(
        "Which tests get a zip: always, never, failed, or a condition.", "failed"
    )
    include_data: bool = key("Put the case's own data into a zip whose bug needs it.", False)


class Cache(Table):
    folder: Text = key("Where results are kept between runs.", ".regress/cache")
    size: ByteSize = key("The oldest entries go when it grows past this.", ByteSize(2**30))


class Included(Table):
    """What a file named by `include` may hold."""

    overrides: list[Override] = key("Settings for some tests.", [])
    known_failures: list[KnownFailure] = key("Failures that do not turn the gate red.", [])


class PipelineFile(Included):
    """A pipeline of regress: which cases run through which backends."""

    version: Literal[1] = key("The format of this file.", ...)
    include: Strings = key("Files with more known_failures and overrides.", [])
    environments: dict[Name, Environment] = key("Python environments.", ..., min_length=1)
    backends: dict[Name, Backend] = key("Compilers with their settings.", ..., min_length=1)
    suites: dict[Name, Suite] = key("Groups of cases.", ..., min_length=1)
    injections: dict[Name, Injection] = key("Planted bugs that the gate must catch.", {})
    error_kinds: dict[Name, ErrorKind] = key("The first that matches a failure wins.", {})
    reduction: Reduction = key("How failures are reduced.", Reduction())
    diagnostics: Diagnostics = key("When diagnostics are published.", Diagnostics())
    cache: Cache = key("The result cache.", Cache())


class SuitesOptional(PipelineFile):
    """For a command that brings its own cases."""

    suites: dict[Name, Suite] = key("Groups of cases.", {})
