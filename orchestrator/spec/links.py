"""Check that every name and glob in a pipeline points somewhere."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from orchestrator.model.errors import no_such
from orchestrator.model.reports import Kind
from orchestrator.model.trials import CaseRef
from orchestrator.spec import cases as case_files
from orchestrator.spec import tables
from orchestrator.spec.problems import Problem
from orchestrator.spec.stages import check_compiler
from orchestrator.spec.values import glob

NATIVE_FAULTS = ("compile_error", "runtime_error", "accuracy")


@dataclass
class Links:
    """`file` lacks the entries that were beyond repair; `names` has them all."""

    file: tables.PipelineFile
    names: dict[str, list[str]]
    root: Path
    cases: dict[str, dict[str, CaseRef]]

    def problems(self) -> Iterator[Problem]:
        checks: dict[str, Any] = {
            "environments": self._environment,
            "backends": self._backend,
            "suites": self._suite,
            "injections": self._injection,
            "error_kinds": self._error_kind,
        }
        for section, check in checks.items():
            for name, entry in getattr(self.file, section).items():
                yield from (problem.under(section, name) for problem in check(entry, name))
        for section in ("backends", "suites"):
            for name, entry in getattr(self.file, section).items():
                yield from (problem.under(section, name) for problem in self.budgets(entry))

    def budgets(self, entry: tables.Settings) -> Iterator[Problem]:
        problems = _refers("against", entry.budgets.against, "backend", self.names["backends"])
        yield from (problem.under("budgets") for problem in problems)

    def known_failure(self, entry: tables.KnownFailure) -> Iterator[Problem]:
        kinds = [*get_args(Kind), *self.names["error_kinds"]]
        yield from _refers("kind", entry.kind, "kind", kinds)
        for test in entry.fingerprints.keys() - entry.test:
            if not any(glob(pattern).fullmatch(test) for pattern in entry.test):
                yield Problem(("fingerprints", test), "this test is not among the entry's `test`")

    def _environment(self, entry: tables.Environment, name: str) -> Iterator[Problem]:
        if entry.interpreter:
            for key in ("requires", "python", "install_args", "installer", "refresh"):
                if key in entry.model_fields_set:
                    yield Problem((key,), "an environment with an `interpreter` is not built")
            if not (entry.build or interpreter_path(self.root, entry.interpreter)):
                yield Problem(("interpreter",), f'"{entry.interpreter}" is not a program here')
        elif "requires" not in entry.model_fields_set and not entry.build:
            yield Problem((), "needs `requires` or `interpreter`")
        # What a build makes is not there before the first one.
        if not entry.build:
            yield from self._depends(entry.depends)

    def _backend(self, entry: tables.Backend, name: str) -> Iterator[Problem]:
        environments = self.names["environments"]
        if entry.environment is None and len(environments) > 1:
            yield Problem(("environment",), f"needed, to choose among {', '.join(environments)}")
        yield from _refers("environment", entry.environment, "environment", environments)
        yield from check_compiler(entry)
        yield from self._depends(entry.depends)
        others = [other for other in self.names["backends"] if other != name]
        yield from _refers("reference", entry.reference, "other backend", others)
        if entry.reference != name and (reference := self.file.backends.get(entry.reference or "")):
            if reference.reference:
                yield Problem(("reference",), f'"{entry.reference}" has a reference of its own')
            elif reference.environment != entry.environment and len(environments) > 1:
                yield Problem(("reference",), "a reference must be in the same environment")

    def _suite(self, entry: tables.Suite, name: str) -> Iterator[Problem]:
        yield from _refer("backends", entry.backends, "backend", self.names["backends"])
        yield from self._depends(entry.depends)
        if len(list(filter(None, (entry.cases, entry.source, entry.command)))) != 1:
            yield Problem((), "needs either `cases` or `source`, or a `command`")
        if entry.command:
            yield from self._command(entry)
        if entry.options and not entry.source:
            yield Problem(("options",), "only a `source` takes options. Cases take `parameters`")
        if entry.seconds and entry.source != "generated":
            yield Problem(("seconds",), 'only the source "generated" takes it. See `timeout`')
        found = []
        for index, pattern in enumerate(entry.cases):
            found += (matched := case_files.find_cases(self.root, pattern))
            if not matched:
                yield Problem(("cases", index), self._no_match(pattern, "case"))
        self.cases[name] = case_files.name_cases(found)
        sample = {"": CaseRef("python", "")}
        labels = Counter(label for label, _ in case_files.with_parameters(sample, entry.parameters))
        for label in (label for label, count in labels.items() if count > 1):
            yield Problem(("parameters",), f"two combinations would both be named {label}")

    def _command(self, entry: tables.Suite) -> Iterator[Problem]:
        for key in ("parameters", "runs", "training", "unseen_inputs", "raises", "autocast"):
            if key in entry.model_fields_set:
                yield Problem((key,), "a `command` makes its own calls, and does not take this key")
        backends = {x: self.file.backends.get(x) for x in entry.backends or self.file.backends}
        others = [name for name, x in backends.items() if x and x.compiler != "inductor"]
        if others and (entry.backends or len(others) == len(backends)):
            text = (
                f'a `command` needs a backend with compiler = "inductor", and "{others[0]}" is none'
            )
            yield Problem(("backends",), text)

    def _injection(self, entry: tables.Injection, name: str) -> Iterator[Problem]:
        yield from _refers("suite", entry.suite, "suite", self.names["suites"])
        yield from _refer("backends", entry.backends, "backend", self.names["backends"])
        suites = {key: self.file.suites[key] for key in injected_suites(self.file, entry)}
        if not suites:
            if entry.suite is None and self.file.suites:
                yield Problem(("suite",), "needed, since no suite has `cases`")
            return
        if any(suite.command for suite in suites.values()):
            yield Problem(("suite",), "no bug can be planted in a `command`")
        offered = {b for suite in suites.values() for b in suite.backends or self.file.backends}
        for index, backend in enumerate(entry.backends or ()):
            if backend in self.file.backends and backend not in offered:
                yield Problem(("backends", index), f'its suite does not run on "{backend}"')
        named = [
            item
            for key, suite in suites.items()
            for item in case_files.with_parameters(self.cases.get(key, {}), suite.parameters)
        ]
        for index, pattern in enumerate(entry.cases or ()):
            if named and not any(names_case(pattern, *item) for item in named):
                yield Problem(("cases", index), no_such("case", pattern, dict(named)))
        if entry.native:
            yield from self._native(entry, entry.backends or sorted(offered))

    def _native(self, entry: tables.Injection, backends: list[str]) -> Iterator[Problem]:
        if entry.fault not in NATIVE_FAULTS or entry.op.removeprefix("aten.")[:4] != "relu":
            yield Problem(("native",), f"Inductor's own are {', '.join(NATIVE_FAULTS)} on relu")
        for name in backends:
            backend = self.file.backends.get(name)
            if backend and backend.compiler not in ("inductor", "aoti"):
                yield Problem(("native",), f'the backend "{name}" does not compile with Inductor')

    def _error_kind(self, entry: tables.ErrorKind, name: str) -> Iterator[Problem]:
        yield from _refer("suites", entry.suites, "suite", self.names["suites"])
        yield from _refer("backends", entry.backends, "backend", self.names["backends"])

    def _depends(self, patterns: list[str]) -> Iterator[Problem]:
        builds = any(environment.build for environment in self.file.environments.values())
        for index, pattern in enumerate(patterns):
            if not (builds or case_files.matches(self.root, pattern)):
                yield Problem(("depends", index), self._no_match(pattern, "file"))

    def _no_match(self, pattern: str, what: str) -> str:
        """Points at the first part of the path that leads nowhere."""
        text, folder = f'"{pattern}" matches no {what}', self.root
        for part in Path(pattern).parts:
            if "*" in part or not os.path.isdir(folder):
                break
            if not os.path.exists(folder / part):
                return f"{text}: {no_such('file or folder', part, os.listdir(folder))}"
            folder /= part
        return f"{text} under {folder}"


def interpreter_path(root: Path, interpreter: str) -> str | None:
    # Never resolved: a virtual environment's python is a link, and the link makes it one.
    interpreter = os.path.expanduser(interpreter)
    return shutil.which(root / interpreter if os.sep in interpreter else interpreter)


def injected_suites(file: tables.PipelineFile, injection: tables.Injection) -> list[str]:
    return [
        name
        for name, suite in file.suites.items()
        if name == injection.suite or (injection.suite is None and suite.cases)
    ]


def names_case(pattern: str, name: str, case: CaseRef) -> bool:
    names = (name, name.rpartition("[")[0] if case.parameters else name, case.location)
    return any(map(glob(pattern).fullmatch, names))


def _refers(key: str, name: str | None, what: str, valid: Collection[str]) -> Iterator[Problem]:
    if name is not None and name not in valid:
        yield Problem((key,), no_such(what, name, valid))


def _refer(
    key: str, names: list[str] | None, what: str, valid: Collection[str]
) -> Iterator[Problem]:
    if names == []:
        yield Problem((key,), f"the list is empty. Name a {what}, or leave the key out")
    for index, name in enumerate(names or ()):
        if name not in valid:
            yield Problem((key, index), no_such(what, name, valid))
