"""Give a finished test its files in the artifacts folder: one zip per bug, and its dumps."""

from __future__ import annotations

import os
import re
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from orchestrator import diagnostics
from orchestrator.artifacts.bundles import Bundle
from orchestrator.artifacts.folder import Artifacts
from orchestrator.environments.facts import Environment
from orchestrator.environments.variables import files_with_secrets
from orchestrator.files.folders import make_ignored_folder
from orchestrator.model.bug_ids import digest
from orchestrator.model.errors import InfrastructureError
from orchestrator.model.evidence import Evidence
from orchestrator.model.privacy import SCRIPT, may_have_read_data
from orchestrator.model.requests import DUMPS, RECORD
from orchestrator.model.tests import Test
from orchestrator.reports.text import and_more
from orchestrator.results import Bug, Result
from orchestrator.spec.pipeline import STATE_FOLDER, Pipeline

LONGEST_SCRIPT = 20_000
MOST_NAMES = 5  # of the files that a note lists


class Rank(NamedTuple):
    """Of two reproducers of one bug, the higher is published."""

    is_verified: bool
    needs_no_data: bool


class Publisher:
    def __init__(self, pipeline: Pipeline, artifacts: Artifacts) -> None:
        self.pipeline, self.file, self.artifacts = pipeline, pipeline.file, artifacts
        self.condition = diagnostics.condition_from_toml(self.file.diagnostics.when)
        self.bugs: dict[str, Bug] = {}
        self.ranks: dict[str, Rank] = {}  # of the reproducer that speaks for each bug
        self.lock = threading.Lock()

    def wants_bundle(self, result: Result, evidence: Evidence) -> bool:
        if not evidence.attempts or result.kind == "infrastructure":
            return False
        report = evidence.attempts[0].report
        unexpected = result.outcome not in ("known", "skipped") or result.reduction is not None
        # No script shows what is new since a baseline, or the compile health of a whole program.
        is_bare = report.failure and report.failure.is_of_health and not report.failure.reducible
        failed = report.failure is not None and unexpected and not is_bare
        return self.condition(diagnostics.Situation(failed, frozenset(report.callers)))

    def publish(
        self, test: Test, result: Result, evidence: Evidence, environment: Environment
    ) -> Result:
        name = f"{result.bug or file_name(test.id)}.zip"
        wanted = self.wants_bundle(result, evidence)
        bundle = f"diagnostics/{name}" if wanted else None
        spec = self.file.environments[test.environment]
        whole = Bundle(test, result, evidence, environment, spec)
        public = whole if self.file.diagnostics.include_data else _without_data(whole)
        with self.lock:
            is_best = self._is_best_so_far(public, bundle)
            rank = self.ranks.get(result.bug or "")
            if wanted and public.kept_back and not (rank and rank.needs_no_data):
                private = self._private_folder() / name
                public = _saying_where(public, private)
                if is_best:
                    whole.write(private)
            if is_best and bundle:
                with self.artifacts.writing(bundle) as path:
                    public.write(path)
        files = self._dumps(test, evidence)
        return public.result.model_copy(update={"bundle": bundle, "files": files})

    def _is_best_so_far(self, public: Bundle, bundle: str | None) -> bool:
        """The first of a bug's tests speaks for it, until one with a better reproducer comes."""
        finding, result = public.evidence.finding, public.result
        if not (finding and result.bug and result.kind):
            return True
        rank = Rank(finding.verified, not public.kept_back)
        if result.bug in self.ranks and rank <= self.ranks[result.bug]:
            return False
        self.ranks[result.bug] = rank
        script = (finding.folder / SCRIPT).read_text("utf-8")
        is_short = len(script) <= LONGEST_SCRIPT
        self.bugs[result.bug] = Bug(
            kind=result.kind,
            stage=result.stage,
            message=finding.record.failure.told,
            bundle=bundle,
            reproducer=script if is_short and SCRIPT not in public.kept_back else "",
            graph=list(finding.record.graph) if is_short else [],
        )
        return True

    def _private_folder(self) -> Path:
        """The first that an upload of the artifacts would not take along."""
        uploaded = self.artifacts.folder.resolve()
        places = private_folders(self.pipeline.root)
        folder = next((x for x in places if not x.resolve().is_relative_to(uploaded)), None)
        if folder is None:
            raise InfrastructureError(f"{uploaded} leaves no place for private data outside it")
        make_ignored_folder(folder)
        folder.chmod(0o700)
        return folder

    def _dumps(self, test: Test, evidence: Evidence) -> list[str]:
        folder = evidence.attempts[-1].folder if evidence.attempts else None
        names = []
        for file in sorted((folder / DUMPS).glob("*")) if folder else ():
            names.append(f"dumps/{file_name(test.id)}/{file.name}")
            with self.artifacts.writing(names[-1]) as path:
                shutil.copyfile(file, path)
        return names


def private_folders(root: Path) -> list[Path]:
    """Where the zips with the user's data are kept: in the project, or else in the user's cache."""
    return [root / STATE_FOLDER / "private", user_cache() / "private"]


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "regress")


def _without_data(whole: Bundle) -> Bundle:
    finding, attempts, result = whole.evidence.finding, whole.evidence.attempts, whole.result
    if finding is None:
        reads_data = any(may_have_read_data(whole.test.trial, x.report) for x in attempts)
        return replace(whole, has_original_stages=not reads_data)
    kept_back = sorted({*finding.record.private, *files_with_secrets(finding.folder)} - {RECORD})
    if finding.record.private and result.blame:
        # These quote the reproducer's graphs, in which a compiler may print small weights.
        result = result.model_copy(update={"blame": replace(result.blame, diff="", imported="")})
    has_stages = not finding.record.reads_data
    return replace(whole, result=result, kept_back=kept_back, has_original_stages=has_stages)


def _saying_where(public: Bundle, private: Path) -> Bundle:
    place = str(private.relative_to(Path.cwd()) if private.is_relative_to(Path.cwd()) else private)
    names = list(public.kept_back)
    note = (
        f"the zip lacks {and_more(', '.join(names[:MOST_NAMES]), len(names) - MOST_NAMES)}, "
        f"to keep your data and secrets private. The whole zip is {place}. "
        "Set include_data = true under [diagnostics] to publish it"
    )
    news = {"private_bundle": place, "notes": [*public.result.notes, note]}
    return replace(public, result=public.result.model_copy(update=news))


def file_name(test_id: str) -> str:
    """Safe in a path, a shell line and an upload, and different for each id."""
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', test_id)[:80].strip('-')}-{digest(test_id)[:6]}"
