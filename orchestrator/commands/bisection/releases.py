"""Run one test against one release of a package, in an environment built for it."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from orchestrator.budgets.keys import anchored
from orchestrator.budgets.measuring import Measuring
from orchestrator.commands.bisection.bisect import Observation, Release
from orchestrator.environments.facts import Environment
from orchestrator.environments.variables import redact
from orchestrator.machines.machine import Machine
from orchestrator.model.bug_ids import digest
from orchestrator.model.errors import InfrastructureError, UsageError, no_such
from orchestrator.model.measures import Measure
from orchestrator.model.reports import ERRORS
from orchestrator.model.tests import Test
from orchestrator.producers.pipeline.plan import Selection, make_plan
from orchestrator.spec import tables
from orchestrator.spec.pipeline import Pipeline

IMPORT_SECONDS = 300
IMPORT_PACKAGE = """
import importlib, importlib.metadata, sys
paths = [file.with_suffix("").parts for file in importlib.metadata.files(sys.argv[1]) or ()
         if file.suffix == ".py"]
for name in sorted({path[0] for path in paths if path[1:] in ((), ("__init__",))}):
    if name.isidentifier() and name not in ("setup", "test", "tests", "docs", "examples"):
        importlib.import_module(name)
"""


def parse_release(text: str) -> Release:
    """A version, then any companion pins after commas."""
    version, *pins = re.split(r"\s*,\s*(?=[A-Za-z])", text.strip())
    try:
        Version(version)
        return Release(version, tuple(str(Requirement(pin)) for pin in pins))
    except (InvalidVersion, InvalidRequirement):
        raise UsageError(
            f'--versions: expected VERSION or VERSION,NAME==VERSION,..., got "{text}"'
        ) from None


@dataclass
class Bench:
    pipeline: Pipeline
    test_id: str
    package: str
    keep: bool
    announce: Callable[[str], None]

    def __post_init__(self) -> None:
        """Refuses what it can before anything is installed."""
        if not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", self.package):
            raise UsageError(f'--package: "{self.package}" is not the name of a package')
        self.baseline: dict[str, Measure] = {}  # of the first release that passes
        file, suite = self.pipeline.file, self.test_id.partition("/")[0]
        backend = self.test_id.rpartition("@")[2].partition("+")[0]
        self.selection = Selection([suite], [backend])
        if (
            suite not in file.suites
            or not file.suites[suite].source
            or backend not in file.backends
        ):
            everything = make_plan(self.pipeline, Selection(list(file.suites)), lambda *_: ())
            self._among(everything.tests)
        self.environment = self.pipeline.environment_of(backend)
        if file.environments[self.environment].interpreter:
            raise UsageError(
                f'the environment "{self.environment}" has an `interpreter`, so no release can be '
                "installed in it. Give it `requires`, or use `git bisect run` for a source build."
            )

    def observe(self, release: Release) -> Observation:
        """Known failures and error kinds have no say: only what happens counts."""
        file = self.pipeline.file
        spec = self._spec(release)
        name = f"{self.environment}-{release.version}-{digest(spec.requires)[:6]}"
        environments = {**file.environments, name: spec}
        pipeline = replace(
            self.pipeline, file=file.model_copy(update={"environments": environments})
        )
        try:
            with closing(Machine(pipeline, self.announce)) as machine:
                self._check_install(machine.environment(name), release)
                plan = make_plan(
                    pipeline, self.selection, lambda _, *x: machine.list_items(name, *x)
                )
                test = replace(self._among(plan.tests), environment=name)
                measuring = Measuring(pipeline, machine.attempt)
                report = measuring.attempt(anchored(test, self.baseline)).report
        except InfrastructureError as error:
            return Observation(unusable=str(error).partition("\n")[0])
        finally:
            if not self.keep:
                shutil.rmtree(pipeline.state / "environments" / name, ignore_errors=True)
        failure = report.failure
        if failure and (failure.kind in ERRORS or failure.is_undecided):
            return Observation(unusable=failure.message)
        if not (failure or report.skipped or self.baseline):
            self.baseline = report.measures
        return Observation(failure, report.skipped)

    def _spec(self, release: Release) -> tables.Environment:
        spec = self.pipeline.file.environments[self.environment]
        replaced = {canonicalize_name(self.package), *map(_name_in, release.pins)}
        own = [line for line in spec.requires if _name_in(line) == canonicalize_name(self.package)]
        extras = ",".join(sorted({extra for line in own for extra in Requirement(line).extras}))
        name = f"{self.package}[{extras}]" if extras else self.package
        pin = f"{name}=={release.version}"
        others = [line for line in spec.requires if _name_in(line) not in replaced]
        return spec.model_copy(update={"requires": [*others, pin, *release.pins]})

    def _check_install(self, environment: Environment, release: Release) -> None:
        found = environment.packages.get(canonicalize_name(self.package))
        if not (found and Requirement(f"x=={release.version}").specifier.contains(found, True)):
            raise InfrastructureError(f"the environment ended up with {self.package} {found}")
        try:
            ended = subprocess.run(
                [environment.interpreter, "-c", IMPORT_PACKAGE, self.package],
                env=environment.variables,
                cwd=self.pipeline.state,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=IMPORT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise InfrastructureError(f"it does not import in {IMPORT_SECONDS} s") from None
        if ended.returncode:
            said = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InfrastructureError(f"it does not import: {redact(said) or ended.returncode}")

    def _among(self, tests: list[Test]) -> Test:
        for test in tests:
            if test.broken:
                raise InfrastructureError(test.broken)
            if test.id == self.test_id:
                return test
        raise UsageError(no_such("test", self.test_id, (test.id for test in tests)))


def _name_in(requirement: str) -> str | None:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:  # a path, or an option of pip
        return None
