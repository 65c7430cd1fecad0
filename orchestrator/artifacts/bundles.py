"""Put a test's reproducer, logs and diagnostics into a zip."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from orchestrator import diagnostics
from orchestrator.cache.store import Evidence
from orchestrator.environments import torch_builds
from orchestrator.environments.facts import Environment
from orchestrator.environments.variables import redact_bytes
from orchestrator.planning.plan import Test
from orchestrator.reports.text import needed_by
from orchestrator.results import Result
from orchestrator.shared import picture
from orchestrator.shared.built_in import BUILT_IN
from orchestrator.shared.errors import InfrastructureError
from orchestrator.shared.protocol import DIAGNOSTICS, RECORD, WRITTEN, Failure
from orchestrator.spec import tables

FORMAT = 1
MANIFEST = "bundle.json"
IMPORT = re.compile(rb"^\s*(?:import|from)\s+(\w+)", re.MULTILINE)


def write_bundle(
    path: Path,
    test: Test,
    result: Result,
    evidence: Evidence,
    environment: Environment,
    spec: tables.Environment,
) -> None:
    pins = requirements(test, environment, spec, _imported(evidence))
    problems: list[Exception] = []

    def collector(folder: Path) -> None:
        try:
            diagnostics.zip_to(path)(folder)
        except OSError as error:
            problems.append(error)

    with diagnostics.collect_when(diagnostics.always, collector=collector) as collection:
        files = dict(_files(test, result, evidence, environment, pins))
        for name, content in files.items():
            diagnostics.write(name, content)
        # The API never raises, so a full disk shows only as a missing file.
        if sum(map(Path.is_file, collection.folder.rglob("*"))) < len(files):
            problems.append(OSError("its files could not be written"))
    if problems:
        raise InfrastructureError(f"cannot write {path}: {problems[0]}")


def requirements(
    test: Test, environment: Environment, spec: tables.Environment, imported: Collection[str] = ()
) -> list[str]:
    """Pins by name, never the pipeline's own lines: those may hold paths and credentials."""
    asked = [re.split(r"[^\w.-]", entry.strip())[0] for entry in spec.requires if "@" not in entry]
    backends = filter(None, (test.trial.backend, test.trial.backend.reference))
    compilers = (BUILT_IN[x.compiler] for x in backends if x.compiler in BUILT_IN)
    own = [name for compiler in compilers for name in compiler.packages]
    names = dict.fromkeys(
        map(canonicalize_name, ["torch", *own, *asked, *environment.providers(imported)])
    )
    versions = environment.packages
    return [f"{name}=={versions[name].partition('+')[0]}" for name in names if name in versions]


def _imported(evidence: Evidence) -> list[str]:
    """The top-level modules that a bundle's code imports, and that it does not carry."""
    files = list(evidence.finding.folder.rglob("*.py")) if evidence.finding else []
    names = {name.decode() for file in files for name in IMPORT.findall(file.read_bytes())}
    carried = {part for file in files for part in (file.stem, file.parent.name)}
    return sorted(names - carried - sys.stdlib_module_names)


def _files(
    test: Test, result: Result, evidence: Evidence, environment: Environment, pins: list[str]
) -> Iterator[tuple[str, str | bytes]]:
    finding = evidence.finding
    attempt = next((x for x in evidence.attempts[::-1] if x.report.failure), evidence.attempts[0])
    failure = attempt.report.failure
    script = (finding.folder / "repro.py").read_text("utf-8") if finding else None
    facts: dict[str, Any] = {
        "result": result,
        "environment": environment,
        "pins": pins,
        "script": script,
    }
    torch = environment.packages.get("torch", "")
    facts["index"] = torch_builds.index_of(torch)
    if result.culprit:
        names = list(dict.fromkeys([*test.trial.backend.disable, *result.culprit]))
        facts["pipeline_line"] = f"disable = {json.dumps(names, ensure_ascii=False)}"
    facts["needed"] = [f"`{name}`" for name in needed_by(script or "")]
    yield "README.md", _template().render(**facts, finding=finding, test=test, fence=_fence)
    yield "requirements.txt", "".join(f"{pin}\n" for pin in pins)
    manifest = {"format": FORMAT, "test": test.id, "environment": test.environment}
    manifest["torch"] = torch
    yield MANIFEST, json.dumps(manifest | {"python": environment.python, "bug": result.bug})
    if failure:
        reduced = finding and finding.record.operators is not None
        parts = [f"The reproducer:\n{_told(finding.record.failure)}"] if finding and reduced else []
        yield "error.txt", "\n".join([*parts, f"{test.id}:\n{_told(failure)}"])
    if finding:
        yield "graph.svg", picture.draw(finding.record.graph)
        yield from ((name, data) for name, data in _contents(finding.folder) if name != RECORD)
    yield "log.txt", attempt.report.log
    if attempt.folder:
        # Beside repro.py stand the stages of its own case.
        reduced_files = dict(_contents(finding.folder / DIAGNOSTICS)) if finding else {}
        for name, data in _contents(attempt.folder / WRITTEN):
            is_replaced = name in reduced_files or (reduced_files and name.startswith("stages/"))
            yield f"{DIAGNOSTICS}/{'original/' if is_replaced else ''}{name}", redact_bytes(data)


def _contents(folder: Path) -> Iterator[tuple[str, bytes]]:
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        if "__pycache__" not in file.parts:
            yield file.relative_to(folder).as_posix(), file.read_bytes()


def _told(failure: Failure) -> str:
    where = f" at {failure.signature.stage}" if failure.signature.stage else ""
    return f"{failure.kind}{where}: {failure.message}\n\n{failure.traceback}".strip() + "\n"


def _fence(text: str, language: str = "") -> str:
    marks = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{marks}{language}\n{text.strip()}\n{marks}"


@cache
def _template() -> Any:
    import jinja2

    text = Path(__file__).with_name("bundle_readme.md.jinja").read_text("utf-8")
    return jinja2.Template(text, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
