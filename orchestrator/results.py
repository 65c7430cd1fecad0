"""results.json: its format, and the one table that says what is red."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

from orchestrator import __version__
from orchestrator.migrations import recovered_fingerprint
from orchestrator.model.blame import Blame
from orchestrator.model.bug_ids import digest
from orchestrator.model.errors import BROKEN, GREEN, RED, UsageError
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.health import Health, HealthChange
from orchestrator.model.measures import Change, LayerError, Measure
from orchestrator.model.reports import Kind, Statistics
from orchestrator.model.reproducers import Node
from orchestrator.spec.pipeline import read_text
from orchestrator.spec.tables import KnownFailure, StoredFingerprint

FORMAT = 1
LARGEST_FILE = 256 * 2**20
SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")

Outcome = Literal["passed", "failed", "known", "fixed", "flaky", "skipped", "error", "not_run"]


class Meaning(NamedTuple):
    red: bool
    excusable: bool = False  # by `strict = false`, or by an error kind that says `retry`
    executed: bool = True


OUTCOMES: dict[Outcome, Meaning] = {
    "failed": Meaning(red=True),
    "error": Meaning(red=True, executed=False),
    "fixed": Meaning(red=True, excusable=True),
    "flaky": Meaning(red=True, excusable=True),
    "not_run": Meaning(red=True, executed=False),
    "known": Meaning(red=False),
    "skipped": Meaning(red=False, executed=False),
    "passed": Meaning(red=False),
}


def is_red(outcome: Outcome, excused: bool = False) -> bool:
    meaning = OUTCOMES[outcome]
    return meaning.red and not (excused and meaning.excusable)


class Record(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)


class Reduction(Record):
    """Without `operators`, the bundle reproduces the bug from the original case."""

    ops_before: int | None = None
    ops_after: int | None = None
    minimal: bool = False
    verified: bool = False
    probes: int = 0
    seconds: float = 0.0  # the search, without the check in a fresh process
    verify_seconds: float = 0.0
    operators: list[str] | None = None
    input_elements: int | None = None
    condition: str = ""  # of a kernel: what its input must be like to show the bug
    source: list[str] = []  # file:line, from the pipeline's folder
    modules: list[str] = []


class Result(Record):
    id: str
    outcome: Outcome
    blocking: bool  # this result turns the gate red
    suite: str = ""
    case: str = ""
    backend: str = ""
    environment: str = ""
    injection: str | None = None
    file: str | None = None  # the case, from the pipeline's folder
    operator: str | None = None  # in a suite of operators
    optional: bool = False  # run only because its suite's time budget had room
    kind: Kind | None = None
    error_kind: str | None = None
    stage: str | None = None
    message: str | None = None
    signature: str | None = None  # kind, stage and normalised cause, before any reduction
    fingerprint: StoredFingerprint | None = None  # all that was steady in how it failed
    reason: str | None = None  # why it is known, fixed, skipped, or red without a failure
    seconds: float = 0.0
    cached: bool = False
    bug: str | None = None
    cause: str | None = None  # one id for all the bugs that one fix would mend
    culprit: list[str] | None = None  # seen to mend this test, if given to `disable`
    blame: Blame | None = None
    bundle: str | None = None  # from the artifacts folder, as are `files`
    private_bundle: str | None = None  # the zip with the user's own data, kept on the machine
    reduction: Reduction | None = None
    statistics: list[Statistics] = []
    metrics: dict[str, int] = {}  # graph_breaks, recompiles, delegated, undelegated, bytes
    calls: int | None = None  # that a captured program made
    calls_judged: int | None = None
    gradients_judged: bool | None = None  # in one of those calls
    measures: dict[str, Measure] = {}
    changes: list[Change] = []  # against the baseline, or the backend that a budget names
    awaiting: dict[str, float] = {}  # the budgets that had no baseline; a merge may have one
    awaiting_entry: KnownFailure | None = None  # a known failure that may be one of those budgets
    health: Health | None = None  # of torch.compile
    health_change: HealthChange | None = None  # against the baseline
    layers: list[LayerError] = []
    keep_in_float: list[str] | None = None
    stage_seconds: dict[str, float] = {}
    notes: list[str] = []
    caveats: list[str] = []  # those of its notes that weaken a pass
    log: str | None = None  # the ends of its traceback and output; the zip has more
    files: list[str] = []

    @property
    def way_of_failing(self) -> Fingerprint | None:
        """What to compare it by. The first release stored no fingerprint."""
        if self.fingerprint or not (self.kind and self.signature):
            return self.fingerprint
        return recovered_fingerprint(self.kind, self.signature, self.message or "", self.statistics)

    def but(self, **changes: Any) -> Result:
        return self.model_copy(update=changes)


class Bug(Record):
    """What the tests with one `bug` id share."""

    kind: Kind
    stage: str | None = None
    message: str = ""  # how the reproducer fails
    bundle: str | None = None
    reproducer: str = ""  # the text of repro.py
    graph: list[Node] = []


class EnvironmentRecord(Record):
    blocking: bool = True
    python: str | None = None
    platform: str | None = None
    processor: str | None = None
    packages: dict[str, str] = {}
    error: str | None = None


class Coverage(Record):
    """All the tests of one environment, before they were split into shards."""

    tests: int
    digest: str

    @classmethod
    def of(cls, ids: Iterable[str]) -> Coverage:
        ordered = sorted(ids)
        return cls(tests=len(ordered), digest=digest(ordered))


class PlanRecord(Record):
    """`digest` is the same in every shard. A shard leaves None for environments of other jobs."""

    digest: str = ""
    environments: dict[str, Coverage | None] = {}
    not_blocking: list[str] = []  # a merge must know these even if their shards never arrive


class Shard(Record):
    index: int = 1
    count: int = 1
    environment: str | None = None


class Results(Record):
    format: int = FORMAT
    complete: bool
    version: str = __version__
    started: str | None = None
    seconds: float = 0.0
    shard: Shard | None = None
    plan: PlanRecord = PlanRecord()
    environments: dict[str, EnvironmentRecord] = {}
    problems: list[str] = []  # faults of the run as a whole, such as a missing shard; each is red
    notes: list[str] = []
    bugs: dict[str, Bug] = {}
    results: list[Result]

    def counts(self) -> dict[Outcome, int]:
        found = Counter(result.outcome for result in self.results)
        return {outcome: found[outcome] for outcome in OUTCOMES if found[outcome]}

    def objections(self) -> list[str]:
        """Why the gate is red, apart from its blocking results."""
        found = list(self.problems)
        if not self.complete:
            found.append("the run was cut short")
        elif self.shard is None and not any(OUTCOMES[r.outcome].executed for r in self.results):
            found.append("no test was executed")
        return found

    def exit_status(self) -> int:
        blocking = [result for result in self.results if result.blocking]
        if any(result.kind == "infrastructure" for result in blocking):
            return BROKEN
        return RED if blocking or self.objections() else GREEN


def load_results(path: str | Path) -> Results:
    """`path` is a results.json or the folder that holds one. Raises UsageError."""
    path = Path(path) / "results.json" if Path(path).is_dir() else Path(path)
    try:
        data = json.loads(text := read_text(path, LARGEST_FILE))
        if SURROGATE.search(text):
            # JSON can spell half a character, which no report could then be written with.
            data = json.loads(json.dumps(data, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise UsageError(f'{path}: not a results file of regress: it has no "format"')
    if data["format"] > FORMAT:
        raise UsageError(
            f"{path}: this regress reads format {FORMAT}, and the file has format "
            f"{data['format']}. Upgrade regress."
        )
    try:
        return Results.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UsageError(f"{path}: damaged at {where}: {first['msg']}") from None


def earlier_results(path: str | None) -> list[Result]:
    """An empty folder stands for none, as when the base branch has never run."""
    if path is None or (Path(path).is_dir() and not any(Path(path).iterdir())):
        return []
    return load_results(path).results
