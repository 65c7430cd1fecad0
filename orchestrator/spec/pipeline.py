"""Read a pipeline, and report all of its mistakes at once."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli
from pydantic import ValidationError

from orchestrator.model.errors import UsageError, no_such
from orchestrator.model.trials import CaseRef
from orchestrator.spec import tables
from orchestrator.spec.links import Links
from orchestrator.spec.problems import Problem, explain
from orchestrator.spec.stages import stages_of
from orchestrator.spec.values import Table, glob

LARGEST_FILE = 4 * 2**20
STATE_FOLDER = ".regress"
NAMED_SECTIONS: dict[str, type[Table]] = {
    "environments": tables.Environment,
    "backends": tables.Backend,
    "suites": tables.Suite,
    "injections": tables.Injection,
    "error_kinds": tables.ErrorKind,
}


@dataclass(frozen=True)
class Pipeline:
    """`file` has the entries of the included files too."""

    path: Path
    file: tables.PipelineFile
    cases: dict[str, dict[str, CaseRef]] = field(default_factory=dict)  # by suite and name

    @property
    def root(self) -> Path:
        return self.path.parent

    @property
    def state(self) -> Path:
        """Environments, caches and scratch folders."""
        return self.root / STATE_FOLDER

    def environment_of(self, backend: str) -> str:
        return self.file.backends[backend].environment or next(iter(self.file.environments))

    def backends_of(self, suite: str) -> list[str]:
        entry, backends = self.file.suites[suite], self.file.backends
        if entry.command and not entry.backends:
            # The command chooses how it compiles, so one run in each environment is enough.
            able = [name for name, x in backends.items() if x.compiler == "inductor"]
            first = {self.environment_of(name): name for name in reversed(able)}
            return [name for name in able if name in first.values()]
        return list(dict.fromkeys(entry.backends or backends))


def load(path: str | Path, needs_suites: bool = True) -> Pipeline:
    """Raises UsageError, with one line for each mistake."""
    if not Path(path).exists():
        raise UsageError(
            f"{path}: no such file. `regress init` writes a pipeline for the models in this "
            "folder, and `regress capture -- python train.py` checks a script without one."
        )
    data, root = read_toml(Path(path)), Path(path).absolute().parent
    if type(version := data.get("version")) is int and version > tables.VERSION:
        raise UsageError(
            f"{path}: version: this regress reads format {tables.VERSION}, and the file has "
            f"format {version}. Upgrade regress."
        )
    table = tables.PipelineFile if needs_suites else tables.SuitesOptional
    problems = list(_type_problems(table, data))
    names = {section: list(_table(data.get(section))) for section in NAMED_SECTIONS}
    file = _sound_part(data) if problems else table.model_validate(data)
    links = Links(file, names, root, {})
    linked = [*links.problems(), *_entry_problems(data, links)]
    problems += [problem for problem in linked if not _follows_from(problem, problems)]
    lines = [f"{path}: {problem}" for problem in problems]
    for name in file.include:
        file = _with_included(file, Path(path).parent / name, links, lines)
    if lines:
        raise UsageError("\n".join(lines))
    return Pipeline(Path(path).absolute(), file, links.cases)


def read_text(path: Path, limit: int = LARGEST_FILE) -> str:
    try:
        with path.open("rb") as stream:
            content = stream.read(limit + 1)
        if len(content) > limit:
            raise UsageError(f"{path}: larger than the limit of {limit // 2**20} MiB")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 at byte {error.start}. Save it as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomli.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None


def _with_included(
    file: tables.PipelineFile, path: Path, links: Links, lines: list[str]
) -> tables.PipelineFile:
    try:
        data = read_toml(path)
    except UsageError as error:
        lines.append(f"include: {error}")
        return file
    problems = [*_type_problems(tables.Included, data), *_entry_problems(data, links)]
    lines += [f"{path}: {problem}" for problem in problems]
    if problems:
        return file
    more = tables.Included.model_validate(data)
    return file.model_copy(update={key: getattr(file, key) + entries for key, entries in more})


def _type_problems(table: type[Table], data: dict[str, Any]) -> Iterator[Problem]:
    try:
        table.model_validate(data)
    except ValidationError as error:
        yield from explain(error, table)


def _entry_problems(data: dict[str, Any], links: Links) -> Iterator[Problem]:
    for index, value in enumerate(_list(data.get("known_failures"))):
        if entry := _salvage(tables.KnownFailure, value):
            yield from (p.under("known_failures", index) for p in links.known_failure(entry))
    for index, value in enumerate(_list(data.get("overrides"))):
        if entry := _salvage(tables.Override, value):
            yield from (p.under("overrides", index) for p in _stage_problems(entry, links))
            yield from (p.under("overrides", index) for p in links.budgets(entry))


def _stage_problems(override: tables.Override, links: Links) -> Iterator[Problem]:
    wanted = [pattern.rpartition("@")[2] if "@" in pattern else "*" for pattern in override.test]
    lists = [
        [stage.name for stage in stages_of(backend)]
        for name, backend in links.file.backends.items()
        if any(glob(pattern.partition("+")[0]).fullmatch(name) for pattern in wanted)
    ]
    valid = {name for names in lists for name in names}
    for index, stage in enumerate(override.stages):
        if lists and all(lists) and stage.name not in valid:
            yield Problem(("stages", index, "name"), no_such("stage", stage.name, valid))


def _sound_part(data: dict[str, Any]) -> tables.PipelineFile:
    """What is left without the wrong keys, so that its links can be checked in the same go."""
    sections: dict[str, Any] = {}
    for section, table in NAMED_SECTIONS.items():
        entries = {name: _salvage(table, x) for name, x in _table(data.get(section)).items()}
        sections[section] = {name: entry for name, entry in entries.items() if entry}
    include = [name for name in _list(data.get("include")) if isinstance(name, str)]
    return tables.PipelineFile.model_construct(version=1, include=include, **sections)


def _salvage(table: type[Table], value: object) -> Any:
    if not isinstance(value, dict):
        return None
    value = copy.copy(value)
    for problem in _type_problems(table, dict(value)):
        value.pop(problem.location[0], None)
    with suppress(ValidationError):
        return table.model_validate(value)
    return None


def _follows_from(problem: Problem, causes: list[Problem]) -> bool:
    """A key that was dropped for its type or its spelling must not be missed a second time."""
    return any(cause.location[: len(problem.location)] == problem.location for cause in causes)


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
