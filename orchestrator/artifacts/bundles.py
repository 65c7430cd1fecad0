"""Put a test's reproducer, logs and diagnostics into a zip."""

from __future__ import annotations

import json
import re
import sys
import time
import zipfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from orchestrator.environments import torch_builds
from orchestrator.environments.facts import Environment
from orchestrator.environments.variables import redact_bytes
from orchestrator.model import picture
from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.errors import InfrastructureError
from orchestrator.model.evidence import Evidence
from orchestrator.model.privacy import SCRIPT, STAGES
from orchestrator.model.reports import Failure
from orchestrator.model.reproducers import Reproducer
from orchestrator.model.requests import DIAGNOSTICS, RECORD, WRITTEN
from orchestrator.model.tests import Test
from orchestrator.reports.text import needed_by
from orchestrator.results import Result
from orchestrator.spec import tables

FORMAT = 1
MANIFEST = "bundle.json"
IMPORT = re.compile(rb"^\s*(?:import|from)\s+(\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Bundle:
    """What goes into one zip. By default that is all there is, the user's data included."""

    test: Test
    result: Result
    evidence: Evidence
    environment: Environment
    spec: tables.Environment
    kept_back: Collection[str] = ()  # of the reproducer's files
    has_original_stages: bool = True

    def write(self, path: Path) -> None:
        try:
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for name, content in dict(self._files()).items():
                    data = content.encode(errors="replace") if isinstance(content, str) else content
                    archive.writestr(_entry(name), data, compresslevel=1)
        except OSError as error:
            raise InfrastructureError(f"cannot write {path}: {error}") from None

    def _files(self) -> Iterator[tuple[str, str | bytes]]:
        finding, attempts = self.evidence.finding, self.evidence.attempts
        attempt = next((x for x in attempts[::-1] if x.report.failure), attempts[0])
        pins = requirements(self.test, self.environment, self.spec, _imported(self.evidence))
        yield "README.md", self._readme(pins)
        yield "requirements.txt", "".join(f"{pin}\n" for pin in pins)
        yield MANIFEST, json.dumps(self._manifest())
        if failure := attempt.report.failure:
            parts = [f"{self.test.id}:\n{_told(failure)}"]
            if finding and finding.record.operators is not None:
                parts.insert(0, f"The reproducer:\n{_told(finding.record.failure)}")
            yield "error.txt", "\n".join(parts)
        yield "log.txt", attempt.report.log
        reduced: dict[str, bytes] = {}
        if finding:
            yield "graph.svg", picture.draw(finding.record.graph)
            yield from _contents(finding.folder, self._is_let_in)
            reduced = dict(_contents(finding.folder / DIAGNOSTICS))
        # Beside repro.py stand the stages of its own case, and the original's move aside.
        for name, data in _contents(attempt.folder / WRITTEN) if attempt.folder else ():
            is_stage = name.startswith(f"{STAGES}/")
            place = "original/" if name in reduced or (reduced and is_stage) else ""
            if self.has_original_stages or not is_stage:
                yield f"{DIAGNOSTICS}/{place}{name}", redact_bytes(data)

    def _is_let_in(self, name: str) -> bool:
        """The diagnostics of a reproducer that has real values may show them."""
        is_of_data = bool(self.kept_back) and name.startswith(f"{DIAGNOSTICS}/")
        return not (name == RECORD or name in self.kept_back or is_of_data)

    def _manifest(self) -> dict[str, Any]:
        manifest: dict[str, Any] = {
            "format": FORMAT,
            "test": self.test.id,
            "environment": self.test.environment,
            "torch": self.environment.packages.get("torch", ""),
            "python": self.environment.python,
            "bug": self.result.bug,
        }
        if finding := self.evidence.finding:
            manifest |= {"kind": finding.record.failure.kind, "evidence": _evidence(finding.record)}
        if self.kept_back:
            manifest["kept_back"] = list(self.kept_back)
            manifest["private_bundle"] = self.result.private_bundle
        return manifest

    def _readme(self, pins: list[str]) -> str:
        finding, script = self.evidence.finding, ""
        if finding and SCRIPT not in self.kept_back:
            script = (finding.folder / SCRIPT).read_text("utf-8")
        disabled = list(
            dict.fromkeys([*self.test.trial.backend.disable, *(self.result.culprit or ())])
        )
        return _template().render(
            vars(self),
            finding=finding,
            script=script,
            pins=pins,
            index=torch_builds.index_of(self.environment.packages.get("torch", "")),
            pipeline_line=f"disable = {json.dumps(disabled, ensure_ascii=False)}",
            needed=[f"`{name}`" for name in needed_by(script)],
            fence=_fence,
        )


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


def _evidence(record: Reproducer) -> str:
    """The worker took its words from the true message, and they may be a secret's."""
    failure = record.failure
    if (
        failure.exception
        and failure.kind != "compute"
        and not re.search(record.evidence, failure.message)
    ):
        return re.escape(failure.exception)
    return record.evidence


def _contents(
    folder: Path, is_wanted: Callable[[str], bool] = lambda name: True
) -> Iterator[tuple[str, bytes]]:
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        name = file.relative_to(folder).as_posix()
        if "__pycache__" not in file.parts and is_wanted(name):
            yield name, file.read_bytes()


def _entry(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name, time.localtime()[:6])
    entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
    return entry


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
