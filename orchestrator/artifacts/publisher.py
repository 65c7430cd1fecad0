"""Give a finished test its files in the artifacts folder: one zip per bug, and its dumps."""

from __future__ import annotations

import re
import shutil
import threading

from orchestrator import diagnostics
from orchestrator.artifacts.bundles import write_bundle
from orchestrator.artifacts.folder import Artifacts
from orchestrator.cache.store import Evidence
from orchestrator.environments.facts import Environment
from orchestrator.planning.plan import Test
from orchestrator.results import Bug, Result, digest
from orchestrator.shared.protocol import DUMPS
from orchestrator.spec.pipeline import Pipeline

LONGEST_SCRIPT = 20_000


class Publisher:
    def __init__(self, pipeline: Pipeline, artifacts: Artifacts) -> None:
        self.pipeline, self.file, self.artifacts = pipeline, pipeline.file, artifacts
        self.condition = diagnostics.condition_from_toml(self.file.diagnostics.when)
        self.bugs: dict[str, Bug] = {}
        self.verified: set[str] = set()
        self.lock = threading.Lock()

    def wants_bundle(self, result: Result, evidence: Evidence) -> bool:
        if not evidence.attempts or result.kind == "infrastructure":
            return False
        report = evidence.attempts[0].report
        unexpected = result.outcome not in ("known", "skipped") or result.reduction is not None
        failed = report.failure is not None and unexpected
        return self.condition(diagnostics.Situation(failed, frozenset(report.callers)))

    def publish(
        self, test: Test, result: Result, evidence: Evidence, environment: Environment
    ) -> Result:
        bundle = None
        if self.wants_bundle(result, evidence):
            bundle = f"diagnostics/{result.bug or file_name(test.id)}.zip"
        with self.lock:
            if self._is_best_so_far(result, evidence, bundle) and bundle:
                spec = self.file.environments[test.environment]
                with self.artifacts.writing(bundle) as path:
                    write_bundle(path, test, result, evidence, environment, spec)
        return result.model_copy(update={"bundle": bundle, "files": self._dumps(test, evidence)})

    def _is_best_so_far(self, result: Result, evidence: Evidence, bundle: str | None) -> bool:
        """The first of a bug's tests speaks for it, until one with a verified reproducer comes."""
        finding = evidence.finding
        if not (finding and result.bug and result.kind):
            return True
        if result.bug in self.verified or (result.bug in self.bugs and not finding.verified):
            return False
        if finding.verified:
            self.verified.add(result.bug)
        script = (finding.folder / "repro.py").read_text("utf-8")
        self.bugs[result.bug] = Bug(
            kind=result.kind,
            stage=result.stage,
            message=finding.record.failure.told,
            bundle=bundle,
            reproducer=script if len(script) <= LONGEST_SCRIPT else "",
            graph=list(finding.record.graph) if len(script) <= LONGEST_SCRIPT else [],
        )
        return True

    def _dumps(self, test: Test, evidence: Evidence) -> list[str]:
        folder = evidence.attempts[-1].folder if evidence.attempts else None
        names = []
        for file in sorted((folder / DUMPS).glob("*")) if folder else ():
            names.append(f"dumps/{file_name(test.id)}/{file.name}")
            with self.artifacts.writing(names[-1]) as path:
                shutil.copyfile(file, path)
        return names


def file_name(test_id: str) -> str:
    """Safe in a path, a shell line and an upload, and different for each id."""
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', test_id)[:80].strip('-')}-{digest(test_id)[:6]}"
